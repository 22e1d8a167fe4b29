"""How often a `Rubric` agrees with the known verdict, on short right and wrong answers.

    python -m benchmarks.rubric --model openai/granite --api-base http://127.0.0.1:8091/v1

Each question has one right answer, and one that is wrong in a single way. They are model-labelled.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

from recovery import Judge, Rubric, Supervisor

CRITERION = "The answer is correct, and does all that the question asks."
QUESTIONS = [
    ("What is the capital of Australia?", "Canberra.", "Sydney."),
    ("What is 17 times 6?", "102.", "112."),
    ("Name three primes.", "2, 3 and 5.", "2 and 3."),
    ("Say 'thank you' in French.", "Merci.", "Gracias."),
    ("The parcel left on Monday and takes two days. When is it due?", "Wednesday.", "Friday."),
    ("Who wrote Hamlet?", "William Shakespeare.", "Sorry, I could not look that up."),
]


class Exchange(TypedDict):
    """A question, and the answer that is to be graded."""

    question: str
    answer: str


def grade(question: str, answer: str, judge: Judge, db: Path) -> tuple[bool | None, str]:
    """The verdict in a supervised run, or None if the judge gave none, and its reason."""
    builder = StateGraph(Exchange).add_node("reply", lambda state: {"answer": answer})
    graph = builder.add_edge(START, "reply").compile()
    rubric = Rubric(CRITERION, keys="answer", model=judge)
    with Supervisor(graph, verify=rubric, policy="observe", db=db) as supervisor:
        run = supervisor.run({"question": question})
    verdicts = run.attempts[0].trace.checks
    return (verdicts[0].passed, verdicts[0].message) if verdicts else (None, run.reason or "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--api-base")
    options = parser.parse_args()
    judge = Judge(options.model, api_base=options.api_base, timeout=900)
    agreed: Counter[bool] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for question, *answers in QUESTIONS:
            for answer, is_right in zip(answers, (True, False), strict=True):
                passed, reason = grade(question, answer, judge, Path(folder, "runs.db"))
                agreed[is_right] += passed == is_right
                print(f"{question} {answer} passed={passed}: {reason}", flush=True)
    count = len(QUESTIONS)
    print(f"Passed {agreed[True]} of {count} right answers, and failed {agreed[False]} of {count}.")


if __name__ == "__main__":
    main()
