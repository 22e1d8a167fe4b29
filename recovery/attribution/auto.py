"""The default method: evidence first, and a judge only for what evidence leaves open.

The judge sees evidence's ranking and the repairs that failed, and writes each suspect's guidance.
The method is `search` if the trace is over twice the window and the budget allows four requests,
else `all-at-once`. A request takes at most 16,000 tokens.

The judge raises the confidence of the steps that it names, and all are then ranked again. In a log,
evidence's confidences are fitted to labels, and the judge can at most double one: it decides a
close call and overturns no clear lead. In a live run they are uncalibrated and a repair tests the
choice, so there the judge may lead alone.
"""

from __future__ import annotations

from dataclasses import replace

from recovery.attribution.context import Context
from recovery.attribution.judge.judge_prompt import repaired_steps
from recovery.attribution.judge.opinion import FOCUS, Opinion, ask_for_suspects, ranked
from recovery.attribution.judge.session import JudgeSession
from recovery.attribution.judge_client import CHARS_PER_TOKEN
from recovery.attribution.research.search import ROUNDS, search
from recovery.attribution.steps import is_live
from recovery.values import Category, Diagnosis, Suspect, Trace

DECISIVE = 0.8
_MOST_TOKENS = 16_000
# A trace that fits when cut by half is still better read at once than searched.
_TOLERABLE_CUT = 2
# Models overstate their confidence; alone, a judge never makes a suspect decisive.
_JUDGE_ALONE = 0.7
_LEAST_WEIGHT = 0.01
_SOLID_EVIDENCE = 0.5


def is_decisive(trace: Trace, context: Context, ranking: Diagnosis) -> bool:
    if not ranking.suspects:
        return False
    best = ranking.suspects[0]
    return best.confidence >= DECISIVE and best.step not in repaired_steps(trace, context)


def allowance(trace: Trace, context: Context) -> Context:
    """A live diagnosis may spend half of what is left; the repair needs the rest."""
    if not is_live(trace):
        return context
    return replace(
        context,
        tokens=context.tokens and context.tokens // 2,
        cost_usd=context.cost_usd and context.cost_usd / 2,
        seconds=context.seconds and context.seconds / 2,
    )


def weigh(session: JudgeSession) -> tuple[str, Opinion]:
    """Have the judge weigh the evidence. Returns the method chosen, and the merged ranking."""
    session.shows_ranking = True
    session.most_tokens = _MOST_TOKENS
    ranking = {ranked_suspect.step: ranked_suspect for ranked_suspect in session.ranking.suspects}
    too_long = session.trace_text.chars > _TOLERABLE_CUT * CHARS_PER_TOKEN * session.window
    if too_long and session.budget.affordable(1000, ROUNDS) >= min(session.window, 4000):
        method, found = "search", search(session)
    else:
        question = "Which step caused the failure? The checks may be wrong."
        weights = dict.fromkeys(list(ranking)[:3], FOCUS / 4)
        method, found = "all-at-once", ask_for_suspects(session, question, weights=weights)
    if found.obstacle and ranking:
        session.warnings.append(f"The judge thinks that {found.obstacle}.")
        return method, Opinion()
    if not found.suspects:
        return method, found
    live = is_live(session.trace)
    judged = {each.step: _merge(each, ranking.get(each.step), live) for each in found.suspects}
    suspects = [*judged.values(), *(each for each in ranking.values() if each.step not in judged)]
    # Evidence does not know that a repair of its first suspect has failed, and the judge does.
    if next(iter(ranking), None) not in repaired_steps(session.trace, session.context):
        suspects.sort(key=lambda each: -each.confidence)
    if not live and suspects[0].step not in judged:
        session.warnings.append(
            f"The judge blames step {found.suspects[0].step}, but evidence outweighs it. "
            f"The method {method!r} gives the judge's opinion alone."
        )
    return method, Opinion(ranked(suspects))


def _merge(judged: Suspect, ranked_suspect: Suspect | None, live: bool) -> Suspect:
    support = ranked_suspect.confidence if ranked_suspect else _LEAST_WEIGHT
    confidence = judged.confidence * (_JUDGE_ALONE if live else support)
    if ranked_suspect is None:
        return judged.model_copy(update={"confidence": confidence})
    # What was observed, such as a malformed call, outranks an opinion of it.
    observed = (
        ranked_suspect.category is not Category.UNKNOWN
        and ranked_suspect.confidence >= _SOLID_EVIDENCE
    )
    base = ranked_suspect if observed or judged.category is Category.UNKNOWN else judged
    return base.model_copy(
        update={
            "confidence": 1 - (1 - confidence) * (1 - ranked_suspect.confidence),
            "tool": ranked_suspect.tool or base.tool,
            "evidence": tuple(dict.fromkeys([*ranked_suspect.evidence, *judged.evidence])),
            "guidance": judged.guidance,
        }
    )
