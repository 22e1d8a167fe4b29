"""Scripted models, each a function of its prompt, and a way to see a real run diagnosed."""

from collections.abc import Callable
from itertools import count, pairwise

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, StateGraph

_ids = count()


class Scripted(BaseChatModel):
    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **options):
        reply = self.script(messages)
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])


def model(script):
    return Scripted(script=script if callable(script) else lambda messages: script)


def call(tool, **arguments):
    return AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": f"c{next(_ids)}"}])


def tool_user(request, answer):
    """A model that makes one request, then answers from the tool's result."""
    return model(lambda seen: answer(seen[-1].text) if seen[-1].type == "tool" else request())


def agent(reads, writes, reply):
    """A node that shows its model some keys of the state and writes the reply to another."""
    llm = model(lambda seen: reply(seen[0].text) if callable(reply) else reply)

    def node(state):
        return {writes: llm.invoke("\n".join(str(state[key]) for key in reads.split())).text}

    return node


def chain(schema, **nodes):
    graph = StateGraph(schema)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for source, target in pairwise([START, *nodes]):
        graph.add_edge(source, target)
    return graph.compile()


def echo(text):
    return text
