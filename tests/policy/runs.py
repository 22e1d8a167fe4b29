"""Builds traces by hand, and plays a run in which every repair fails."""

from recovery.policy import load_policy
from recovery.policy.search.choose import decide
from recovery.values import (
    Attempt,
    Diagnosis,
    Error,
    Failure,
    ModelCall,
    Step,
    Suspect,
    Trace,
    Usage,
)

WRONG = Failure(kind="verifier", message="the total is wrong")


def call(reply="an answer", tokens=100, **fields):
    return ModelCall(**{"model": "small", **fields}, reply=reply, usage=Usage(input_tokens=tokens))


def step(node, *calls, **fields):
    return {"node": node, "model_calls": list(calls), **fields}


def trace(*steps):
    """A name stands for a step that makes one model call."""
    built = []
    for index, fields in enumerate(steps):
        fields = step(fields, call(f"{fields} said this")) if isinstance(fields, str) else fields
        node = fields["node"]
        visit = sum(earlier.node == node for earlier in built)
        usual = {"index": index, "path": (node,), "agent": node, "lane": node, "visit": visit}
        built.append(Step(**usual | fields))
    return Trace(steps=built)


def suspect(index, confidence=0.9, category="coordination", **fields):
    fields = {"agent": f"agent{index}", "reason": f"reason {index}", **fields}
    return Suspect(step=index, category=category, confidence=confidence, **fields)


def raised(index, condition=None, tool=None, **fields):
    error = Error(**{"type": "APIError", "message": "it broke", **fields}, condition=condition)
    return Failure(kind="exception", message=error.message, step=index, error=error, tool=tool)


def attempt(steps, suspects=(), failure=WRONG, repair=None, **diagnosis):
    found = Diagnosis(suspects=list(suspects), **diagnosis)
    return Attempt(trace=steps, failure=failure, diagnosis=found, repair=repair)


def ladder(*rungs, when=None, repairs=20, **settings):
    rules = [{"when": when, "do": list(rungs)}]
    return load_policy({"rules": rules, "budget": {"repairs": repairs}, **settings})


def play(policy, steps, suspects=(), failure=WRONG, actions=None, **diagnosis):
    """Every repair up to the one that ends the run. `failure` may be a function of the attempt."""
    attempts, repairs = [], []
    while not repairs or repairs[-1].action not in ("abort", "escalate"):
        assert len(repairs) < 60, "the search never ends"
        now = failure(len(attempts)) if callable(failure) else failure
        latest = attempt(steps, suspects, now, repairs[-1] if repairs else None, **diagnosis)
        # Stored and read back, as after a crash.
        attempts.append(Attempt.model_validate_json(latest.model_dump_json()))
        repairs.append(decide(policy, attempts, actions=actions))
    return repairs


def outline(repairs):
    return [(repair.action, *repair.steps) for repair in repairs]
