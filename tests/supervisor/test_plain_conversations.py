"""An unfinished turn in a graph that keeps a provider's own dicts, and calls its tools itself."""

import json
import operator
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langgraph.checkpoint.memory import InMemorySaver

from recovery import Supervisor, effect
from tests.supervisor.kit import chain, scripted, thread

NO_REPAIRS = {"budget": {"repairs": 0}}
USER = {"role": "user", "content": "Refund my order, and mail me."}
NAMES = ("refund", "mail")


class Chat(TypedDict):
    history: Annotated[list, operator.add]


def chat_completions():
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"order": 1}'}}
        for name in NAMES
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls}]


def responses():
    return [
        {"type": "function_call", "call_id": name, "name": name, "arguments": '{"order": 1}'}
        for name in NAMES
    ]


def anthropic():
    blocks = [{"type": "tool_use", "id": n, "name": n, "input": {"order": 1}} for n in NAMES]
    return [{"role": "assistant", "content": blocks}]


RESULTS = {
    chat_completions: lambda ms: {m["tool_call_id"]: m["content"] for m in ms},
    responses: lambda ms: {m["call_id"]: m["output"] for m in ms},
    anthropic: lambda ms: {b["tool_use_id"]: b["content"] for b in ms[0]["content"]},
}


@pytest.mark.parametrize("request_of", RESULTS)
@pytest.mark.parametrize("fault", [ValueError, KeyboardInterrupt])
def test_each_call_gets_its_result_in_the_conversations_own_format(request_of, fault):
    done, faults = Counter(), [fault]

    @effect("irreversible")
    def refund(order):
        done["refund"] += 1
        return "refund done"

    def tools(state):
        refund(1)
        if faults:
            raise faults.pop()
        done["mail"] += 1

    model = ("model", lambda state: {"history": request_of()})
    graph = chain(model, tools, state=Chat, checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, policy=NO_REPAIRS)
    with pytest.raises(fault):
        supervisor.invoke({"history": [USER]}, thread())
    history, asked = graph.get_state(thread()).values["history"], [USER, *request_of()]
    assert history[: len(asked)] == asked
    results = RESULTS[request_of](json.loads(json.dumps(history[len(asked) :])))
    assert (results["refund"], "has no result" in results["mail"]) == ("refund done", True)

    assert supervisor.invoke(None, thread())["history"] == asked
    assert done == {"refund": 1, "mail": 1}


@pytest.mark.parametrize("fault", [ValueError, KeyboardInterrupt])
def test_call_that_could_not_be_watched_is_not_said_to_have_changed_nothing(fault):
    asked = [{"name": name, "args": {"order": 1}, "id": name} for name in NAMES]
    llm = scripted(lambda prompt: AIMessage("", tool_calls=asked))

    def model(state):
        return {"history": [convert_to_openai_messages(llm.invoke(state["history"]))]}

    def tools(state):
        raise fault("after the refund, and before the mail")

    graph = chain(model, tools, state=Chat, checkpointer=InMemorySaver())
    with pytest.raises(fault):
        Supervisor(graph, policy=NO_REPAIRS).invoke({"history": [USER]}, thread())
    results = graph.get_state(thread()).values["history"][2:]
    assert ["may have taken effect" in each["content"] for each in results] == [True, True]
