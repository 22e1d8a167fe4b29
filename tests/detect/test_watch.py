import pytest

from recovery.detect import detect_in_log
from recovery.detect.watch import Watch
from recovery.errors import UsageError
from recovery.evaluation.cases import load_cases
from recovery.values import Error, Failure, ModelCall, Step, ToolCall, ToolRequest, Trace

BOOM = Error(type="ValueError", message="boom")


class Played:
    """Feeds a watch as a supervisor does, and keeps the first failure."""

    def __init__(self, **options):
        self.watch, self.trace, self.failure = Watch(**options), Trace(), None

    def step(self, node, *calls, **fields):
        step = Step(**{"index": len(self.trace.steps), "node": node, "lane": node, **fields})
        self.trace.steps[step.index : step.index + 1] = [step]
        for order, call in enumerate(calls):
            call.order = order
            (step.model_calls if isinstance(call, ModelCall) else step.tool_calls).append(call)
            self.failure = self.failure or self.watch.after_call(step, call)
        self.failure = self.failure or self.watch.after_step(step)

    def use(self, tool, result="same", text="", **fields):
        self.step("model", ask(tool, text=text), **fields)
        self.step("tools", ran(tool, result), **fields)

    def end(self):
        found = (each.failure for each in self.watch.findings(self.trace) if not each.is_warning)
        return self.watch.asked_for(self.trace) or next(found, None)

    def warnings(self):
        return [each.failure.message for each in self.watch.passed_over(self.trace)]


def say(reply, *prompt):
    return ModelCall(reply=reply, prompt=[{"role": "user", "content": text} for text in prompt])


def ask(*tools, text="", error=None):
    requests = [ToolRequest(name=tool, arguments={"q": 1}, error=error) for tool in tools]
    return ModelCall(reply=text, tool_requests=requests)


def ran(tool, result="same", **fields):
    return ToolCall(tool=tool, arguments={"q": 1}, result=result, **fields)


def test_a_repeated_tool_call_stops_at_the_fifth_result_and_names_the_first_repeat():
    run = Played()
    run.use("login")
    for n in range(5):
        assert run.failure is None
        run.use("search", text=f"Try number {n}", input={"model_calls": n})
    assert (run.failure.kind, run.failure.step, run.failure.tool) == ("loop", 4, "search")
    assert run.failure.related == tuple(range(2, 12))


def test_a_cycle_of_several_calls():
    run = Played()
    for _ in range(5):
        assert run.failure is None
        for tool in ("open", "read", "close"):
            run.use(tool)
    assert run.failure.step == 6


def test_a_loop_inside_one_node():
    run = Played()
    run.step("agent", *[call for _ in range(5) for call in (ask("search"), ran("search"))])
    assert (run.failure.step, run.failure.tool) == (0, "search")


def test_a_supervisor_that_sends_finished_work_back():
    run, said = Played(), ["task"]
    for _ in range(5):
        run.step("boss", say("worker", *said), input={"said": list(said)})
        run.step("worker", say("Done: 42", *said), input={"said": list(said)})
        said.append("Done: 42")
    assert (run.failure.step, run.failure.tool) == (2, None)


def polling(run, n):
    run.use("status", f"{n}%")


def debate(run, n):
    run.step("pro", say(f"for {n}"))
    run.step("con", say(f"against {n}"))


def fan_out(run, n):
    run.step("worker", ran("rate"), lane=f"worker[{n}]")


def counter(run, n):
    run.step("tick", say("ok", "go"), ran("ping"), input={"n": n}, output={"n": n + 1})


def structured_counter(run, n):
    run.step("tick", ask("Decision"), input={"n": n}, output={"n": n + 1})


def queue(run, n):
    run.step("pop", say("ok", "go"), input={"todo": ["job"] * (50 - n)})


def steady_router(run, n):
    run.step("router", say("continue"))
    run.step("worker", say(f"chapter {n}"))


def scattered(run, n):
    run.use("policy")
    run.use("order", f"order {n}")


def same_label_for_new_items(run, n):
    run.step("classify", say("spam", f"mail {n}"))


def no_calls(run, n):
    run.step("wait")


@pytest.mark.parametrize(
    "round_",
    [
        polling,
        debate,
        fan_out,
        counter,
        structured_counter,
        queue,
        steady_router,
        scattered,
        same_label_for_new_items,
        no_calls,
    ],
)
def test_healthy_repetition_is_left_alone(round_):
    run = Played()
    for n in range(30):
        round_(run, n)
    assert run.failure is None


