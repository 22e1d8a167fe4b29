"""`recovery submit`"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from recovery.cli import options
from recovery.cli.arguments import read_config, read_json, read_object
from recovery.cli.output import print_json
from recovery.cli.replies import read_answer, read_decision
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.temporal import Client


def submit(
    given: Annotated[
        str | None,
        typer.Option("--input", "-i", metavar="JSON", help="The graph's input, or @file, or @-."),
    ] = None,
    run_id: Annotated[
        str | None,
        typer.Option("--run-id", metavar="ID", help="An id runs once, however often it is sent."),
    ] = None,
    thread: Annotated[
        str | None, typer.Option("--thread", metavar="ID", help="The config's thread_id.")
    ] = None,
    label: options.Label = None,
    config: options.Config = None,
    context: options.Context = None,
    answer: Annotated[
        str | None,
        typer.Option("--answer", metavar="JSON", help="With the --run-id of a paused run."),
    ] = None,
    decision: Annotated[
        str | None,
        typer.Option("--decision", metavar="CHOICE", help="With the --run-id of an escalated run."),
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
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the run, and print it in place of its id.")
    ] = False,
    failover: Annotated[
        float,
        typer.Option(
            "--failover",
            metavar="SECONDS",
            help="How long a worker may be silent before another takes the run over.",
        ),
    ] = 30,
    queue: options.Queue = "recovery",
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Queue a run for `recovery worker`, or a reply to one, and print the run's id."""
    from recovery.temporal import Client

    reply = {
        "decision": read_decision(decision, guidance, result, by),
        "answer": read_answer(answer),
    }
    is_reply = any(each is not None for each in reply.values())
    client = Client(temporal, namespace=namespace, queue=queue, db=db, failover_seconds=failover)
    with client:
        if is_reply:
            if run_id is None or any(
                each is not None for each in (given, thread, label or None, config, context)
            ):
                raise UsageError(
                    "A reply goes to a run that exists. Give its --run-id, and leave out --input, "
                    "--thread, --label, --config and --context."
                )
            client.resume(run_id, **reply)
        else:
            run_id = client.submit(
                read_json("--input", "{}" if given is None else given),
                read_config(config, thread, label),
                context=read_object("--context", context),
                run_id=run_id,
            )
        if wait:
            _finish(client, run_id, db=db, as_json=as_json)
    if as_json:
        print_json({"id": run_id})
    else:
        typer.echo(run_id)


def resume_on_workers(
    run_id: str, launch: dict[str, Any], reply: dict[str, Any], *, db: str | None, as_json: bool
) -> NoReturn:
    """`recovery resume` for a run that was submitted."""
    from recovery.temporal import Client

    address = os.environ.get("TEMPORAL_ADDRESS") or launch["temporal"]
    with Client(address, namespace=launch["namespace"], db=db) as client:
        client.resume(run_id, **reply)
        _finish(client, run_id, db=db, as_json=as_json)


def _finish(client: Client, run_id: str, *, db: str | None, as_json: bool) -> NoReturn:
    from recovery.cli.launch import finish
    from recovery.cli.output import error_console

    error_console.print(f"Waiting for run {run_id}. Ctrl-C leaves it running.", soft_wrap=True)
    try:
        run = client.result(run_id)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finish(run, db=db, as_json=as_json)
