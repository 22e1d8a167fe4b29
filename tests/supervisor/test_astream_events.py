"""`astream_events`, on the supervisor and on its graph."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from recovery import RecoveryFailed, Supervisor, UsageError
from tests.supervisor.kit import blaming, chain, needs_hint, nothing_bad, scripted, thread


@pytest.fixture(params=["supervisor", "as_graph"])
def supervised(request):
    def make(graph, **options):
        supervisor = Supervisor(graph, **options)
        return supervisor if request.param == "supervisor" else supervisor.as_graph()

    return make


def events_of(source, *arguments, until=lambda event: False, **options):
    async def read():
        seen, events = [], source.astream_events(*arguments, **options)
        async for event in events:
            seen.append(event)
            if until(event):
                await events.aclose()
        return seen

    return asyncio.run(read())


def is_end(event):
    return event["event"] == "on_chain_end" and not event["parent_ids"]


def shown(events):
    """What a chat interface holds in the end."""
    replies = {}
    for event in events:
        if event["event"] == "on_chat_model_end":
            task = event["metadata"]["langgraph_checkpoint_ns"].rpartition(":")[2]
            replies[task] = replies.get(task, "") + event["data"]["output"].text
        elif event["name"] == "recovery":
            replies = {k: v for k, v in replies.items() if k not in event["data"]["discarded"]}
    return list(replies.values())


def test_a_healthy_run_has_the_bare_graphs_events(supervised, nodes):
    graph = chain(nodes("a"), nodes.asking("b", scripted(lambda prompt: "hi")))
    bare, ours = (events_of(each, {"log": []}) for each in (graph, supervised(graph)))
    assert sorted((e["event"], e["name"]) for e in ours) == sorted(
        (e["event"], e["name"]) for e in bare
    )
    assert (ours[0]["data"], ours[-1]["data"]) == (bare[0]["data"], bare[-1]["data"])


@pytest.mark.parametrize("nested", [False, True])
def test_a_repair_is_one_run_that_names_what_it_discards(supervised, nodes, nested):
    fine = scripted(lambda prompt: "fine")
    graph = chain(nodes.asking("a", fine), nodes.asking("b", needs_hint()), nodes.asking("c", fine))
    graph = chain(("team", graph)) if nested else graph
    events = events_of(supervised(graph, verify=nothing_bad, **blaming("b")), {"log": []})
    roots = [e["event"] for e in events if not e["parent_ids"] and "stream" not in e["event"]]
    assert roots == ["on_chain_start", "on_custom_event", "on_chain_end"]
    assert events[-1]["data"]["output"] == {"log": ["a:fine", "b:good", "c:fine"]}
    assert shown(events) == ["fine", "good", "fine"]


def test_the_rewind_reaches_the_events_of_an_outer_graph(nodes):
    inner = Supervisor(chain(nodes.asking("a", needs_hint())), verify=nothing_bad, **blaming("a"))
    assert shown(events_of(chain(("inner", inner.as_graph())), {"log": []})) == ["good"]


def test_filters_apply(supervised, nodes):
    source = supervised(chain(nodes.asking("a", needs_hint())), verify=nothing_bad, **blaming("a"))
    events = events_of(source, {"log": []}, include_types=["chat_model", "recovery"])
    assert {event["name"] for event in events} == {"Scripted", "recovery"}
    assert shown(events) == ["good"]


def test_a_caller_may_stop_at_an_interrupt_and_at_the_end(supervised, nodes):
    ask = nodes("ask", lambda state: {"log": [interrupt("Go on?")]})
    graph = chain(ask, nodes.asking("a", needs_hint()), checkpointer=InMemorySaver())
    source = supervised(graph, verify=nothing_bad, **blaming("a"))
    events_of(source, {"log": []}, thread(), until=lambda e: "__interrupt__" in str(e["data"]))
    assert graph.get_state(thread()).interrupts[0].value == "Go on?"
    events_of(source, Command(resume="yes"), thread(), until=is_end)
    assert graph.get_state(thread()).values == {"log": ["yes", "a:good"]}


def test_a_failed_run_raises_and_has_no_end(supervised, nodes):
    source = supervised(chain(nodes("bad")), verify=nothing_bad)
    with pytest.raises(RecoveryFailed):
        events_of(source, {"log": []}, until=is_end)


def test_a_factory_gets_the_config_and_other_versions_are_refused(nodes):
    supervisor = Supervisor(lambda config: chain(nodes(config["configurable"]["node"])))
    events = events_of(supervisor, {"log": []}, {"configurable": {"node": "x"}})
    assert events[-1]["data"]["output"] == {"log": ["x"]}
    with pytest.raises(UsageError, match="v2"):
        events_of(supervisor, {"log": []}, version="v1")
