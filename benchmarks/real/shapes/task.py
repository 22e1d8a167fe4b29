"""What every shape of workflow gives the benchmark."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from demos.workflows.common import Graph
from recovery import Verdict

State = dict[str, Any]
SCREENINGS = 2


@dataclass(frozen=True)
class Task:
    """One input of one workflow, with its check."""

    build: Callable[[BaseChatModel], Graph]
    inputs: State
    verify: Callable[[State], Verdict]
    is_right: Callable[[State], bool] = lambda state: True
    """A check that no arm sees, for a result that `verify` has passed."""


def ask_for_number(llm: BaseChatModel, question: str) -> str:
    """The last number of the reply, or the reply if it holds none."""
    prompt = [("system", "Reply with the resulting number only."), ("user", question)]
    reply = llm.invoke(prompt, max_tokens=24).text
    numbers: list[str] = re.findall(r"-?\d+(?:\.\d+)?", reply.replace(",", ""))
    return numbers[-1] if numbers else reply.strip()


def can_answer(llm: BaseChatModel, question: str, answer: int) -> bool:
    """Whether one of two replies is right. No arm mends a question that is beyond the model."""
    return any(ask_for_number(llm, question) == str(answer) for _ in range(SCREENINGS))
