"""One diagnosis's questions to the judge: fitted to window and budget, retried and checked.

A reply is asked for with a JSON schema, then as a JSON object, then as plain text, whichever the
endpoint first accepts. A transient error is retried with backoff or as `Retry-After` asks, up to 60
seconds; an authentication or quota error is not. A context error lowers the window to half the
refused request, and a prompt that was cut in silence lowers it to what was read. A model that turns
out to reason is asked again with room for that. A second unusable reply is no answer.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import tenacity

from recovery.attribution.context import Context
from recovery.attribution.judge import judge_prompt
from recovery.attribution.judge.budget import Budget, NoAnswer, OutOfBudget
from recovery.attribution.judge.render import TraceText, clean, cut
from recovery.attribution.judge.replies import InvalidReply, Reply, json_schema, outline, parse
from recovery.attribution.judge_client import CHARS_PER_TOKEN, Completion, Judge
from recovery.attribution.steps import candidates
from recovery.detect import describe_error
from recovery.values import Diagnosis, Failure, Message, Trace, Usage

Item = TypeVar("Item")
Result = TypeVar("Result")

_FORMATS = ("json_schema", "json_object", "text")
_LONGEST_WAIT = 60.0
_SMALLEST_REQUEST = 1500
_LEAST_TRACE = 150
_FINDING_TOKENS = 260
_REASONING_TOKENS = 4000
_CHAT_TEMPLATE_TOKENS = 16


@dataclass(frozen=True)
class Question(Generic[Reply]):
    """One thing to ask the judge, with the shape of the reply and a check of it."""

    text: str
    shape: type[Reply]
    show: Callable[[int], str]
    """Renders the part of the trace that is needed, in so many characters."""
    patches: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further JSON Schema for the reply's fields, by name."""
    check: Callable[[Reply], None] = lambda reply: None
    """Raises `InvalidReply` for a reply that has the shape but cannot be right."""
    requests: int = 1
    """How many requests, this one included, must still be paid for."""
    most_tokens: int | None = None


@dataclass(frozen=True)
class _Request:
    """A question as messages that fit the window and the budget."""

    messages: list[Message]
    schema: dict[str, Any]
    reply_tokens: int
    size: int
    """What it takes of the window."""
    most: Usage
    """What it can cost."""
    has_room_to_reason: bool


