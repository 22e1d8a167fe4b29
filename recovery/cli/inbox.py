"""`recovery inbox` and `recovery dismiss`"""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from recovery.cli import options, selection
from recovery.cli.output import command, console, json_data, labels_text, print_json, safe
from recovery.cli.replies import actor
from recovery.cli.selection import TABLE_ROWS

if TYPE_CHECKING:
    from recovery.store.journal import Journal
    from recovery.values import InboxItem

_NEEDS = {
    "escalated": ("escalated", "yellow"),
    "crashed": ("crashed", "cyan"),
    "effects_stand": ("stopped with effects standing", "red"),
}
_AGES = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def inbox(
    name: selection.Name = None,
    thread: selection.Thread = None,
    label: selection.Label = None,
    since: selection.Since = None,
    limit: selection.Limit = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """List the runs that need a person, the newest first, and exit with 1 if there are any.

    They are escalated, have crashed, or have failed or been cancelled while their effects stand.
    """
    chosen = selection.read_selection(name=name, thread=thread, label=label, since=since)
    most = TABLE_ROWS if limit is None and not as_json else limit

    def read(journal: Journal) -> list[tuple[InboxItem, str]]:
        items = journal.inbox(limit=None if most is None else most + 1, **chosen)
        return [(item, _next_command(journal, item, db)) for item in items]

    found = selection.read_store(db, read)
    if as_json:
        ages = ((item, then, _age_seconds(item)) for item, then in found[:most])
        print_json([json_data(i) | {"age_seconds": age, "next": then} for i, then, age in ages])
    else:
        _print_items(found[:most], has_more=len(found) > len(found[:most]))
    raise typer.Exit(1 if found else 0)


def dismiss(
    run_ids: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs' ids, or their unique starts.")
    ],
    note: Annotated[
        str | None, typer.Option("--note", metavar="TEXT", help="What was done about the effects.")
    ] = None,
    by: options.By = None,
    db: options.Db = None,
) -> None:
    """Take failed runs out of the inbox, and record who did."""
    from recovery.store import open_journal

    with closing(open_journal(db, create=False)) as journal:
        for run_id in [journal.find(each) for each in run_ids]:
            journal.dismiss(run_id, by=actor(by), note=note)
            console.print(safe(f"Dismissed {run_id}."), soft_wrap=True)


def _next_command(journal: Journal, item: InboxItem, db: str | None) -> str:
    from recovery.store.journal import EncryptedRun

    if item.status != "running":
        return command("show", item.id, db)
    try:
        has_target = journal.load_launch(item.id) is not None
    except EncryptedRun:
        has_target = True
    return command("resume", item.id, db, has_target=has_target)


def _age_seconds(item: InboxItem) -> int:
    return max(0, int((datetime.now(UTC) - item.updated_at).total_seconds()))


def _print_items(found: list[tuple[InboxItem, str]], *, has_more: bool) -> None:
    lines: list[Text] = []
    for item, then in found:
        seconds = _age_seconds(item)
        age = next((f"{seconds // size}{unit}" for unit, size in _AGES if seconds >= size), "0s")
        heading = safe(item.id, "bold"), "  ", _NEEDS[item.need], f"  {age} ago  "
        lines.append(Text.assemble(*heading, safe(item.name, limit=64)))
        calls = Counter(effect.tool for effect in item.effects)
        for title, text, limit in (
            ("thread", item.thread_id, 200),
            ("labels", labels_text(item.labels), 400),
            ("reason", item.reason, 240),
            ("effects", ", ".join(f"{tool} x{n}" for tool, n in calls.items()), 200),
            ("next", then, None),
        ):
            if text:
                style = "cyan" if title == "next" else ""
                lines.append(Text.assemble((f"  {title:<8}", "dim"), safe(text, style, limit)))
        lines.append(Text())
    needs = Counter(_NEEDS[item.need][0] for item, _ in found)
    total = ", ".join(f"{count:,} {need}" for need, count in needs.items())
    if has_more:
        total = f"{total or 'None shown'}, and more are waiting: use --limit or --json"
    lines.append(Text(f"{total or 'Nothing needs a person'}."))
    console.print(Text("\n").join(lines), soft_wrap=True)
