"""Fills the template. All that it is given has been masked, and all that it prints is escaped."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from recovery.masking import mask_data
from recovery.masking.excerpts import Excerpts
from recovery.report.details import details
from recovery.report.lanes import branches, lanes
from recovery.report.pool import pack, visible
from recovery.report.story import cause_path, chapter, overview
from recovery.report.tokens import tokens
from recovery.values import Attempt, Diagnosis, Failure, Run, Status, Trace, Usage

_ASSETS = files("recovery.report.assets")


def render(run: Run) -> str:
    """The page for a run, finished or not."""
    return _page(run, is_log=False)


def render_log(trace: Trace, failure: Failure, diagnosis: Diagnosis, *, name: str = "log") -> str:
    """The page for an imported log and its diagnosis."""
    calls = (call.usage for step in trace.steps for call in step.model_calls)
    usage = Usage.total([*calls, diagnosis.usage])
    attempt = Attempt(trace=trace, failure=failure, diagnosis=diagnosis, usage=usage)
    run = Run(id=name, name=name, status=Status.FAILED, attempts=[attempt], usage=usage)
    run.warnings = diagnosis.warnings
    return _page(run, is_log=True)


def _page(run: Run, *, is_log: bool) -> str:
    excerpts = Excerpts(characters=15_000, items=50)
    paths = [cause_path(run, attempt) for attempt in run.attempts]
    variables = {
        "is_log": is_log,
        "run": overview(run, excerpts),
        "tokens": tokens(run),
        "chapters": [
            chapter(run, attempt, path, excerpts)
            for attempt, path in zip(run.attempts, paths, strict=True)
            if attempt.failure
        ],
        "branches": branches(run),
        "attempts": [
            lanes(run, attempt, path) for attempt, path in zip(run.attempts, paths, strict=True)
        ],
    }
    style, script = _asset("report.css"), _asset("report.js")
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_finalize,
        loader=jinja2.FunctionLoader(_asset),
    )
    environment.filters["number"] = "{:,}".format
    return environment.get_template("report.html").render(
        **mask_data(variables),
        data=Markup(pack(mask_data(details(run, excerpts)))),
        style=Markup(style),
        script=Markup(script),
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _finalize(value: Any) -> Any:
    return visible(value) if type(value) is str else value


def _asset(name: str) -> str:
    return _ASSETS.joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