class JudgeSession:
    """What a method works with: the trace, what evidence made of it, and the judge."""

    def __init__(
        self, trace: Trace, failure: Failure, context: Context, judge: Judge, ranking: Diagnosis
    ) -> None:
        self.trace = trace
        self.failure = failure
        self.context = context
        self.judge = judge
        self.ranking = ranking
        self.trace_text = TraceText(trace)
        self.candidates = candidates(trace)
        self.budget = Budget(judge, context)
        self.warnings: list[str] = []
        self.shows_ranking = False
        self.most_tokens: int | None = None
        """A limit on each request, below the judge's window."""
        self._down: NoAnswer | None = None
        self._undercount = 1.0

    @property
    def window(self) -> int:
        return min(self.judge.window, self.most_tokens or self.judge.window)

    def ask(self, question: Question[Reply]) -> Reply:
        """The judge's checked reply. An invalid one is asked for again once, and then raises."""
        reminder, reply_scale = "", 1
        while True:
            completion = self._complete(question, reminder, reply_scale)
            try:
                reply = parse(question.shape, completion.text)
                question.check(reply)
            except InvalidReply as invalid:
                problem = "was cut off before it finished" if completion.cut_off else str(invalid)
                if reminder:
                    raise InvalidReply(problem) from None
                reminder = f"\nAn earlier reader {problem}. Be exact and brief."
                reply_scale = 2 if completion.cut_off else 1
            else:
                return reply

    def each(
        self, ask: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[tuple[Item, Result]]:
        """Put independent questions concurrently. Raises only if none is answered."""
        pool = ThreadPoolExecutor(self.judge.concurrency, thread_name_prefix="recovery-judge")
        answers: list[tuple[Item, Result]] = []
        problems: list[NoAnswer] = []
        try:
            for item, future in [(item, pool.submit(ask, item)) for item in items]:
                try:
                    answers.append((item, future.result()))
                except NoAnswer as problem:
                    problems.append(problem)
        except BaseException:
            self._down = NoAnswer("was interrupted")
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if problems and not answers:
            raise problems[0]
        if problems:
            self.warnings.append(f"Some questions went unanswered: the judge {problems[0]}.")
        return answers

    def _complete(self, question: Question[Any], reminder: str, reply_scale: int) -> Completion:
        """Get any reply, shrinking the prompt or loosening the format if the endpoint objects."""
        formats = list(_FORMATS[_FORMATS.index(self.judge.reply_format) :])
        while True:
            request = self._fit(question, reminder, reply_scale)
            try:
                completion = self._retrying()(self._send, request, formats[0])
            except NoAnswer:
                raise
            except Exception as raised:
                error = describe_error(raised)
                if error.condition == "context_overflow":
                    if self.judge.shrink(request.size):
                        continue
                elif formats[1:] and _may_be_about_format(raised, error.condition):
                    formats.pop(0)
                    continue
                problem = NoAnswer(f"failed ({error.type}: {cut(clean(error.message), 200)})")
                if error.condition != "refusal":
                    self._down = problem
                raise problem from raised
            self.judge.reply_format = formats[0]
            if completion.prompt_cut:
                read = completion.usage.input_tokens
                self.judge.shrink(min(2 * read, request.size))
                self.warnings.append(
                    f"The judge's server read only {read:,} tokens of a longer prompt, so prompts "
                    "are now shorter. Have it serve a longer context, or give Judge(window=...)."
                )
            elif not (completion.cut_off and self.judge.reasons) or request.has_room_to_reason:
                return completion

    def _retrying(self) -> tenacity.Retrying:
        backoff = tenacity.wait_exponential_jitter(max=_LONGEST_WAIT / 2)

        def wait(state: tenacity.RetryCallState) -> float:
            raised = state.outcome.exception() if state.outcome else None
            asked = describe_error(raised).retry_after if raised else None
            return backoff(state) if asked is None else asked

        def stop(state: tenacity.RetryCallState) -> bool:
            too_long = state.upcoming_sleep > min(_LONGEST_WAIT, self.budget.seconds)
            return too_long or state.attempt_number > self.judge.retries

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            wait=wait,
            stop=stop,
            sleep=self.judge.sleep,
            reraise=True,
        )

    def _send(self, request: _Request, reply_format: str) -> Completion:
        formats: dict[str, dict[str, Any]] = {
            "json_schema": {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": request.schema},
            },
            "json_object": {"type": "json_object"},
        }
        with self.budget.reserve(request.most):
            if self._down:
                raise NoAnswer(str(self._down))
            timeout = min(self.judge.timeout, self.budget.seconds)
            try:
                completion = self.judge.complete(
                    request.messages, formats.get(reply_format), request.reply_tokens, timeout
                )
            except Exception as raised:
                # A provider bills a request that we stopped waiting for, but not one it refused.
                read = request.most.input_tokens if "Timeout" in type(raised).__name__ else 0
                self.budget.charge(self.judge.priced(read, 0))
                raise
            self.budget.charge(completion.usage)
            if completion.usage.input_tokens > request.most.input_tokens:
                self._undercount *= completion.usage.input_tokens / request.most.input_tokens
        return completion

    def _fit(self, question: Question[Any], reminder: str, reply_scale: int) -> _Request:
        """The fullest request that the window and this question's share of the budget allow."""
        window = min(self.window, question.most_tokens or self.window)
        size = self._size(window, 3 * _FINDING_TOKENS, question.requests)
        findings = max(1, min(3, size // (4 * _FINDING_TOKENS)))
        schema = json_schema(question.shape, question.patches)
        listed = schema["properties"].get("suspects")
        if listed:
            findings = listed["maxItems"] = min(findings, listed.get("maxItems", findings))
        reply = (findings if listed else 1) * _FINDING_TOKENS
        reasons = self.judge.reasons
        reply += _REASONING_TOKENS if reasons else 0
        reply = min(reply * reply_scale, self.judge.longest_reply, max(size // 2, _FINDING_TOKENS))
        size = self._size(window, reply, question.requests)
        # Some providers bill the schema as prompt. In the window, the margin of `count` covers it.
        unseen = self.judge.count(json.dumps(schema))
        room = min(size, self.budget.affordable(reply) - unseen) - reply

        most = f" List at most {findings}." if listed else ""
        closing = f"{question.text}{most}\nAnswer in JSON: {outline(schema)}{reminder}"
        chars = int(room * CHARS_PER_TOKEN)
        while chars >= _LEAST_TRACE:
            ranking = self.ranking.suspects if self.shows_ranking else []
            overview, leads = judge_prompt.overview(
                self.trace, self.failure, self.context, ranking, chars // 3
            )
            shown = question.show(chars - len(overview) - len(leads))
            shown += f"\n\n{leads}" if leads else ""
            messages = [
                {"role": "system", "content": judge_prompt.ROLE},
                {"role": "user", "content": f"{overview}\n\nSteps:\n{shown}\n\n{closing}"},
            ]
            tokens = self._count(messages)
            if tokens <= room:
                cost = self.judge.priced(tokens + unseen, reply)
                return _Request(messages, schema, reply, tokens + reply, cost, reasons)
            ours = self._count([messages[0], {"content": closing}])
            fitting = (len(overview) + len(shown)) * (room - ours) / max(1, tokens - ours)
            chars = int(min(chars * 0.9, fitting * 0.97))
        if self.budget.affordable(reply) - unseen < window:
            raise OutOfBudget("tokens or money")
        raise NoAnswer(f"has no room for the question in a window of {window} tokens")

    def _size(self, window: int, reply: int, requests: int) -> int:
        fair = max(self.budget.affordable(reply, requests), _SMALLEST_REQUEST)
        return int(min(window, fair))

    def _count(self, messages: list[Message]) -> int:
        counted = sum(self.judge.count(message["content"]) for message in messages)
        return int((counted + _CHAT_TEMPLATE_TOKENS) * self._undercount)


def _is_transient(raised: BaseException) -> bool:
    if isinstance(raised, NoAnswer) or not isinstance(raised, Exception):
        return False
    return describe_error(raised).condition in ("transient", "rate_limit")


def _may_be_about_format(raised: Exception, condition: str | None) -> bool:
    """Servers word this refusal in many ways, and some send it as their own fault."""
    if condition not in (None, "transient", "bad_request"):
        return False
    named = any(word in str(raised).lower() for word in ("response_format", "schema", "grammar"))
    return named or getattr(raised, "status_code", None) in (400, 422)
