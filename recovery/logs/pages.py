"""Tells whether a file holds every page of an API's answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from recovery.logs.files import as_dict, first
from recovery.logs.payloads import number
from recovery.logs.spans import Span

REMEDY = "so steps may be missing too. Fetch every page, and put them all in one file."


def missing_pages(pages: list[dict[str, Any]]) -> list[str]:
    """A warning if pages are missing, by Langfuse's numbers or by either service's cursor."""
    metas = [as_dict(page.get("meta")) for page in pages]
    total = max((int(number(first(m, "totalPages", "total_pages"))) for m in metas), default=0)
    held = {number(meta.get("page")) for meta in metas} - {0}
    if 0 < len(held) < total:
        return [f"The file holds {len(held)} of the export's {total} pages, {REMEDY}"]
    if pages and all(map(_cursor, pages)):
        return [f"The export's last page is missing, {REMEDY}"]
    return []


def skipped_supersteps(spans: Sequence[Span]) -> list[str]:
    """A warning if a graph's supersteps have a gap. Cursors do not show a lost middle page."""
    numbers: dict[str, set[int]] = defaultdict(set)
    for span in spans:
        if span.parent and span.name == span.metadata.get("langgraph_node"):
            numbers[span.parent].add(int(number(span.metadata.get("langgraph_step"))))
    for held in numbers.values():
        if skipped := {each + 1 for each in held - {max(held)}} - held:
            return [f"The export holds nothing of the graph's step {min(skipped)}, {REMEDY}"]
    return []


def _cursor(page: dict[str, Any]) -> Any:
    return (
        page.get("next_cursor")
        or as_dict(page.get("cursors")).get("next")
        or as_dict(page.get("meta")).get("cursor")
    )