def test_healthy_repetition_inside_one_node_is_left_alone():
    run = Played()
    run.step("vote", *[say("42", "What is 6 x 7?") for _ in range(20)])
    run.step("label", *[say("spam", f"mail {n}") for n in range(99)])
    run.step("model", ask(*["roll"] * 8))
    run.step("tools", *[ran("roll") for _ in range(8)])
    down = Error(type="TimeoutError", message="", condition="transient")
    run.step("retry", *[ran("fetch", None, error=down) for _ in range(8)])
    assert run.failure is None


def test_one_prompt_for_ever_is_a_loop_in_the_end():
    run = Played()
    run.step("until_valid", *[say("no", "Reply in JSON") for _ in range(50)])
    assert run.failure.kind == "loop"


@pytest.mark.parametrize("limit", [2, 12])
def test_a_tool_has_its_own_limit(limit):
    run = Played(tool_repeats={"status": limit}.get)
    for _ in range(limit):
        assert run.failure is None
        run.use("status")
    assert run.failure.tool == "status"


def test_a_step_that_runs_again_after_a_pause_counts_once():
    run = Played()
    for _ in range(9):
        run.step("approve", ran("quote"), ran("quote"), index=0, status="paused")
    for _ in range(9):
        run.step("approve", ran("quote"), index=0)
    assert run.failure is None


def test_kept_steps_count():
    before = Played()
    for _ in range(4):
        before.use("search")
    run = Played()
    run.trace = before.trace
    run.watch.seen(run.trace)
    run.use("search")
    assert run.failure.step == 2


def test_a_malformed_call_fails_the_run_unless_its_model_went_on():
    run = Played()
    run.step("model", ask("search", error="Expecting ',' at char 9"))
    run.step("format", say("No answer."))
    assert (run.end().kind, run.end().step, run.end().tool) == ("malformed_call", 0, "search")
    assert "Expecting ','" in run.end().message
    run.use("search")
    assert run.end() is None


def test_an_unknown_tool_or_rejected_arguments_that_ended_the_work():
    unknown, invalid = Played(), Played()
    unknown.step("model", ask("serach").model_copy(update={"tools": ("search",)}))
    invalid.step("model", ask("search"))
    invalid.step("tools", ran("search", None, error=BOOM, outcome="rejected"))
    assert "the tools are search" in unknown.end().message
    assert invalid.end().step == 0


@pytest.mark.parametrize("strict", [False, True])
def test_a_caught_error_is_a_warning_and_a_failure_only_on_request(strict):
    run = Played(levels={"swallowed_errors": "repair" if strict else "warn"})
    run.step("gather")
    run.step("researcher", parent=0, error=BOOM, status="error")
    run.step("tools", ran("search", None, error=BOOM), parent=1, error=BOOM, status="error")
    (warning,) = run.warnings()
    assert "search" in warning and "boom" in warning
    assert (run.end() and run.end().step) == (2 if strict else None)


def test_the_error_that_ended_the_attempt_was_not_caught():
    run = Played()
    run.step("tools", ran("search", None, error=BOOM), error=BOOM, status="error")
    assert run.warnings() == []


def test_an_error_that_a_retry_mended_is_not_swallowed():
    run = Played(levels={"swallowed_errors": "repair"})
    run.step("fetch", ran("get", None, error=BOOM), ran("get"))
    assert run.end() is None


def test_users_detectors():
    found = Failure(kind="rude", message="It swore.")
    assert Played(detectors=[lambda trace: None, lambda trace: found]).end() is found
    with pytest.raises(UsageError, match="returned bool"):
        Played(detectors=[lambda trace: True]).end()
    with pytest.raises(UsageError, match="step 7"):
        Played(detectors=[lambda trace: Failure(kind="x", message="", step=7)]).end()


def test_a_log_is_played_through_the_same_detectors():
    run = Played()
    for _ in range(5):
        assert detect_in_log(run.trace) is None
        run.use("search")
    assert detect_in_log(run.trace) == run.failure


def test_passing_agentrx_runs_are_not_stopped(public_data):
    passed = [case for case in load_cases(public_data / "agentrx_tau_retail") if case.passed]
    assert len(passed) == 73
    assert sum(detect_in_log(case.trace) is not None for case in passed) <= 1
