"""`recovery run`"""

from __future__ import annotations

from typing import Annotated

import typer

from recovery.cli import options
from recovery.cli.arguments import read_config, read_json, read_object
from recovery.cli.output import stdout_to_stderr


def run(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:GRAPH",
            help="A graph, a Supervisor, their factory, or a @supervised function. Or module:NAME.",
        ),
    ],
    given: Annotated[
        str,
        typer.Option("--input", "-i", metavar="JSON", help="The input, or @file, or @-."),
    ] = "{}",
    policy: options.Policy = None,
    verify: options.Verify = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    thread: Annotated[
        str | None, typer.Option("--thread", metavar="ID", help="The config's thread_id.")
    ] = None,
    label: options.Label = None,
    config: options.Config = None,
    context: options.Context = None,
    run_id: Annotated[
        str | None, typer.Option("--run-id", metavar="ID", help="The run's id. Default: random.")
    ] = None,
    name: options.Name = None,
    use_async: options.Async = None,
    db: options.Db = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run a workflow, and repair it if it fails.

    A Supervisor keeps the settings that no option replaces. Give --async for async-only middleware,
    or for an async graph that a sync function of `config` makes.
    """
    from recovery.cli.launch import Launch, Launcher, check_input, finish

    inputs = read_json("--input", given)
    launch = Launch(
        target=target,
        policy=policy,
        verify=verify,
        model=model,
        api_base=api_base,
        name=name,
        config=read_config(config, thread, label),
        context=read_object("--context", context),
        use_async=use_async,
    )
    with stdout_to_stderr():
        launcher = Launcher(launch.anchored(), db=db, quiet=quiet)
        check_input(launcher.supervisor, inputs)
        result = launcher.call("run", inputs, run_id=run_id)
    finish(result, db=launcher.db, as_json=as_json)
