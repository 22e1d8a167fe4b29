from types import SimpleNamespace

import pytest

from recovery import Supervisor
from recovery.values import Verdict


@pytest.fixture
def diagnose(tmp_path):
    """Runs a graph once. `says` is a verifier's message; an empty one is a bare `False`."""

    def run(graph, inputs, says=None, config=None, **policy):
        verify = None if says is None else lambda state: Verdict(False, says)
        policy = {"version": 1, "budget": {"repairs": 0}, **policy}
        supervisor = Supervisor(graph, verify=verify, policy=policy, db=tmp_path / "runs.db")
        try:
            attempt = supervisor.run(inputs, config).attempts[0]
        finally:
            supervisor.close()
        suspects = attempt.diagnosis.suspects if attempt.diagnosis else []
        steps = [attempt.trace.steps[suspect.step] for suspect in suspects]
        return SimpleNamespace(
            failure=attempt.failure,
            trace=attempt.trace,
            suspects=suspects,
            top=suspects[0] if suspects else None,
            step=steps[0] if steps else None,
            order=["/".join(step.path) for step in steps],
        )

    return run
