"""Middleware that shows the model a tool's error, as most agents are set up to."""

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage


class ErrorsAsResults(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


errors_as_results = ErrorsAsResults()
