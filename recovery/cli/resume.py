"""`recovery resume`"""

from __future__ import annotations

from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recovery.cli import options
from recovery.cli.arguments import read_object
from recovery.cli.replies import read_answer, read_decision, spelled
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.values import Decision, Run


def resume(
    run_id: options.RunId,
    target: options.StoredTarget = None,
    decision: Annotated[
        str | None,
        typer.Option(
            "--decision",
            metavar="CHOICE",
            help="For an escalated run: happened, run-anyway, guidance, approve or give-up.",
        ),
    ] = None,
    guidance: Annotated[
        str | None,
        typer.Option("--guidance", metavar="TEXT", help="What to tell the blamed step."),
    ] = None,
    result: Annotated[
        str | None,
        typer.Option("--result", metavar="JSON", help="With happened: what the call returned."),
    ] = None,
    by: options.By = None,
    answer: Annotated[
        str | None,
        typer.Option("--answer", metavar="JSON", help="For a paused run: the interrupt's answer."),
    ] = None,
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
    """Go on with a run after a crash, a pause, an escalation or an outage.

    It imports the target that `recovery run` stored, in that folder and with those options, so
    resume only from a store that you trust. An option that held a secret must be given again. For a
    run begun in Python, name its Supervisor, since it goes on only with the same checks and
    effect declarations; giving up needs it only if there is something to undo. A submitted run
    goes back to its queue, unless its graph is named. A finished run is only printed.
    """
    from recovery.cli.launch import Launch, finish
    from recovery.cli.relaunch import call_again
    from recovery.runtime.giving_up import give_up
    from recovery.runtime.progress import can_go_on
    from recovery.store import open_journal
    from recovery.store.location import locate

    reply = {
        "decision": read_decision(decision, guidance, result, by),
        "answer": read_answer(answer),
    }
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
    path = str(locate(db))
    with closing(open_journal(path, create=False)) as journal:
        run = journal.load(journal.find(run_id))
        stored = journal.load_launch(run.id) or {}
    launch = given.anchored().over(stored)
    _check_reply(run, **reply)
    if not can_go_on(run):
        finish(run, db=db, as_json=as_json)
    if "queue" in stored and target is None:
        from recovery.cli.submit import resume_on_workers

        if given != Launch():
            raise UsageError(
                f"Run {run.id} goes on in a worker, with that worker's options. Give only the "
                "answer or the decision, or name FILE.py:SUPERVISOR to resume it here."
            )
        resume_on_workers(run.id, stored, reply, db=db, as_json=as_json)
    gives_up = reply["decision"] is not None and reply["decision"].choice == "give_up"
    if gives_up and target is None:
        with closing(open_journal(path, create=False)) as journal:
            ended = give_up(journal, run.id, by=reply["decision"].by)
        if ended:
            finish(ended, db=db, as_json=as_json)
    if gives_up and launch.target is None:
        raise UsageError(
            f"Run {run.id} has something to undo, and was started from Python, so its graph is "
            f"not known. Name its Supervisor: recovery resume {run.id} FILE.py:SUPERVISOR"
        )
    run = call_again("resume", run.id, launch, db=path, quiet=quiet, **reply)
    finish(run, db=db, as_json=as_json)


def _check_reply(run: Run, decision: Decision | None, answer: Any) -> None:
    """Refuse a reply that does not fit, before the user's code is imported."""
    from recovery.runtime.progress import can_go_on

    if answer is not None and run.status != "paused":
        raise UsageError(f"Run {run.id} is {run.status}, not paused. Leave --answer out.")
    if decision is None or (decision.choice == "give_up" and can_go_on(run)):
        return
    if run.escalation is None:
        raise UsageError(f"Run {run.id} is {run.status}, not escalated. Leave the decision out.")
    if decision.choice not in run.escalation.choices:
        raise UsageError(
            f"Run {run.id} does not offer that decision. "
            f"Give one of {spelled(run.escalation.choices)}."
        )
