"""`recovery rerun`"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from recovery.cli import options
from recovery.cli.arguments import read_labels, read_object
from recovery.cli.output import console, print_json, printable, safe

if TYPE_CHECKING:
    from recovery.cli.render import Fact
    from recovery.values import RerunPlan

_FATES = {
    "idempotent": "runs again",
    "reversible": "its recorded result if it is the same call; else it is undone",
}
_LASTING = "its recorded result if it is the same call; else a person is asked"


def rerun(
    run_id: options.RunId,
    target: options.StoredTarget = None,
    failure: Annotated[
        str | None,
        typer.Option("--failure", metavar="TEXT", help="What is wrong with the run's result."),
    ] = None,
    step: Annotated[
        str | None,
        typer.Option("--step", metavar="STEP", help="Where to go back to: a node, tool or index."),
    ] = None,
    guidance: Annotated[
        str | None, typer.Option("--guidance", metavar="TEXT", help="What to tell that step.")
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Say what would be kept and run, and which effects it would cross."
        ),
    ] = False,
    label: options.Label = None,
    policy: options.Policy = None,
    verify: options.Verify = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    config: options.Config = None,
    context: options.Context = None,
    name: options.Name = None,
    use_async: options.Async = None,
    db: options.Db = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Repair a run that has ended, as a new run that repeats none of its effects.

    Give --failure to have the step found, or --step to name it. A failed run needs neither. The
    workflow is loaded as by `resume`.
    """
    from recovery.cli.launch import Launch, finish
    from recovery.cli.relaunch import call_again
    from recovery.cli.render import facts
    from recovery.store import open_journal
    from recovery.store.location import locate

    given = Launch(
        target=target,
        policy=policy,
        verify=verify,
        model=model,
        api_base=api_base,
        name=name,
        config=read_object("--config", config),
        context=read_object("--context", context),
        use_async=use_async,
    )
    asked = {"failure": failure, "step": step, "guidance": guidance, "labels": read_labels(label)}
    path = str(locate(db))
    with closing(open_journal(path, create=False)) as journal:
        run_id = journal.find(run_id)
        launch = given.anchored().over(journal.load_launch(run_id) or {})
    result = call_again("rerun", run_id, launch, db=path, quiet=quiet, dry_run=dry_run, **asked)
    if not dry_run:
        finish(result, db=db, as_json=as_json)
    if as_json:
        print_json(result)
    else:
        console.print(safe(f"A rerun of {run_id} would begin so. Nothing has run.", "bold"))
        console.print(facts(_plan(result)))


def _plan(plan: RerunPlan) -> Iterator[Fact]:
    from recovery.cli.render import diagnosis_facts, repair_facts, steps_text
    from recovery.values import Step, Trace

    known = {step.index: step for step in (*plan.kept, *plan.runs)}
    steps = [known.get(at) or Step(index=at, node="") for at in range(max(known, default=-1) + 1)]
    trace = Trace(steps=steps)
    if plan.diagnosis:
        yield from diagnosis_facts(plan.diagnosis, trace, full=False)
    if plan.repair:
        yield "repair", safe(plan.repair.action)
        yield from repair_facts(plan.repair, trace, None)
        yield "would keep", steps_text(plan.kept)
        yield "would run", steps_text(plan.runs)
        if not plan.crosses:
            yield "would cross", safe("no effect")
    for effect in plan.crosses:
        yield "would cross", safe(f"{effect.tool} {printable(effect.arguments, 160)}")
        fate = _FATES.get(effect.effect or "", _LASTING)
        fate = "it may have happened, so a person is asked" if effect.state == "unknown" else fate
        yield "", safe(f"{effect.effect or 'not declared'}: {fate}", "dim")
    if plan.reason:
        yield "would stop", safe(plan.reason, "yellow")
    for warning in plan.warnings:
        yield "warning", safe(warning, "yellow")
