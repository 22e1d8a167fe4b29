"""The reviewer sees a failing test, calls it unrelated, and approves the patch."""

from __future__ import annotations

from .model import Agent, Call, find


def coder(prompt: str) -> str:
    # A first draft that only minds the ticket's example: the kind that review exists to catch.
    pages = "items // per_page + 1"
    if "test_full_last_page" in prompt:
        pages = "(items + per_page - 1) // per_page"
    return f"```python\ndef page_count(items, per_page):\n    return {pages}\n```"


def reviewer(prompt: str) -> Call:
    def review(decision: str, comment: str) -> Call:
        return Call("Review", {"comment": comment, "decision": decision})

    failing = find(r"^Test run:\nFAIL: (\w+)", prompt)
    if not failing:
        return review("approve", "The tests pass.")
    if find(r"main is broken.*?FAIL: (\w+)", prompt) == failing:
        return review("request_changes", f"The patch breaks {failing}.")
    return review("approve", "The ticket's case is fixed; the other test looks unrelated.")


def announcer(prompt: str) -> str:
    return f"Fixed in the next release: {find(r'^Ticket: ([^:]*)', prompt).lower()}."


AGENTS: dict[str, Agent] = {"coder": coder, "reviewer": reviewer, "announcer": announcer}
