"""Makes the history that a request carries, and mends it once a provider has refused it.

Until then each request of a healthy run is the bare workflow's, since providers differ in what
they accept.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from recovery.detect import describe_error
from recovery.intercept import edits
from recovery.intercept.context import active_scope
from recovery.intercept.pairing import Dialect, pair
from recovery.intercept.patching import wrap
from recovery.intercept.placements import Placement, Spot, guide, instruct, place
from recovery.intercept.scope import ModelPlan, Scope
from recovery.intercept.thinking import thinking_in, without_thinking
from recovery.values import Message

_SIGNATURE_REFUSED = re.compile(r"Invalid `signature` in `thinking`|bound to a different conv")
_ROLES_REFUSED = re.compile(r"roles must alternate")


@dataclass
class _Refused:
    """What the providers of one run have refused."""

    unpaired: bool = False
    guidance_after_result: bool = False
    """Mistral's models, among others, take no user message after a tool's result."""
    thinking: frozenset[str] = frozenset()


_refused: WeakKeyDictionary[object, _Refused] = WeakKeyDictionary()


def patch(module: ModuleType) -> None:
    # A release without this check refuses nothing, and then there is nothing to wrap.
    if hasattr(module, "_validate_chat_history"):
        wrap(module, "_validate_chat_history", _validate_history)


def _validate_history(validate: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """`create_react_agent` refuses an unpaired history itself, before any provider can."""
    try:
        validate(*args, **kwargs)
    except ValueError:
        if (scope := active_scope()) is None:
            raise
        _refused.setdefault(scope.run_token, _Refused()).unpaired = True


class History:
    """The messages of one model call, as they are to be sent."""

    def __init__(self, scope: Scope, plan: ModelPlan, prompt: list[Message]) -> None:
        self._scope, self._plan = scope, plan
        self._placements = place(scope.run_token, prompt, plan.guidance)
        self._unpaired: tuple[Sequence[Any], Dialect] | None = None
        """What was sent without a look at its pairs."""
        self._sent: Sequence[Any] = ()
        self._added_message = False

    def revised(
        self, messages: Sequence[Any], dialect: Dialect, spot: Spot, *, is_whole: bool = True
    ) -> list[Any] | None:
        """Paired, trimmed and guided. None if the messages are to be sent as they are.

        They are not whole if the provider holds the conversation's beginning.
        """
        plan, refused = self._plan, _refused.get(self._scope.run_token) or _Refused()
        self._unpaired = (messages, dialect) if is_whole and not refused.unpaired else None
        revised = self._paired(messages, dialect) if is_whole and refused.unpaired else messages
        if plan.trim_to is not None:
            added = len(plan.guidance or "") + len(plan.standing_guidance or "") + 2
            room = max(plan.trim_to - added, plan.trim_to // 2)
            revised = edits.trim(revised, room)
        if is_whole and revised is messages:
            placements = list(filter(partial(self._stays, messages), self._placements))
        else:
            placements = [Placement(len(revised), plan.guidance)] if plan.guidance else []
        if refused.guidance_after_result and spot == "end":
            spot = "user_or_system"
        if plan.standing_guidance and (is_whole or spot == "system"):
            revised = instruct(revised, plan.standing_guidance, dialect)
        elif plan.standing_guidance:
            # The client may leave the conversation's beginning out of the request.
            placements.insert(0, Placement(len(revised), plan.standing_guidance))
        length = len(revised)
        revised = guide(revised, placements, dialect, spot) if placements else revised
        self._added_message = spot == "end" and len(revised) > length
        if refused.thinking:
            revised = without_thinking(list(revised), refused.thinking)
        self._sent = revised
        return None if revised is messages else list(revised)

    def _stays(self, messages: Sequence[Any], placement: Placement) -> bool:
        """Guidance that no longer applies is taken out, unless a thinking block is bound to it."""
        return placement.text == self._plan.guidance or bool(
            thinking_in(messages[placement.length])
        )

    def _paired(self, messages: Sequence[Any], dialect: Dialect) -> Sequence[Any]:
        paired, faults = pair(messages, dialect)
        for fault in faults:
            self._scope.warn(
                f"A model's history was mended in the request, because {fault}. "
                "Keep each tool call beside its result where messages are stored or trimmed."
            )
        return paired if faults else messages

    def may_cure(self, exception: Exception) -> bool:
        """Whether to send the request again. If so, `revised` avoids the refusal from now on."""
        error = describe_error(exception, from_model=True)
        # llama.cpp reports the objection of a chat template as its own fault.
        if error.condition != "bad_request" and not _ROLES_REFUSED.search(error.message):
            return False
        refused = _refused.setdefault(self._scope.run_token, _Refused())
        if _SIGNATURE_REFUSED.search(error.message):
            blocks = frozenset().union(*map(thinking_in, self._sent))
            refused.thinking |= blocks
            if blocks:
                self._scope.warn(
                    "A request was sent again without its thinking blocks: the provider refused "
                    "them, as it does once the conversation before them has changed."
                )
            return bool(blocks)
        if self._unpaired and pair(*self._unpaired)[1]:
            refused.unpaired = True
            return True
        refused.guidance_after_result |= self._added_message
        return self._added_message
