"""Tests each kind of mistake as a claim about the run, then asks who (VerifyMAS, arXiv 2605.17467).

Ours tests a category's claims in one request, and names a step as well as an agent.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, create_model

from recovery.attribution.hearing import Hearing, Question
from recovery.attribution.kinds import KINDS
from recovery.attribution.opinion import Opinion, find_obstacle, rule
from recovery.attribution.replies import Word
from recovery.values import Category

Verdict = Annotated[Literal["supported", "unclear", "contradicted"], Word]


def hypotheses(hearing: Hearing) -> Opinion:
    def test(category: Category) -> dict[str, str]:
        claims = "\n".join(f"{kind}: {claim}." for kind, claim in KINDS[category].items())
        question = Question(
            "Do the steps support each of these claims? A mistake that was put right later does "
            f"not count.\n{claims}",
            _verdicts(category),
            show=hearing.view.render,
            requests=len(KINDS) + 1,
        )
        return hearing.ask(question).model_dump()

    verdicts = {k: v for _, found in hearing.each(test, list(KINDS)) for k, v in found.items()}
    supported = [kind for kind, verdict in verdicts.items() if verdict == "supported"]
    standing = supported or [kind for kind, verdict in verdicts.items() if verdict == "unclear"]
    if not standing:
        return find_obstacle(hearing)
    question = (
        f"The run {'shows' if supported else 'may show'} {', '.join(standing)}. At which step?"
    )
    return rule(hearing, question, kinds=standing)


@cache
def _verdicts(category: Category) -> type[BaseModel]:
    fields: dict[str, Any] = dict.fromkeys(KINDS[category], (Verdict, ...))
    return create_model("Verdicts", **fields)
