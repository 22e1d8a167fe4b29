"""One arm's copy of everything outside the graph: the model, the tools and the bill."""

from __future__ import annotations

import random
import threading
from collections import Counter
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.simulated import agents
from benchmarks.simulated.agents import END_OF_PROMPT, Agent, Reply, figure, number
from benchmarks.simulated.cases import Case, Job
from recovery import effect

_CHARS_PER_TOKEN = 4
_INSTRUCTIONS = (
    "Work only from the material below. Keep every requirement that concerns you, work out your "
    "own result with care, and state both so that the next colleague can go on from them. "
) * 3


class OutOfTokens(BaseException):
    """Ends a baseline's attempt, as the supervisor's budget ends one of ours."""


class World:
    """What one run of a case acts on, with counts of its calls and effects."""

    def __init__(self, case: Case, *, task: int = 0, healthy: bool = False) -> None:
        self.case, self.task_number = case, task
        salts = {name: number(case.seed, task, name) for name in case.requirements}
        wanted = {name: agents.requirement_value(name, salt) for name, salt in salts.items()}
        self.task = f"Prepare the costing. {agents.write('prose', wanted)}"
        self.agents = {job.name: Agent(case, job, task=task, healthy=healthy) for job in case.jobs}
        self.truth = self._right_replies()
        self.calls = self.tokens = 0
        self.token_limit = float("inf")
        self.wrong_replies: set[tuple[str, str | None]] = set()
        self.standing: Counter[str] = Counter()
        """Effects that happened and were not undone, by job."""
        self.reached: list[str] = []
        self.finished: set[str] = set()
        # How an arm runs it:
        self.model: BaseChatModel | None = None
        """Set for a supervised arm, which must see real LangChain calls."""
        self.note = ""
        self.deaf = False
        """Guidance is taken out of each prompt, and is not paid for."""
        self.kept: set[str] = set()
        """Jobs that stand before the checkpoint which a baseline resumes from."""
        self._last: dict[tuple[str, bool], Reply] = {}
        self._samples: Counter[tuple[str, object]] = Counter()
        self._lock = threading.Lock()
        self._declare_tools()

    def ask(self, job: Job, material: str, exchange: tuple[str, str] | None = None) -> Reply:
        """One model call. `exchange` is the job's look-up and its answer, if it has made one."""
        if job.name in self.kept:
            return self._last[job.name, exchange is not None]
        system, user = f"You are {job.name}. {_INSTRUCTIONS}", f"{material}\n{END_OF_PROMPT}"
        if self.model is None:
            return self.sample(system, user + self.note, exchange and exchange[1])[0]
        messages: list[BaseMessage] = [SystemMessage(system), HumanMessage(user)]
        if exchange:
            messages += [
                _message(Reply(lookup=exchange[0])),
                ToolMessage(exchange[1], tool_call_id="1"),
            ]
        offer: dict[str, Any] = {"tools": [_LOOK_UP]} if job.role == "researcher" else {}
        answer = self.model.invoke(messages, **offer)
        asked = answer.tool_calls[0]["args"]["reference"] if answer.tool_calls else None
        return Reply(answer.text, asked)

    def sample(self, system: str, user: str, record: str | None) -> tuple[Reply, int, int]:
        """The reply, and the tokens read and written. A note may follow either message."""
        head, _, note = system.partition(_INSTRUCTIONS)
        name, prompt = head.removeprefix("You are ").removesuffix(". "), user + note
        if self.deaf:
            prompt = prompt.partition(END_OF_PROMPT)[0] + END_OF_PROMPT
        with self._lock:
            if self.tokens >= self.token_limit:
                raise OutOfTokens
            key = (name, record is not None)
            reply = self._last[key] = self.agents[name].reply(prompt, record, self._samples[key])
            self._samples[key] += 1
            read = len(head + _INSTRUCTIONS + prompt + (record or "")) // _CHARS_PER_TOKEN
            written = len(reply.text + (reply.lookup or "")) // _CHARS_PER_TOKEN + 1
            self.calls += 1
            self.tokens += read + written
            self.reached.append(name)
            if reply.wrong:
                self.wrong_replies.add((reply.text, reply.lookup))
        return reply, read, written

    def act(self, job: Job, reply: str) -> None:
        self.finished.add(job.name)
        if job.name in self.kept:
            return
        if job.effect == "charge":
            self.charge(job.name)
        elif job.effect == "reserve":
            self.reserve(job.name, agents.read(reply, job.result))

    def _declare_tools(self) -> None:
        @effect("none")
        def look_up(desk: str, reference: str) -> str:
            if desk not in self.kept and self._is_down(desk):
                raise ConnectionError("the records service closed the connection")
            if not reference.startswith("REF-") and self.case.shows == "exception":
                raise LookupError(f"no record {reference}")
            return _record(reference)

        @effect("irreversible")
        def charge(desk: str) -> str:
            self.standing[desk] += 1
            return "charged"

        def release(arguments: dict[str, Any], result: Any) -> None:
            self.standing[arguments["desk"]] -= 1

        @effect("reversible", undo=release)
        def reserve(desk: str, amount: str | None) -> str:
            self.standing[desk] += 1
            return "reserved"

        self.look_up, self.charge, self.reserve = look_up, charge, reserve

    def _is_down(self, desk: str) -> bool:
        fault = self.agents[desk].fault
        if fault is None or fault.mistake != "outage":
            return False
        tries = self._samples[desk, "tool"]
        self._samples[desk, "tool"] += 1
        luck = random.Random(number(self.case.seed, self.task_number, desk, tries)).random()
        return fault.persistence == "permanent" or not tries or luck < agents.TRANSIENT_AGAIN

    def _right_replies(self) -> dict[str, str]:
        said = {"task": self.task}
        for job in self.case.jobs:
            agent = Agent(self.case, job, task=self.task_number, healthy=True)
            shown = "\n".join(f"[{name}] {said[name]}" for name in job.sources or ("task",))
            reply = agent.reply(shown, None, 0)
            said[job.name] = (
                agent.reply(shown, _record(reply.lookup), 0) if reply.lookup else reply
            ).text
        return said


class SimulatedChat(BaseChatModel):
    """A chat model that puts each prompt to the simulated agent it is meant for."""

    world: Any

    @property
    def _llm_type(self) -> str:
        return "simulated"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        record = messages[-1].text if isinstance(messages[-1], ToolMessage) else None
        reply, read, written = self.world.sample(messages[0].text, messages[1].text, record)
        message = _message(reply)
        message.usage_metadata = {
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        }
        return ChatResult(generations=[ChatGeneration(message=message)])


_LOOK_UP = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}


def _record(reference: str) -> str:
    return f"amount: {figure(reference)}"


def _message(reply: Reply) -> AIMessage:
    call = {"name": "look_up", "args": {"reference": reply.lookup}, "id": "1"}
    return AIMessage(reply.text, tool_calls=[call] if reply.lookup else [])
