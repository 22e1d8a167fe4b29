"""The demo of `suggest`: a mistake is repaired in run after run, and then is made no more."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from rich.console import RenderableType
from rich.rule import Rule
from rich.text import Text

from recovery import Judge, Supervisor
from recovery.cli.output import STATUS_STYLES, safe
from recovery.cli.render import counted
from recovery.cli.suggest import suggestions_view
from recovery.suggestions import Suggestions
from recovery.values import Event, Run, Status

from .catalog import SUGGEST
from .scripted.invoices import AGENTS
from .scripted.model import ScriptedChat
from .workflows import invoices

TITLE = "invoice-intake"
_STORY = (
    "A clerk reads each invoice's due date, and its payment is scheduled, which cannot be undone."
    " The prompt never says what form the date must have."
)
_POLICY = """\
version: 1
budget: {seconds: 1h}
attribution: {method: evidence}
tools:
  schedule_payment: irreversible
"""


@dataclass
class LastingFix:
    """Tells its story as it is iterated, and keeps the runs and the suggestions."""

    llm: BaseChatModel | None = None
    """Without one, the clerk is scripted."""
    judge: Judge | None = None
    db: str | Path | None = None
    on_event: Callable[[Event], None] | None = None
    before: list[Run] = field(default_factory=list)
    suggestions: Suggestions = field(default_factory=Suggestions)
    after: list[Run] = field(default_factory=list)

    def __iter__(self) -> Iterator[RenderableType]:
        yield Text()
        yield Rule(Text.assemble((SUGGEST, "bold"), f": {TITLE}"), align="left", style="dim")
        yield Text(_STORY)
        with tempfile.TemporaryDirectory(prefix="recovery-demo-") as temporary:
            yield from self._story(Path(temporary))

    def _story(self, folder: Path) -> Iterator[RenderableType]:
        invoices.prepare(folder)
        # The store may hold the runs of an earlier showing.
        labels = {"demo": uuid.uuid4().hex[:8]}
        with self._supervisor(folder, _POLICY) as supervisor:
            yield Text("\nThe first week", "bold")
            self.before = [
                supervisor.run({"invoice": i}, labels=labels) for i in invoices.FIRST_WEEK
            ]
            yield from self._runs(self.before)
            yield Text("\nrecovery suggest\n", "bold")
            scheduled = invoices.payments(folder)
            self.suggestions = supervisor.suggest(labels=labels)
        yield suggestions_view(self.suggestions)
        yield Text(f"\nPayments: {scheduled} before the trials, {invoices.payments(folder)} after.")
        if not self.suggestions:
            return
        with self._supervisor(folder, _POLICY + self.suggestions.policy_lines) as supervisor:
            yield Text("\nThe second week: new invoices, with those lines in the policy", "bold")
            self.after = [
                supervisor.run({"invoice": i}, labels=labels) for i in invoices.SECOND_WEEK
            ]
            yield from self._runs(self.after)
        yield Text(
            f"\nPassed at the first attempt: {_passed(self.before)}, then {_passed(self.after)}."
        )

    def _supervisor(self, folder: Path, policy: str) -> Supervisor:
        (folder / "policy.yaml").write_text(policy, encoding="utf-8")
        return Supervisor(
            invoices.build(self.llm or ScriptedChat(agents=AGENTS), folder),
            policy=folder / "policy.yaml",
            # An empty name keeps $RECOVERY_MODEL from making a scripted demo call a model.
            model=self.judge or "",
            db=self.db,
            name=TITLE,
            on_event=self.on_event,
        )

    def _runs(self, runs: Sequence[Run]) -> Iterator[Text]:
        for run in runs:
            first = run.attempts[0]
            detail = f" after {counted(run.repairs, 'repair')}" if run.repairs else ""
            detail += f", {run.usage.tokens} tokens" if self.llm else ""
            invoice = safe(f"  {first.trace.inputs['invoice']:<48}")
            yield Text.assemble(invoice, (run.status, STATUS_STYLES[run.status]), detail)
            if first.failure:
                yield safe(f"    {first.failure.message}", "dim")


def _passed(runs: Sequence[Run]) -> str:
    return f"{sum(run.status == Status.SUCCEEDED for run in runs)} of {len(runs)}"
