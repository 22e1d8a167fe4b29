import logging

import pytest

from recovery import Supervisor, UsageError
from tests.report.runs import KEY, mended
from tests.supervisor.kit import Nodes, chain


def test_a_listener_that_raises_stops_neither_the_run_nor_the_others():
    def broken(event):
        raise ValueError(event.message)

    events = []
    run = mended(on_event=[broken, events.append])
    assert run.status == "recovered"
    turns = [e.type for e in events if e.type != "warning" and not e.type.startswith("step")]
    assert turns == ["run_started", "failure", "diagnosis", "rewind", "run_finished"]
    assert all(event.run is run for event in events)
    assert "run" not in events[0].model_dump()


def test_a_stream_that_is_dropped_says_so():
    nodes, events = Nodes(), []
    stream = Supervisor(chain(nodes("a"), nodes("b")), on_event=events.append).stream({"log": []})
    next(stream)
    stream.close()
    assert [e.type for e in events if e.type.startswith("run")] == ["run_started", "run_stopped"]


def test_logging_is_masked_and_nothing_is_printed(caplog, capsys):
    def check(state):
        raise AssertionError(f"refused {KEY}")

    with caplog.at_level(logging.INFO, "recovery"):
        Supervisor(chain(Nodes()("a")), verify=check, policy="observe").run({"log": []})
    assert "refused [masked]" in caplog.text
    assert KEY not in caplog.text
    assert capsys.readouterr() == ("", "")


def test_a_listener_must_be_a_function():
    with pytest.raises(UsageError, match="on_event"):
        Supervisor(chain(Nodes()("a")), on_event=["stdout"])
