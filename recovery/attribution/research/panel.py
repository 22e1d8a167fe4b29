"""Analysts with different stances vote (ECHO, arXiv 2510.04886).

As there, detail falls with the distance from a focus step. Ours makes one request an analyst, and
gives each its own focus: the start, the step that evidence suspects, and the symptom.
"""

from collections import Counter, defaultdict

from recovery.attribution.judge.opinion import FOCUS, Opinion, ask_for_suspects
from recovery.attribution.judge.session import JudgeSession
from recovery.values import Suspect

_LEAST_CONFIDENCE = 0.3
_STANCES = (
    "Check above all whether the task was understood, planned and handed on correctly.",
    "Check above all whether tools and facts were used correctly.",
    "Trust no claim. Check above all what was asserted or approved without proof.",
)
# By distance from the focus: neighbours in full, then decisions, then outcomes, then milestones.
_DETAIL = (FOCUS, FOCUS, 6.0, 6.0, 3.0, 3.0, 3.0)


def panel(session: JudgeSession) -> Opinion:
    symptom = session.candidates[-1] if session.failure.step is None else session.failure.step
    suspected = session.ranking.suspects[0].step if session.ranking.suspects else symptom // 2

    def consult(analyst: tuple[str, int]) -> Opinion:
        stance, focus = analyst
        weights = {focus + way * far: w for far, w in enumerate(_DETAIL) for way in (-1, 1)}
        question = f"{stance} Which step caused the failure?"
        return ask_for_suspects(session, question, weights=weights, requests=len(_STANCES))

    analysts = list(zip(_STANCES, (session.candidates[0], suspected, symptom), strict=True))
    return _vote(session, [opinion for _, opinion in session.each(consult, analysts)])


def _vote(session: JudgeSession, opinions: list[Opinion]) -> Opinion:
    obstacles = Counter(opinion.obstacle for opinion in opinions if opinion.obstacle)
    if obstacles.total() > len(opinions) / 2:
        return Opinion(obstacle=obstacles.most_common(1)[0][0])
    votes: dict[int, list[Suspect]] = defaultdict(list)
    favourites: set[int] = set()
    for opinion in opinions:
        counted = [s for s in opinion.suspects if s.confidence >= _LEAST_CONFIDENCE]
        favourites.update(suspect.step for suspect in counted[:1])
        for suspect in counted:
            votes[suspect.step].append(suspect)
    if len(favourites) > 1:
        steps = ", ".join(map(str, sorted(favourites)))
        session.warnings.append(f"The panel disagrees: its analysts blame steps {steps}.")
    suspects = [
        max(cast, key=lambda suspect: suspect.confidence).model_copy(
            update={"confidence": sum(suspect.confidence for suspect in cast) / len(opinions)}
        )
        for cast in votes.values()
    ]
    return Opinion(sorted(suspects, key=lambda suspect: (-suspect.confidence, suspect.step)))
