"""What each built-in action accepts in a policy."""

from __future__ import annotations

from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from recovery.policy.spelling import Count, Name, Seconds, Section, Share
from recovery.policy.template import check_template

Template = Annotated[str, Field(min_length=1), AfterValidator(check_template)]


class Options(Section):
    """The options of one action in a rule."""

    shorthand: ClassVar[str] = "times"
    """The option that a bare value sets, as in `retry: 3`."""


class Repeatable(Options):
    """The options of an action that may be tried more than once."""

    times: Annotated[Count, Field(ge=1)] = 1
    """How often this rung is tried before the next."""


class Retry(Repeatable):
    """Run the step again, unchanged."""

    wait: Seconds | None = None
    """The first wait, which then doubles. By default about 1s after a transient error, else 0."""
    max_wait: Seconds = 60
    """The longest wait, unless the provider asks for more."""
    guided: bool = True
    """Keep the step's earlier guidance, even if the same failure came again under it."""


class Guided(Repeatable):
    """The options of an action that adds guidance to prompts."""

    guidance: Template | None = None
    """Your own wording, with fields such as {failure} and {reason}."""


class RevisePrompt(Guided):
    """Run the step again, with guidance added to its model calls."""

    show_output: bool = False
    """Show the step its old output. Weak models tend to copy it."""


class Replan(Guided):
    """Go back to the planner and ask for another plan."""

    show_output: bool = True
    """Show the planner its old plan."""


class SwitchModel(Options):
    """Run the step again on another model."""

    shorthand = "model"
    model: Name | None = None
    """The model to call instead. Without one the rung is skipped."""


class BlockTool(Guided):
    """Run the step again without a tool."""

    shorthand = "tool"
    tool: Name | None = None
    """By default, the tool that the fault concerns."""


class TrimContext(Repeatable):
    """Run the step again with a shorter prompt."""

    keep: Annotated[Share, Field(gt=0, lt=1)] = 0.5
    """The share of the prompt to keep at first. Each further try cuts harder."""
    max_chars: Annotated[Count, Field(ge=1)] | None = None
    """A fixed length for the first try, in place of `keep`."""


class Restart(Guided):
    """Run the whole workflow again."""

    guided: bool = True
    """Tell every agent how the last attempt failed."""
    after: Count | None = None
    """Go ahead of other rungs and suspects once this many repairs of the failure have failed."""


class Stop(Options):
    """End the run: `escalate` asks a person, `abort` fails it."""

    shorthand = "reason"
    reason: Template | None = None
    """What the run's reason begins with."""


OPTIONS: dict[str, type[Options]] = {
    "retry": Retry,
    "revise_prompt": RevisePrompt,
    "replan": Replan,
    "switch_model": SwitchModel,
    "block_tool": BlockTool,
    "trim_context": TrimContext,
    "restart": Restart,
    "escalate": Stop,
    "abort": Stop,
}
