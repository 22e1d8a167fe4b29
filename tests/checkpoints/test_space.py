import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from recovery_checkpoints import RecoverySaver
from tests.checkpoints.helpers import (
    at,
    chat,
    chunk_count,
    copy_checkpoint,
    put,
    script,
    size,
    sql,
    text,
    thread,
    values_at,
)


class Report(BaseModel):
    lines: list[str]
    title: str = "report"


TEXTS = script(1000)
MESSAGES = [AIMessage(content) for content in TEXTS]
GROWING = {
    "messages": lambda n: MESSAGES[:n],
    "strings": lambda n: TEXTS[:n],
    "repetitive strings": lambda n: [f"{i} {'x' * 200}" for i in range(n)],
    "prepended": lambda n: TEXTS[n::-1],
    "sliding window": lambda n: TEXTS[max(0, n - 150) : n],
    "dict": lambda n: dict(enumerate(TEXTS[:n])),
    "lists in a dict": lambda n: {"even": TEXTS[:n:2], "odd": {"lines": TEXTS[1:n:2]}},
    "list in a model": lambda n: Report(lines=TEXTS[:n]),
    "one string": lambda n: "".join(TEXTS[:n]),
}


@pytest.mark.parametrize("shape", GROWING)
def test_a_growing_value_costs_a_constant_amount_a_step(saver, path, shape):
    put(saver, 899, {"x": GROWING[shape](899)})
    before = size(path)
    for step in range(900, 1000):
        config = put(saver, step, {"x": GROWING[shape](step)})
    assert (size(path) - before) / 100 < 2500  # The value itself is up to 200,000 bytes.
    assert values_at(saver, config) == {"x": GROWING[shape](999)}


def test_the_versions_of_a_thousand_nodes_cost_a_constant_amount_a_step(saver, path):
    versions, seen, version = {}, {}, None
    for step in range(1000):
        seen[f"n{step}"] = {f"branch:to:n{step}": version}
        version = saver.get_next_version(version, None)
        versions[f"branch:to:n{step}"] = versions[f"branch:to:n{step + 1}"] = version
        if step >= 899:
            put(saver, step, {}, channel_versions=versions, versions_seen=seen)
        if step == 899:
            before = size(path)
    assert (size(path) - before) / 100 < 2500


def test_unchanged_channels_and_metadata_are_stored_once(saver, path):
    values = {f"channel{i}": TEXTS[i] for i in range(300)}
    put(saver, 0, values)
    before = size(path)
    for step in range(1, 101):
        put(saver, step, values, metadata={"step": step, "prompt": text(0, 20_000)})
    assert (size(path) - before) / 100 < 2000


def test_a_real_graph_stays_small(saver, path):
    chat(saver, steps=200).invoke({"messages": []}, thread(), durability="sync")
    assert size(path) < 700_000


def test_a_branch_adds_no_chunk_even_from_another_connection(saver, path):
    for step in range(990, 1000):
        config = put(saver, step, {"messages": MESSAGES[:step], "log": TEXTS})
    before = chunk_count(path)
    with RecoverySaver(path) as other:
        branch = other.get_tuple(copy_checkpoint(other, config, other, "branch"))
        other.copy_thread("t", "copy")
        put(other, 0, {"renamed": TEXTS}, "elsewhere", "inner")
    assert chunk_count(path) == before
    assert branch.parent_config == at("branch", "000998")
    assert saver.get_tuple(branch.parent_config) is None
    saver.delete_threads(["t", "copy", "elsewhere"])
    assert values_at(saver, thread("branch")) == {"messages": MESSAGES[:999], "log": TEXTS}


def test_bulk_deletion_returns_the_space(saver, path):
    def on_disk():
        return sum(f.stat().st_size for f in path.parent.iterdir() if "shm" not in f.name)

    put(saver, 0, {"x": text(5, 3000)}, "kept")
    before = size(path)
    for number in range(1200):
        put(saver, 0, {"x": text(number, 3000)}, str(number))
    assert on_disk() > 20 * before
    saver.delete_threads(map(str, range(40_000)))
    assert on_disk() < 1.5 * before
    assert values_at(saver, thread("kept")) == {"x": text(5, 3000)}
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_cached_values_survive_another_connections_collection(saver, path):
    values_at(saver, put(saver, 0, {"x": TEXTS}))
    with RecoverySaver(path) as other:
        other.delete_thread("t")
        assert chunk_count(path) == 0
        put(other, 0, {"x": TEXTS[::-1]}, "other")
        put(saver, 1, {"x": TEXTS})
        assert values_at(other, thread()) == {"x": TEXTS}
    assert values_at(saver, thread("other")) == {"x": TEXTS[::-1]}
