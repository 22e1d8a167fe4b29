"""Scripted agents and small real graphs. A scripted model is a function of its prompt."""

import operator
import re
import threading
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from recovery import Category, Diagnosis, Suspect

HINT = "Use the word good."


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    text: str


class Scripted(BaseChatModel):
    """`script` gets the prompt's text, and its messages too if it takes two arguments."""

    script: Callable[..., Any]
    prompts: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        text = "\n".join(message.text for message in messages)
        self.prompts.append(text)
        reply = self.script(*(text, messages)[: self.script.__code__.co_argcount])
        message = AIMessage(reply) if isinstance(reply, str) else reply
        message.usage_metadata = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        return ChatResult(generations=[ChatGeneration(message=message)])


def scripted(script):
    return Scripted(script=script)


def needs_hint():
    return scripted(lambda prompt: "good" if HINT in prompt else "bad")


def calls(tool, messages, **arguments):
    call = {"name": tool, "args": arguments, "id": f"call-{tool}-{len(messages)}"}
    return AIMessage("", tool_calls=[call])


class Nodes:
    """Makes nodes that count their executions."""

    def __init__(self):
        self.ran = Counter()
        self._lock = threading.Lock()

    def count(self, name):
        with self._lock:
            self.ran[name] += 1

    def __call__(self, name, body=None):
        def node(state):
            self.count(name)
            return body(state) if body else {"log": [name]}

        node.__name__ = name
        return node

    def asking(self, name, model):
        def body(state):
            reply = model.invoke(f"You are {name}.").text
            return {"log": [f"{name}:{reply}"]}

        return self(name, body)


def chain(*nodes, state=State, **options):
    """Nodes are functions, or pairs of a name and a runnable."""
    named = [node if isinstance(node, tuple) else (node.__name__, node) for node in nodes]
    builder = StateGraph(state)
    for name, node in named:
        builder.add_node(name, node)
    for source, target in pairwise([START, *(name for name, _ in named)]):
        builder.add_edge(source, target)
    return builder.compile(**options)


def nothing_bad(state):
    # A message's random id may spell the word.
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "", repr(state))
    assert "bad" not in text, "the result is bad"


def blaming(*choices, tool=None, do=None, **policy):
    """Options that script the diagnosis, for tests of the rewind alone.

    The nth failure is blamed on the nth choice: a node's name, or a test of a step.
    """

    def told(trace, failure, context):
        choice = choices[min(len(context.earlier), len(choices) - 1)]
        matches = choice if callable(choice) else lambda step: step.node == choice
        step = next(filter(matches, trace.steps))
        suspect = Suspect(
            step=step.index,
            agent=step.agent,
            category=Category.UNKNOWN,
            reason="told",
            confidence=1,
            tool=tool,
        )
        return Diagnosis(suspects=[suspect], method="told")

    rules = [{"do": do or [{"revise_prompt": {"guidance": HINT}}]}]
    return {
        "attributors": {"told": told},
        "policy": {"version": 1, "attribution": {"method": "told"}, "rules": rules, **policy},
    }


def said_bad(step):
    return any(call.reply == "bad" for call in step.model_calls)


def thread(name="t"):
    return {"configurable": {"thread_id": name}}
