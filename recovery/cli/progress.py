"""Live progress on stderr: `Supervisor(graph, on_event=print_event)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich.text import Text

from recovery.cli.output import STATUS_STYLES, error_console, printable, safe

if TYPE_CHECKING:
    from recovery.values import Event, Step

_LABELS = {
    "run_started": ("started", "bold"),
    "run_resumed": ("resumed", "bold"),
    "failure": ("failure", "red"),
    "diagnosis": ("diagnosis", "magenta"),
    "rewind": ("rewind", "cyan"),
    "run_stopped": ("stopped", "yellow"),
    "undo": ("undo", "cyan"),
    "warning": ("warning", "yellow"),
}
_STEP_STYLES = {"ok": "green", "error": "red"}


def print_event(event: Event) -> None:
    """Print one line for each finished step and each event of the run, such as a rewind."""
    if event.type == "step_started":
        return
    message = event.message
    if event.type == "step_finished" and event.step is not None:
        label, style = f"  {event.step.status}", _STEP_STYLES.get(event.step.status, "yellow")
        message = _describe(event.step)
    elif event.type == "run_finished":
        label = str(event.status or "finished")
        message = message.removeprefix(label).lstrip(": ")
        style = f"bold {STATUS_STYLES.get(label, '')}"
    else:
        label, style = _LABELS.get(event.type, (event.type, ""))
    if event.type in ("run_started", "run_resumed") and event.run_id not in message:
        message = f"run {event.run_id}"
    line = Text.assemble((f"{label:<10} ", style), safe(message, limit=200))
    line.rstrip()
    error_console.print(line, soft_wrap=True)


def _describe(step: Step) -> str:
    tools = ", ".join(dict.fromkeys(call.tool for call in step.tool_calls))
    name = printable("/".join(step.path) or step.node)
    return f"step {step.index} {name}{f' ({tools})' if tools else ''}, {step.seconds:.2f} s"
