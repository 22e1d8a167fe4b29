"""What a model call does at its provider: hosted tools, and turns of a conversation held there.

Neither can be answered from the ledger by itself. So the model call is replayed whole, or a
person is asked before it is sent again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recovery.intercept.scope import ProviderSide
from recovery.runtime import escalations
from recovery.runtime.effect_spec import tool_spec
from recovery.runtime.effect_table import ran_to_its_end
from recovery.runtime.halt import Halt
from recovery.runtime.requests import Request
from recovery.runtime.running_step import RunningStep
from recovery.runtime.tool_guard import enclosing_calls
from recovery.store.journal import Entry
from recovery.values import ModelCall, ToolCall
from recovery.values.plain import digest

CONVERSATION = "conversation"
"""The name that the turns of a provider's conversation have in the ledger and in a policy."""
_NOT_SENT = {"ConnectError", "ConnectTimeout", "ConnectionRefusedError"}


class ProviderActs:
    """The ledger entries of one model call."""

    def __init__(self, scope: RunningStep, call: ModelCall, provider: ProviderSide) -> None:
        self._scope = scope
        self._call = call
        self._session = scope.recorder.session
        self._ledger = scope.recorder.services.ledger
        self._table = scope.recorder.services.effects.table
        self._request = digest([call.identity, call.prompt, call.guidance])
        self._servers = [f"mcp:{label}" for label in provider.servers]
        self._conversation = provider.conversation
        self._places = [*self._servers, *filter(None, [provider.conversation])]
        self._intents: list[Entry] = []

    def _earlier(self) -> list[Entry]:
        """The standing acts on the same servers, or in the same conversation."""
        return [
            entry
            for entry in self._ledger.standing()
            if entry.effect != "idempotent"
            and not entry.detail.get("repeated")
            and not set(self._places).isdisjoint(entry.detail.get("at", ()))
        ]

    def replay(self) -> bool:
        """Claim what the recorded call did. False if its conversation has changed since."""
        with self._session.lock:
            earlier = self._earlier()
            rewound = [entry for entry in earlier if not self._ledger.is_claimed(entry)]
            own = [entry for entry in rewound if entry.detail["request"] == self._request]
            own = [entry for entry in own if entry.detail["call"] == own[0].detail["call"]]
            if self._conversation is not None:
                turns = [e for e in self._ledger.named("tool", CONVERSATION) if e.state != "void"]
                turns = [entry for entry in turns if self._conversation in entry.detail["at"]]
                same = [entry for entry in turns if entry.detail["request"] == self._request]
                if same and turns[-1].attempt > same[-1].attempt:
                    return False
            for entry in own:
                self._ledger.claim(entry, self._scope.step)
        return True

    def before_request(self) -> None:
        """Blocks, to store the intent. Raises `Stop` if a person must decide."""
        with self._scope.stopping_on_halt():
            with self._session.lock:
                self._refuse_a_repeat()
                names = [*self._servers, *[CONVERSATION] * bool(self._conversation)]
                for name in names:
                    held = name == CONVERSATION
                    arguments = {"id": self._conversation} if held else {}
                    at = [self._conversation] if held else [name]
                    if entry := self._add(name, arguments, at):
                        self._intents.append(entry)
            if self._session.is_sealed and self._intents:
                raise Halt.would_act(self._intents[0].tool)
            self._scope.store_intent(durable=any(each.effect is not None for each in self._intents))

    def _refuse_a_repeat(self) -> None:
        ledger, attempts = self._ledger, self._session.run.attempts
        earlier = [entry for entry in self._earlier() if not self._table.bare_graph_repeats(entry)]
        for entry in ledger.entries.values() if len(attempts) > 1 or earlier else ():
            if entry.detail.get("allowed") == self._request:
                ledger.update(entry, allowed=None)
                return
        rewound = [entry for entry in earlier if not ledger.is_claimed(entry)]
        why = "and only a new request to the model can go on from here"
        if not rewound and self._table.is_steered:
            # The provider runs its tools before we see the reply, so this is the last moment.
            may_differ = self._call.guidance or any(map(ran_to_its_end, attempts[:-1]))
            hosted = [e for e in earlier if e.tool != CONVERSATION and e.attempt < len(attempts)]
            rewound = hosted if may_differ else []
            why = "in that a request after a repair offers the tool once more"
        if not rewound:
            return
        first = rewound[0]
        ledger.update(first, wanted=self._request)
        if first.state == "unknown":
            question = escalations.unknown_outcome(first)
        else:
            question = escalations.repeated_effect(first, first.arguments, why)
            question.effects = tuple(entry.id for entry in rewound)
        del question.choices["happened"]
        raise Halt.ask(question)

    def _add(self, name: str, arguments: Any, at: Sequence[str | None]) -> Entry | None:
        scope, spec = self._scope, tool_spec(self._session, name)
        if spec.effect == "none":
            return None
        request = Request(
            "tool", name, digest(arguments), arguments, spec, scope.step, scope.check_may_go_on
        )
        entry = self._table.begin(request)
        call = [self._session.attempt.number, scope.step.index, self._call.order]
        self._ledger.update(entry, at=list(at), request=self._request, call=call)
        for outer in enclosing_calls(scope.recorder):
            outer.note_inner(entry)
        return entry

    def finish(self, hosted: Sequence[ToolCall]) -> None:
        call, error = self._call, self._call.error
        watched = [entry.tool for entry in self._intents if entry.tool != CONVERSATION]
        for made in hosted:
            made.effect = tool_spec(self._session, made.tool).effect
            made.outcome = "replayed" if call.replayed else "ran"
            made.order, made.started_at = self._scope.next_order(), call.started_at
            self._scope.add_call(made)
        with self._session.lock:
            for made in hosted if watched else ():
                if entry := self._add(made.tool, made.arguments, watched):
                    entry.result = made.result
                    self._ledger.update(entry, "unknown" if made.error else "done")
            answered = error is None and (call.recording is not None or call.finish_reason)
            for intent in self._intents:
                if answered:
                    self._ledger.update(intent, "done" if intent.tool == CONVERSATION else "void")
                elif error is not None:
                    lost = error.condition == "transient" and not any(
                        name in error.traceback for name in _NOT_SENT
                    )
                    said = f"the request raised {error.type}: {error.message[:300]}"
                    self._ledger.update(intent, None if lost else "void", error=said)
