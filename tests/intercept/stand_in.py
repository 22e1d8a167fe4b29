"""A scope that follows one plan and keeps what it is told."""

from contextlib import contextmanager, nullcontext

from recovery.intercept import install
from recovery.intercept.scope import ModelPlan, Read, Stop, current_scope

RUN = object()


class StandIn:
    def __init__(self, plan, recorded):
        self.plan, self.recorded = plan, recorded
        self.returned = False
        self.run_token = self
        self.planned, self.calls, self.priced, self.warnings = [], [], [], []
        self.invocations, self.reports, self.started = [], [], []
        self.providers, self.hosted, self.acts = [], [], []
        self.stops_acts = False

    @property
    def call(self):
        assert len(self.planned) == len(self.calls) == 1
        return self.calls[0]

    def plan_model_call(self, call, provider=None):
        self.planned.append(call)
        self.providers.append(provider)
        return self.plan

    def finish_model_call(self, call, *, priced=True, hosted=()):
        self.calls.append(call)
        self.priced.append(priced)
        self.hosted += hosted

    async def afinish_model_call(self, call, *, priced=True, hosted=()):
        self.finish_model_call(call, priced=priced, hosted=hosted)

    def before_act(self, what):
        self.acts.append(what)
        if self.stops_acts:
            raise Stop

    @contextmanager
    def _calling(self, invocation):
        self.invocations.append(invocation)
        try:
            yield
        except Exception as error:
            self.started.append(invocation.started(error))
            raise

    def call_tool(self, invocation, run):
        with self._calling(invocation):
            value = run() if self.recorded is RUN else invocation.restore(self.recorded)
        self.reports.append(invocation.report(value))
        return value

    async def acall_tool(self, invocation, run):
        with self._calling(invocation):
            value = await run() if self.recorded is RUN else invocation.restore(self.recorded)
        self.reports.append(invocation.report(value))
        return value

    def reading(self, request):
        return nullcontext(Read())

    def warn(self, message):
        self.warnings.append(message)


@contextmanager
def step(recorded=RUN, **plan):
    """Run the block as a supervised step. `recorded` answers every tool call."""
    install()
    scope = StandIn(ModelPlan(**plan), recorded)
    token = current_scope.set(scope)
    try:
        yield scope
    finally:
        scope.returned = True
        current_scope.reset(token)
