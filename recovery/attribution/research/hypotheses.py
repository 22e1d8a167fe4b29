"""Tests each kind of mistake as a claim about the run, then asks who (VerifyMAS, arXiv 2605.17467).

Ours tests a category's claims in one request, and names a step as well as an agent.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, create_model

from recovery.attribution.judge.kinds import KINDS
from recovery.attribution.judge.opinion import Opinion, ask_for_suspects, find_obstacle
from recovery.attribution.judge.replies import Word
from recovery.attribution.judge.session import JudgeSession, Question
from recovery.values import Category

Verdict = Annotated[Literal["supported", "unclear", "contradicted"], Word]


def hypotheses(session: JudgeSession) -> Opinion:
    def test(category: Category) -> dict[str, str]:
        claims = "\n".join(f"{kind}: {claim}." for kind, claim in KINDS[category].items())
        question = Question(
            "Do the steps support each of these claims? A mistake that was put right later does "
            f"not count.\n{claims}",
            _verdicts(category),
            show=session.trace_text.render,
            requests=len(KINDS) + 1,
        )
        return session.ask(question).model_dump()

    verdicts = {k: v for _, found in session.each(test, list(KINDS)) for k, v in found.items()}
    supported = [kind for kind, verdict in verdicts.items() if verdict == "supported"]
    standing = supported or [kind for kind, verdict in verdicts.items() if verdict == "unclear"]
    if not standing:
        return find_obstacle(session)
    question = (
        f"The run {'shows' if supported else 'may show'} {', '.join(standing)}. At which step?"
    )
    return ask_for_suspects(session, question, kinds=standing)


@cache
def _verdicts(category: Category) -> type[BaseModel]:
    fields: dict[str, Any] = dict.fromkeys(KINDS[category], (Verdict, ...))
    return create_model("Verdicts", **fields)
