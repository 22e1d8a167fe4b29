"""Turns a judge's opinion, or its lack of one, into a diagnosis."""

from __future__ import annotations

from collections.abc import Callable

from recovery.attribution import auto
from recovery.attribution.context import Context
from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.opinion import Opinion, ranked
from recovery.attribution.judge.render import clean, cut
from recovery.attribution.judge.session import JudgeSession
from recovery.attribution.judge_client import Judge
from recovery.attribution.steps import is_live
from recovery.values import Diagnosis, Failure, Trace

Method = Callable[[JudgeSession], Opinion]


def judged(
    method: Method | None,
    trace: Trace,
    failure: Failure,
    context: Context,
    judge: Judge,
    ranking: Diagnosis,
) -> Diagnosis:
    """Run `method`, or `auto` for None. `ranking` is the evidence ranking to fall back on."""
    if method is None:
        if auto.is_decisive(trace, context, ranking):
            return ranking
        context = auto.allowance(trace, context)
    session = JudgeSession(trace, failure, context, judge, ranking)
    try:
        if method is None:
            chosen, found = auto.weigh(session)
            diagnosis = _diagnosis(session, f"evidence+{chosen}", found, may_be_unsure=False)
        else:
            diagnosis = _diagnosis(session, context.method, method(session), not is_live(trace))
    except Exception as raised:  # A diagnosis is advice: no fault in getting it may end the run.
        unforeseen = f"broke down ({type(raised).__name__}: {cut(clean(str(raised)), 200)})"
        problem = raised if isinstance(raised, NoAnswer) else unforeseen
        session.warnings.append(f"The judge {judge.model} {problem}. The evidence ranking stands.")
        diagnosis = ranking
    if context.cost_usd is not None and judge.prices is None and session.budget.spent.tokens:
        session.warnings.append(
            f"No price is known for {judge.model}, so cost_usd is not enforced."
        )
    warnings = list(dict.fromkeys([*ranking.warnings, *session.warnings]))
    return diagnosis.model_copy(update={"usage": session.budget.spent, "warnings": warnings})


def _diagnosis(
    session: JudgeSession, method: str, found: Opinion, may_be_unsure: bool
) -> Diagnosis:
    if found.suspects:
        # A live run goes on to evidence's suspects when the judge's have been tried.
        fallbacks = session.ranking.suspects if is_live(session.trace) else []
        return Diagnosis(method=method, suspects=ranked([*found.suspects, *fallbacks]))
    if found.obstacle:
        return Diagnosis(method=method, abstained=f"The judge found that {found.obstacle}.")
    if may_be_unsure:
        return Diagnosis(method=method, abstained="The judge found no step to blame.")
    raise NoAnswer("found no step to blame")
