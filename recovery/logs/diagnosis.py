"""Diagnoses a log: finds how it failed, and hands it to an attribution method."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from recovery.attribution import Attributor, Context, Judge, attribute
from recovery.attribution.dispatch import check_method
from recovery.detect import detect_in_log, failure_from_error
from recovery.errors import UsageError
from recovery.logs.importer import LoggedTrace
from recovery.logs.reader import read_log
from recovery.values import Diagnosis, Failure, Trace

if TYPE_CHECKING:
    from recovery.policy import Policy


def diagnose(
    log: str | os.PathLike[str] | Trace,
    *,
    failure: str | Failure | None = None,
    method: str | None = None,
    model: str | Judge | None = None,
    coverage: float | None = None,
    policy: str | os.PathLike[str] | Mapping[str, Any] | Policy | None = None,
    attributors: Mapping[str, Attributor] | None = None,
) -> Diagnosis:
    """Rank the steps of a log file, or of a trace, that may have caused its failure.

    `failure` says what went wrong, if you know. `model` defaults to `RECOVERY_MODEL`; without
    one, evidence alone decides. A `policy` supplies its method, coverage, planner and budget.
    """
    context = context_for(method, model, coverage, policy, attributors)
    trace = log if isinstance(log, Trace) else read_log(log)
    if not isinstance(failure, Failure):
        failure = Failure(kind="log", message=failure) if failure else failure_of(trace)
    diagnosis = attribute(trace, failure, context)
    if isinstance(trace, LoggedTrace):
        return diagnosis.model_copy(update={"warnings": [*trace.warnings, *diagnosis.warnings]})
    return diagnosis


def failure_of(trace: Trace) -> Failure:
    """What the log shows of its failure. Often that is nothing: the answer was just wrong."""
    if isinstance(trace, LoggedTrace) and trace.failure:
        return trace.failure
    if failure := detect_in_log(trace):
        return failure
    for verdict in trace.checks:
        if verdict.passed:
            continue
        for step in reversed(trace.steps):
            if step.error and step.error.message and step.error.message in verdict.message:
                return failure_from_error(step.error, step)
        return Failure(kind="log", message=verdict.message)
    return Failure(kind="log", message="")


def context_for(
    method: str | None = None,
    model: str | Judge | None = None,
    coverage: float | None = None,
    policy: str | os.PathLike[str] | Mapping[str, Any] | Policy | None = None,
    attributors: Mapping[str, Attributor] | None = None,
) -> Context:
    context = Context(judge=judge_for(model), attributors=attributors or {})
    if policy is not None:
        from recovery.policy import load_policy

        unchecked: Any = None  # Nothing is repaired here, so the user's own actions may be absent.
        loaded = load_policy(policy, actions=unchecked)
        context = replace(
            context,
            method=loaded.attribution.method,
            coverage=loaded.attribution.coverage,
            planner=loaded.planner,
            tokens=loaded.budget.tokens,
            cost_usd=loaded.budget.cost_usd,
            seconds=loaded.budget.seconds,
        )
    if coverage is not None and not 0 < coverage < 1:
        raise UsageError(f"coverage is {coverage}. Give a share between 0 and 1, like 0.8.")
    context = replace(
        context, method=method or context.method, coverage=coverage or context.coverage
    )
    check_method(context.method, context.judge, context.attributors)
    return context


def judge_for(
    model: str | Judge | None, api_base: str | None = None, window: int | None = None
) -> Judge | None:
    if isinstance(model, Judge):
        return model
    if model := model or os.environ.get("RECOVERY_MODEL"):
        return Judge(model, api_base=api_base, window=window)
    if api_base is not None or window is not None:
        raise UsageError("--api-base and --window describe a model. Name one with --model.")
    return None
