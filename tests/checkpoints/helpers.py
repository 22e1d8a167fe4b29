import random
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph, add_messages


def text(seed, length=200):
    return random.Random(seed).randbytes(length // 2).hex()


def at(thread="t", checkpoint_id=None, namespace=""):
    configurable = {"thread_id": thread, "checkpoint_ns": namespace}
    return {"configurable": {**configurable, "checkpoint_id": checkpoint_id}}


def thread(name="t"):
    return {"configurable": {"thread_id": name}}


def checkpoint(step, values, **fields):
    return {
        "v": 4,
        "id": f"{step:06}",
        "ts": "2026-01-01T00:00:00+00:00",
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, 1),
        "versions_seen": {},
        "updated_channels": None,
        **fields,
    }


def put(saver, step, values, thread="t", namespace="", metadata=None, **fields):
    parent = at(thread, f"{step - 1:06}" if step else None, namespace)
    return saver.put(parent, checkpoint(step, values, **fields), metadata or {"step": step}, {})


def values_at(saver, config):
    return saver.get_tuple(config).checkpoint["channel_values"]


def copy_checkpoint(source, config, target, thread):
    saved = source.get_tuple(config)
    parent_id = saved.parent_config and saved.parent_config["configurable"]["checkpoint_id"]
    versions = saved.checkpoint["channel_versions"]
    return target.put(at(thread, parent_id), saved.checkpoint, saved.metadata, versions)


def sql(path, statement, *arguments):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, arguments).fetchall()


def size(path):
    return sql(path, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]


def chunk_count(path):
    return sql(path, "SELECT count(*) FROM checkpoint_chunks")[0][0]


def chat(saver, channel=add_messages, steps=3):
    """A graph that appends `steps` scripted messages on each turn."""

    class State(TypedDict):
        messages: Annotated[list, channel]
        turns: int

    def speak(state):
        number = len(state["messages"])
        message = AIMessage(text(number), id=f"m{number}")
        return {"messages": [message], "turns": state.get("turns", 0) + 1}

    graph = StateGraph(State).add_node(speak).add_edge(START, "speak")
    graph.add_conditional_edges("speak", lambda state: "speak" if state["turns"] % steps else END)
    return graph.compile(checkpointer=saver)


def contents(state):
    return [message.content for message in state["messages"]]


def script(count):
    return [text(number) for number in range(count)]
