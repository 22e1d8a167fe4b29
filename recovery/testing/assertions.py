"""An assertion whose message tells what became of the run."""

from __future__ import annotations

from rich.console import Console

from recovery.cli.render import run_view, step_path
from recovery.errors import UsageError
from recovery.values import Run, Status


def assert_recovered(
    run: Run, *, by: str | None = None, blamed: str | None = None, within: int | None = None
) -> None:
    """Assert that the run failed and was repaired.

    Args:
        by: The action of the repair that worked, such as `"revise_prompt"`.
        blamed: The node, path or agent of a step that this repair was aimed at.
        within: The most repairs that it may have taken.
    """
    __tracebackhide__ = True
    if not isinstance(run, Run):
        raise UsageError(
            f"assert_recovered needs a Run, not {type(run).__name__}. "
            "Pass what `run(...)` or `await arun(...)` returns."
        )
    if problem := _problem(run, by, blamed, within):
        console = Console(width=100, color_system=None)
        with console.capture() as story:
            console.print(run_view(run))
        raise AssertionError(f"{problem}\n\n{story.get()}")


def _problem(run: Run, by: str | None, blamed: str | None, within: int | None) -> str | None:
    if run.status == Status.SUCCEEDED:
        return (
            "The run succeeded with no repair: the workflow coped by itself, or no check noticed "
            "the fault. If the output below is wrong, add a verifier that says so."
        )
    repair = run.attempts[-1].repair
    if run.status != Status.RECOVERED or repair is None:
        return f"The run did not recover: its status is {run.status}."
    if by is not None and repair.action != by:
        return f"The run was recovered by {repair.action}, not by {by}."
    if within is not None and run.repairs > within:
        return f"The run took {run.repairs} repairs, more than {within}."
    if blamed is None:
        return None
    if repair.suspect is None:
        return f"The repair blamed no step, and so not {blamed}."
    trace = run.attempts[-2].trace
    reused = {change.step for change in repair.changes if change.sample}
    steps = [trace.steps[at] for at in sorted({repair.suspect.step, *set(repair.steps) - reused})]
    for each in (each for step in steps for each in (step, *trace.enclosing(step))):
        if blamed in (each.node, each.agent, step_path(each)):
            return None
    return f"The repair blamed {', '.join(map(step_path, steps))}, not {blamed}."
