"""`recovery diagnose`: find the step that made a logged run fail."""

from __future__ import annotations

from typing import Annotated

import typer

from recovery.cli import options
from recovery.cli.output import console, print_json, safe

Method = Annotated[
    str | None,
    typer.Option(
        "--method",
        metavar="METHOD",
        help="auto (the default), evidence or sequence; with a model also all-at-once, "
        "step-by-step, binary-search, hybrid, panel, hypotheses, causal or search.",
    ),
]
Window = Annotated[
    int | None,
    typer.Option("--window", metavar="TOKENS", help="The most that one request to --model holds."),
]
Coverage = Annotated[
    float | None,
    typer.Option(
        "--coverage",
        metavar="SHARE",
        help="Find a rewind point that covers the cause this often, such as 0.8.",
    ),
]


def diagnose(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The log: JSON or JSON Lines.")],
    failure: Annotated[
        str | None, typer.Option("--failure", metavar="TEXT", help="What went wrong, if you know.")
    ] = None,
    trace: Annotated[
        str | None,
        typer.Option("--trace", metavar="ID", help="Which of several traces: its id, or '#N'."),
    ] = None,
    method: Method = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    window: Window = None,
    coverage: Coverage = None,
    policy: Annotated[
        str | None,
        typer.Option(
            "--policy", metavar="FILE", help="Take method, coverage, planner and budget from it."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Find the step that made a logged run fail.

    Reads OpenAI messages, Who&When, AgentRx, OpenTelemetry GenAI and OpenInference spans, Jaeger,
    Langfuse and LangSmith exports, LangGraph updates and `recovery show --json`. Exits with 0 even
    if the method abstains.
    """
    from recovery import logs
    from recovery.cli.render import counted, print_diagnosis
    from recovery.logs.diagnosis import failure_of, judge_for

    log = logs.read_log(file, trace=trace)
    diagnosis = logs.diagnose(
        log,
        failure=failure,
        method=method,
        model=judge_for(model, api_base, window),
        coverage=coverage,
        policy=policy,
    )
    if json:
        print_json(diagnosis)
        return
    symptom = failure or failure_of(log).message
    console.print(safe(f"{file}: {log.source} log, {counted(len(log.steps), 'step')}", "bold"))
    console.print(
        safe(f"Failure: {symptom}", limit=400)
        if symptom
        else "The log does not show what went wrong. If you know, say so with --failure."
    )
    console.print()
    print_diagnosis(diagnosis, log)
