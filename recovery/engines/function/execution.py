"""One call of the function, from its top to its end."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recovery.detect import describe_error, failure_from_error
from recovery.engines.function.caller_state import enclosing_states
from recovery.engines.function.callers import UserCode
from recovery.engines.function.scope import FunctionScope
from recovery.engines.function.step import Shared
from recovery.engines.function.steps import Steps
from recovery.engines.protocol import Execution
from recovery.intercept.agents import current_agent
from recovery.intercept.context import Setting
from recovery.intercept.scope import Stop, current_scope
from recovery.runtime.bridge import Bridge
from recovery.runtime.pools import in_own_thread
from recovery.runtime.timeout import StepTimeout, arun_with_timeout, run_with_timeout
from recovery.values import Failure, Step

_SIBLING_GRACE_SECONDS = 30.0
"""How long the calls that were under way beside a failed one get to finish."""
_POLL_SECONDS = 0.02


class FunctionExecution(Execution):
    """Runs the function in the caller's own thread or task, where it has that form."""

    def __init__(
        self, shared: Shared, call: Callable[[], Any], name: str, code: UserCode, *, is_async: bool
    ) -> None:
        self.recorder = shared.recorder
        self._shared, self._call, self._name, self._is_async = shared, call, name, is_async
        self._session = session = shared.recorder.session
        self._limit = None if session.observing else session.policy.detect.step_timeout
        self._steps = Steps(shared, name, code)
        self._scope = FunctionScope(shared, self._steps, name)
        self._blamed: Step | None = None

    # Running

    def chunks(self) -> Iterator[Any]:
        if self._is_async:
            Bridge().call(self._arun)
        else:
            self._run()
        yield from ()

    async def achunks(self) -> AsyncGenerator[Any, None]:
        if self._is_async:
            await self._arun()
        else:
            await asyncio.wrap_future(in_own_thread(self._run))
        for chunk in self.release_chunks():
            yield chunk

    def _run(self) -> None:
        with self._supervising():
            self.result = (
                run_with_timeout(self._seconds_left, self._call) if self._limit else self._call()
            )

    async def _arun(self) -> None:
        with self._supervising():
            running = self._steps.coroutine = self._call()
            self.result = await (
                arun_with_timeout(self._seconds_left, running) if self._limit else running
            )
        # `gather` raises at the first error, and leaves the other tasks running.
        if not (self._scope.has_result or self._session.observing):
            with suppress(TimeoutError):
                async with asyncio.timeout(_SIBLING_GRACE_SECONDS):
                    while self._scope.is_busy and not isinstance(self.error, StepTimeout):
                        await asyncio.sleep(_POLL_SECONDS)

    @contextmanager
    def _supervising(self) -> Iterator[None]:
        """Keep what the function raised. Cancellation is no failure, and passes."""
        scope, state = self._scope, self._shared.state
        states = (*enclosing_states.get(), state) if state else enclosing_states.get()
        try:
            with (
                Setting(current_scope, scope),
                Setting(current_agent, None),
                Setting(enclosing_states, states),
            ):
                yield
            scope.has_result = self.recorder.cause is None
        except Exception as error:
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if "GraphBubbleUp" in kinds:
                self.signal, self.paused = error, "GraphInterrupt" in kinds
            else:
                self.error = error
        except (Stop, BaseExceptionGroup):
            if self.recorder.cause is None:
                raise
        finally:
            scope.returned = True
            self._steps.close()

    def _seconds_left(self) -> float:
        assert self._limit is not None
        left = self._scope.idle_since + self._limit - self._session.hooks.clock()
        if left <= 0:
            running = self._shared.open[-1].step.node if self._shared.open else self._name
            raise StepTimeout(f"{running} did not finish within step_timeout ({self._limit:g} s)")
        return left

    # Its end

    def finish(self) -> None:
        recorder, shared, error = self.recorder, self._shared, self.error
        with self._session.lock:
            if recorder.cause is not None:
                self._end_steps(Stop())
            elif error is None:
                self._end_steps(None)
                shared.record.give_up("returned early")
            else:
                self._blame(error)
                self._end_steps(error)
        with suppress(Stop):
            recorder.store()
        shared.announce()
        if inspect.isgenerator(self.result) or inspect.isasyncgen(self.result):
            self._warn_of_lazy_result("a generator")
        elif inspect.iscoroutine(self.result):
            self._warn_of_lazy_result("a coroutine")

    def _warn_of_lazy_result(self, what: str) -> None:
        self._session.warn(
            f"{self._name} returned {what}, whose calls come later and are not supervised. "
            "Finish that work inside the function."
        )

    def _blame(self, error: Exception) -> None:
        """An error that no call raised comes of the last step: of its reply, or of a bare tool."""
        step = self.recorder.origin(error)
        scopes = [*self._shared.open[::-1], *filter(None, [self._steps.latest])]
        if step is None and not isinstance(error, StepTimeout):
            scopes = scopes[-1:]
        scope = next((each for each in scopes if step is None or each.step is step), None)
        self._blamed = step = scope.step if scope else step
        if scope is not None and scope in self._shared.open:
            scope.wake()
            scope.end(error)
        elif step is not None and step.error is None:
            step.status = "error"
            self.recorder.end_step(step, error)

    def _end_steps(self, cut_by: BaseException | None) -> None:
        for scope in self._shared.open[::-1]:
            is_unfinished = scope.tools_running or not (
                scope.step.calls or "act" in scope.step.site
            )
            scope.end(cut_by=cut_by or (Stop() if is_unfinished else None))

    def fence_off(self) -> None:
        self._scope.returned = True
        with self._session.lock:
            self._end_steps(Stop())
        self.recorder.close()

    def failure_from(self, error: Exception) -> Failure:
        failure = failure_from_error(describe_error(error), self._blamed)
        if isinstance(error, StepTimeout):
            failure.kind = "timeout"
        return failure

    @property
    def traced_output(self) -> Any:
        # A trace with no output is one that did not reach its end.
        return {} if self.result is None else self.result
