"""`recovery policy`: write, check and explain policies."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recovery.cli.options import Db, Json
from recovery.cli.output import (
    console,
    print_error,
    print_json,
    print_warning,
    safe,
    stdout_to_stderr,
)
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.policy.explain import Explanation
    from recovery.policy.names import Inventory
    from recovery.values import Repair, Trace

app = typer.Typer(no_args_is_help=True, help="Write, check and explain policies.")

File = Annotated[str, typer.Argument(metavar="FILE", help="A policy file, or a built-in pack.")]
Custom = Annotated[
    list[str] | None,
    typer.Option(
        "--custom",
        metavar="NAME",
        help="An action or attributor that you register in Python. Repeat it for each.",
    ),
]


@app.command()
def check(
    file: File,
    graph: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:GRAPH", help="Also warn of names that this graph lacks."),
    ] = None,
    custom: Custom = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 2 on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Report every problem in a policy, with its line and remedy.

    It warns of rules that can never apply and, with --graph, of tools with no declared effect.
    """
    from recovery.attribution.dispatch import METHODS
    from recovery.policy.lint import lint
    from recovery.policy.load import read_chain
    from recovery.policy.model import Registered

    own = custom or []
    chain = read_chain(file, Registered(actions=own, attributors=[*METHODS, *own]))
    warnings = lint(chain, _inventory(graph) if graph else None)
    policy = None if chain.problems else chain.resolve()
    if as_json:
        print_json(
            {
                "valid": bool(policy),
                "errors": chain.problems,
                "warnings": warnings,
                "policy": policy,
            }
        )
    else:
        for problem in chain.problems:
            print_error(str(problem))
        for warning in warnings:
            print_warning(str(warning))
        if any("Supervisor(" in problem.message for problem in chain.problems):
            _say("If you register such a name in Python, pass it here as --custom NAME.")
        if policy:
            _say(f"{file} is valid. Mode: {policy.mode}. Repairs a run: {policy.budget.repairs}.")
    if policy is None or (strict and warnings):
        raise typer.Exit(2)


@app.command()
def explain(
    file: File,
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A stored run's id.")],
    custom: Custom = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show which rule and action each failure of a stored run would get. Nothing is run.

    What earlier runs would have taught is left out.
    """
    from contextlib import closing

    from recovery.policy import load_policy
    from recovery.policy.explain import explain as explain_run
    from recovery.store import open_journal

    policy = load_policy(file, actions=custom or ())
    with closing(open_journal(db, create=False)) as journal:
        run = journal.load(run_id)
    explanations = explain_run(policy, run)
    if as_json:
        print_json(explanations)
        return
    if not explanations:
        _say(f"Run {run.id} has no failure, so no rule applies.")
    traces = {attempt.number: attempt.trace for attempt in run.attempts}
    for explanation in explanations:
        _print_explanation(explanation, traces[explanation.attempt])


@app.command()
def init(
    graph: Annotated[
        str | None,
        typer.Argument(metavar="[FILE.py:GRAPH]", help="List this graph's nodes and tools."),
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="Where to write; - for stdout.")
    ] = "policy.yaml",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented policy to start from.

    It imports the graph's file, and cannot see a tool that is made only while the graph runs.
    """
    from recovery.policy.starter import starter_policy

    inventory = _inventory(graph) if graph else None
    text = starter_policy(inventory)
    if output == "-":
        sys.stdout.write(text)
        return
    try:
        with Path(output).open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{output} exists. Choose another --output, or pass --force.") from None
    except OSError as error:
        raise UsageError(
            f"Cannot write {output} ({error.strerror}). Choose another --output."
        ) from None
    _say(f"Wrote {output}.")
    if inventory and (blank := [name for name, tool in inventory.tools.items() if not tool.effect]):
        _say(f"Check the effect that it proposes for: {', '.join(blank)}.")
    _say(f"Check it with: recovery policy check {output}" + (f" --graph {graph}" if graph else ""))


def _inventory(target: str) -> Inventory:
    from recovery.cli.target import load_supervisor

    with stdout_to_stderr():
        source = load_supervisor(target)._source
        try:
            return source.inventory()
        except Exception as error:
            raise UsageError(
                f"Calling {target} with an empty config raised {type(error).__name__}: {error}."
                " Name a compiled graph, or a function that needs no config."
            ) from error


def _print_explanation(explanation: Explanation, trace: Trace) -> None:
    failure, repair = explanation.failure, explanation.repair
    heading = f"Attempt {explanation.attempt} failed ({failure.kind}) {failure.message}"
    console.print(safe(heading, "bold", limit=200), soft_wrap=True)
    for match in explanation.matches:
        if suspect := match.suspect:
            details = f"{suspect.category}, confidence {suspect.confidence:.2f}"
            _field("suspect", f"{suspect.agent} at step {suspect.step} ({details})")
        else:
            _field("suspect", "none")
        _field("  rule", match.rule or "none matches")
        _field("  ladder", " > ".join(match.ladder))
    _field("action", _summary(repair, trace), "bold")
    _field("guidance", repair.guidance)
    for note in (repair.reason, *repair.notes, explanation.withheld):
        _field("note", note)
    if explanation.actual:
        _field("run did", _summary(explanation.actual, trace))
    console.print()


def _summary(repair: Repair, trace: Trace) -> str:
    summary = repair.action
    if repair.steps and not repair.restart:
        step = trace.steps[min(repair.steps)]
        summary += f" from step {step.index} ({'/'.join(step.path) or step.node})"
    return summary + (f", after {repair.wait:.3g}s" if repair.wait else "")


def _field(label: str, text: str | None, style: str = "") -> None:
    for number, line in enumerate((text or "").splitlines()):
        _say(f"  {'' if number else label:<10}{line}", style)


def _say(line: str, style: str = "") -> None:
    console.print(safe(line, style), soft_wrap=True)
