"""The judge reads and greps the trace to challenge its answer (Continual Search, arXiv 2609.13463).

Ours takes the look-ups as fields of the reply, so it needs no tool calling, and it stops as soon
as a round would show nothing new.
"""

from functools import partial

from pydantic import Field

from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.opinion import FOCUS, HOW_TO_ANSWER, Opinion, opinion, step_choices
from recovery.attribution.judge.render import cut, quote
from recovery.attribution.judge.replies import StepNumber, SuspectsReply, Text, check_steps, text
from recovery.attribution.judge.session import JudgeSession, Question

ROUNDS = 4
_MOST_MATCHES = 8


class Probe(SuspectsReply):
    """The judge's suspects so far, and what it wants to read or search for next."""

    grep: Text = text(40)
    read: list[StepNumber] = Field(default_factory=list, json_schema_extra={"maxItems": 2})


def search(session: JudgeSession) -> Opinion:
    trace_text, steps = session.trace_text, range(len(session.trace.steps))
    reading = (
        [ranked_suspect.step for ranked_suspect in session.ranking.suspects[:2]]
        if session.shows_ranking
        else []
    )
    matches: list[tuple[int, str]] = []
    read, grepped = set(reading), {""}
    best, saw_everything = Opinion(), False

    def show(chars: int) -> str:
        nonlocal saw_everything
        each = chars // 3 // max(1, len(matches))
        found = "".join(f"\nMatch in step {step}: «{cut(hit, each)}»" for step, hit in matches)
        saw_everything = trace_text.chars <= chars - len(found)
        weights = dict.fromkeys(reading, max(FOCUS, len(steps)))
        return trace_text.render(chars - len(found), weights=weights) + found

    for number in range(ROUNDS):
        question = Question(
            f"{_challenge(best)} {HOW_TO_ANSWER} To test your answer, name steps to read in full "
            "and exact words to grep for.",
            Probe,
            show=show,
            patches=step_choices(session.candidates),
            check=partial(check_steps, allowed=steps),
            requests=ROUNDS - number,
        )
        try:
            probe = session.ask(question)
        except NoAnswer as problem:
            if not best.suspects:
                raise
            session.warnings.append(f"The search ended early: the judge {problem}.")
            break
        best = opinion(session, probe)
        wanted = [*probe.read, *(suspect.step for suspect in best.suspects[:1])]
        reading = [step for step in dict.fromkeys(wanted) if step in steps and step not in read][:3]
        words = probe.grep.strip().lower()
        matches = [] if words in grepped else list(trace_text.grep(words))[:_MOST_MATCHES]
        read.update(reading)
        grepped.add(words)
        if saw_everything or not (reading or matches):
            break
    return best


def _challenge(so_far: Opinion) -> str:
    if not so_far.suspects:
        return "Which step caused the failure?"
    suspect = so_far.suspects[0]
    return (
        f"You blamed step {suspect.step}: {quote(suspect.reason, 160)} Try to refute that with "
        "what is newly shown, then answer again."
    )
