"""A scripted model that is told its tools, as a provider's is, and small agents around it."""

from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from recovery.detect.replies import text_in
from recovery.values.plain import plain
from tests.supervisor.kit import Scripted


class WithTools(Scripted):
    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])


def model(script):
    return WithTools(script=script)


def ended(reply, reason):
    message = AIMessage(reply) if isinstance(reply, str) else reply
    message.response_metadata = {"finish_reason": reason}
    return message


def results(messages):
    return [message.text for message in messages if message.type == "tool"]


def ask(text="Do it."):
    return {"messages": [("user", text)]}


def answer(run):
    return text_in(plain(run.output["messages"][-1]))


def mail_tool():
    sent = []

    @tool
    def send_mail(to: str, body: str) -> str:
        """Send a mail."""
        sent.append(body)
        return "Sent."

    return send_mail, sent
