"""Scores the methods that ask a judge beside the evidence ranking, on the shortest labelled logs.

    python -m benchmarks.judge_methods WHO_AND_WHEN --model openai/granite --api-base URL \\
        --window 3000 --brief 1600 --replies benchmarks/judge_replies.jsonl

Evidence is refitted without each log's fold, as in `recovery eval`. Every reply is saved in
--replies under a hash of its request, so a second run asks only what is new.

--brief makes the run affordable on a CPU. The judge reads so many characters of a log's messages,
answers without free text, and is not asked to describe a step that a method has located. Such
replies hold nothing of the logs and may be committed, whereas full ones quote them. Those for the
command above are, so it needs no model.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from recovery.attribution import Context, Judge
from recovery.attribution.dispatch import METHODS
from recovery.attribution.evidence import evidence
from recovery.attribution.judge.opinion import HOW_TO_ANSWER, unexplained
from recovery.attribution.judge.render import TraceText, cut, share
from recovery.attribution.judge.replies import outline
from recovery.attribution.judge_client import Completion
from recovery.attribution.judged import Method, judged
from recovery.attribution.research.all_at_once import all_at_once
from recovery.attribution.research.binary_search import halve
from recovery.attribution.research.step_by_step import first_mistakes
from recovery.evaluation.cases import Case, load_cases
from recovery.evaluation.fitting import assign_folds, refit
from recovery.evaluation.predict import Predictor
from recovery.evaluation.scores import Prediction, Scores, score
from recovery.evaluation.trivial import trivial_scores
from recovery.values import Diagnosis, Failure, Message, ModelCall, Step, Trace, Usage
from recovery.values.plain import digest

# In this order each method's prompts begin as the last one's did, which a server's cache rewards.
BRIEF_METHODS: dict[str, Method | None] = {
    "step-by-step": lambda asking: unexplained(asking, first_mistakes(asking, asking.candidates)),
    "all-at-once": all_at_once,
    "binary-search": lambda asking: unexplained(asking, halve(asking)),
    "auto": None,
}
DESCRIPTIVE_FIELDS = ("quote", "reason", "kind", "guidance", "obstacle")
_FORM_OF_ANSWER = re.compile(r"( List at most \d+\.)?\nAnswer in JSON: .*")


class SavedJudge(Judge):
    """A judge that asks each question once, and keeps the replies in a file."""

    def __init__(self, model: str, replies: Path, *, brief: bool, **options: Any) -> None:
        super().__init__(model, **options)
        self._path, self._brief = replies, brief
        self._saved: dict[str, dict[str, Any]] = {}
        replies.parent.mkdir(parents=True, exist_ok=True)
        replies.touch()
        for line in replies.read_text(encoding="utf-8").splitlines():
            with contextlib.suppress(ValueError):  # An interrupted run may have left half a line.
                self._saved.update(json.loads(line))

    def complete(
        self,
        messages: list[Message],
        response_format: dict[str, Any] | None,
        max_tokens: int,
        timeout: float,
    ) -> Completion:
        if self._brief and response_format and "json_schema" in response_format:
            response_format = copy.deepcopy(response_format)
            schema = response_format["json_schema"]["schema"]
            _keep_deciding_fields(schema)
            question = _FORM_OF_ANSWER.sub("", messages[-1]["content"].replace(HOW_TO_ANSWER, ""))
            question = f"{question.rstrip()}\nAnswer in JSON: {outline(schema)}"
            messages = [*messages[:-1], {"role": "user", "content": question}]
        key = digest([self.model, messages, response_format, max_tokens])
        if key not in self._saved:
            completion = super().complete(messages, response_format, max_tokens, timeout)
            self._saved[key] = {**vars(completion), "usage": completion.usage.model_dump()}
            with self._path.open("a", encoding="utf-8") as file:
                file.write(f"\n{json.dumps({key: self._saved[key]})}")
        saved = self._saved[key]
        return Completion(**{**saved, "usage": Usage.model_validate(saved["usage"])})


def _keep_deciding_fields(schema: dict[str, Any]) -> None:
    """Ask for one suspect, and for no free text."""
    if suspects := schema["properties"].get("suspects"):
        suspects["maxItems"] = 1
        _keep_deciding_fields(suspects["items"])
    schema["required"] = [name for name in schema["required"] if name not in DESCRIPTIVE_FIELDS]
    schema["properties"] = {name: schema["properties"][name] for name in schema["required"]}


def _briefly(chars: int, trace: Trace, failure: Failure, context: Context) -> Diagnosis:
    """Evidence reads the whole log, and the judge a shortened one that all its prompts share."""
    assert context.judge
    ranking = evidence(trace, failure, context)
    method = BRIEF_METHODS[context.method]
    found = judged(method, _shortened(trace, chars), failure, context, context.judge, ranking)
    # Once it is set, `method` still shows a fallback on evidence, which must not be scored.
    return found.model_copy(update={"method": found.method})


def _shortened(trace: Trace, chars: int) -> Trace:
    whole = TraceText(trace)
    texts = [whole.output(step.index) for step in trace.steps]
    sizes = share([len(text) for text in texts], [1] * len(texts), chars)
    steps = [
        Step(
            **step.model_dump(include={"index", "node", "agent", "role"}),
            output=cut(text, size),
            model_calls=[ModelCall()] if step.model_calls else [],
        )
        for step, text, size in zip(trace.steps, texts, sizes, strict=True)
    ]
    return trace.model_copy(update={"steps": steps})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder of labelled logs")
    parser.add_argument("--model", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--window", type=int, default=4096)
    parser.add_argument("--logs", type=int, default=30)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, default=["evidence", *BRIEF_METHODS]
    )
    parser.add_argument("--brief", type=int, metavar="CHARACTERS", help="for a slow model")
    parser.add_argument("--replies", type=Path, default=Path(".recovery/judge_replies.jsonl"))
    args = parser.parse_args(argv)

    settings = {"api_base": args.api_base, "window": args.window, "timeout": 1800, "concurrency": 1}
    judge = SavedJudge(args.model, args.replies, brief=bool(args.brief), **settings)
    labelled = [case for case in load_cases(args.data) if case.label]
    cases = sorted(labelled, key=lambda case: (TraceText(case.trace).chars, case.id))[: args.logs]
    brief = dict.fromkeys(BRIEF_METHODS if args.brief else (), partial(_briefly, args.brief))
    context = Context(judge=judge, attributors=brief)
    _report(cases, _predict(cases, labelled, args.methods, context))


def _predict(
    cases: list[Case], labelled: list[Case], methods: list[str], context: Context
) -> dict[str, list[Prediction]]:
    predictor = Predictor(context)
    fold_of = assign_folds(case.group for case in labelled)
    fitted = {
        fold: refit([case for case in labelled if fold_of[case.group] != fold], predictor.context)
        for fold in {fold_of[case.group] for case in cases}
    }
    predictions: dict[str, list[Prediction]] = {method: [] for method in methods}
    for case in cases:
        for method in methods:
            refitted = replace(fitted[fold_of[case.group]], method=method)
            found = predictor.predict(case.trace, refitted)
            if predictor.outage:
                sys.exit(str(predictor.gave_up(f"on {case.id}")))
            predictions[method].append(found)
            print(case.id, method, found.steps[:1], f"{found.ms / 1000:.0f} s", file=sys.stderr)
    return predictions


def _report(cases: list[Case], predictions: dict[str, list[Prediction]]) -> None:
    print(f"| method, on {len(cases)} logs | exact step | agent | no answer | requests | tokens |")
    print("|---" * 6 + "|")
    for method, found in predictions.items():
        spent = Usage.total(each.usage for each in found)
        missing = sum(each.missing is not None for each in found)
        rates = _rates(score(cases, [[each] for each in found]))
        print(f"| `{method}` | {rates} | {missing} | {spent.model_calls} | {spent.tokens:,} |")
    for rule, scores in trivial_scores(cases).items():
        print(f"| {rule} | {_rates(scores)} | | | |")


def _rates(scores: Scores) -> str:
    step = scores.exact_step
    interval = f"{100 * step.low:.0f}\N{EN DASH}{100 * step.high:.0f}"
    return f"{100 * step.share:.1f} ({interval}) | {100 * scores.agent.share:.1f}"


if __name__ == "__main__":
    main()
