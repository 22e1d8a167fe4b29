"""`recovery worker`"""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

import typer

from recovery.cli import options
from recovery.cli.arguments import read_object
from recovery.cli.output import error_console, safe

if TYPE_CHECKING:
    from recovery.temporal import Worker
    from recovery.values import Event

_THREADS_PER_SLOT = 8


def worker(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:SUPERVISOR",
            help="A Supervisor, a graph, or a function that makes one. Or module:NAME.",
        ),
    ],
    queue: options.Queue = "recovery",
    slots: Annotated[
        int, typer.Option("--slots", metavar="N", help="How many runs to work on at once.")
    ] = 16,
    grace: Annotated[
        float,
        typer.Option(
            "--grace",
            min=0,
            max=86_400,
            metavar="SECONDS",
            help="After SIGTERM or Ctrl-C, how long runs get to finish their steps.",
        ),
    ] = 25,
    temporal: options.Temporal = None,
    namespace: options.Namespace = None,
    policy: options.Policy = None,
    verify: options.Verify = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    config: options.Config = None,
    context: options.Context = None,
    name: options.Name = None,
    use_async: options.Async = None,
    db: options.Db = None,
    quiet: options.Quiet = False,
) -> None:
    """Work on submitted runs from a Temporal task queue.

    --config and --context are laid over those of each run, and never leave this process. Pass
    credentials there, as @file. Temporal's TLS and API keys come from its own TEMPORAL_* variables
    or configuration file.
    """
    from recovery.cli.launch import Launch, load
    from recovery.temporal import Worker

    own = {"config": read_object("--config", config), "context": read_object("--context", context)}
    launch = Launch(
        target=target, policy=policy, verify=verify, model=model, api_base=api_base, name=name
    )
    supervisor = load(launch, db)
    if not quiet:
        listeners = [_print_event, *supervisor._settings.hooks.listeners]
        supervisor = supervisor.with_options(on_event=listeners)
    serving = Worker(
        supervisor,
        temporal,
        namespace=namespace,
        queue=queue,
        slots=slots,
        config=own["config"],
        context=own["context"],
        use_async=use_async,
        grace_seconds=grace,
    )
    log = logging.getLogger("recovery.worker")
    log.addHandler(_Printer())
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    log.propagate = False
    with supervisor:
        asyncio.run(_serve(serving, slots))


async def _serve(serving: Worker, slots: int) -> None:
    def stop(*_: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)  # The next one ends the process at once.
        serving.stop()

    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, stop)
    # An async graph's sync nodes run here, and the default has a few threads for each core.
    threads = ThreadPoolExecutor(slots * _THREADS_PER_SLOT)
    asyncio.get_running_loop().set_default_executor(threads)
    await serving.serve()
    if serving.runs:
        _print(f"Left in mid-step, for another worker to resume: {', '.join(serving.runs)}")
        sys.stdout.flush()
        os._exit(0)  # Python would wait for those steps' threads.


class _Printer(logging.Handler):
    """Prints the worker's log on stderr, with secrets masked."""

    def emit(self, record: logging.LogRecord) -> None:
        _print(record.getMessage())


def _print_event(event: Event) -> None:
    if event.type not in ("step_started", "step_finished"):
        label = "" if event.type.startswith("run_") else f"{event.type}: "
        _print(f"{event.run_id} {label}{event.message}", limit=300)


def _print(text: str, limit: int | None = None) -> None:
    error_console.print(safe(text, limit=limit), soft_wrap=True)
