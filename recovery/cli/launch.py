"""How the command line starts a workflow, and what it remembers in order to resume it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from pydantic import BaseModel, Field

from recovery.cli import target as targets
from recovery.cli.output import (
    command,
    error_console,
    exit_status,
    print_json,
    print_warning,
    safe,
)
from recovery.cli.progress import print_event
from recovery.engines.function.source import FunctionSource
from recovery.errors import RecoveryError, UsageError
from recovery.masking import mask_data
from recovery.store import open_journal
from recovery.values import Event, Run
from recovery.values.signature import signature_of

if TYPE_CHECKING:
    from recovery.supervisor import Supervisor

_MAY_HOLD_SECRETS = ("api_base", "config", "context")


class Launch(BaseModel):
    """The options of `recovery run`. Part of the stored format."""

    target: str | None = None
    folder: str | None = None
    policy: str | None = None
    verify: list[str] | None = None
    model: str | None = None
    api_base: str | None = None
    name: str | None = None
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    use_async: bool | None = None
    withheld: list[str] = Field(default_factory=list)
    """Options that held a secret, and so must be given again."""

    def anchored(self) -> Launch:
        """The same options, meaning the same from any working folder."""
        policy = self.policy
        if policy and os.path.isfile(policy):  # noqa: PTH113 (never raises)
            policy = str(Path(policy).resolve())
        return self.model_copy(
            update={
                "target": self.target and targets.absolute(self.target),
                "folder": str(Path.cwd()) if self.target else None,
                "policy": policy,
                "verify": [targets.absolute(check) for check in self.verify or ()] or None,
            }
        )

    def to_store(self) -> dict[str, Any]:
        options = {name: value for name, value in self if value is not None}
        secret = [n for n in _MAY_HOLD_SECRETS if mask_data(options.get(n)) != options.get(n)]
        return {k: v for k, v in options.items() if k not in secret} | {"withheld": secret}

    def over(self, stored: dict[str, Any]) -> Launch:
        """These options, with the remembered ones where none was given."""
        given = {name: value for name, value in self if value is not None and name != "withheld"}
        merged = Launch(**stored | given)
        merged.withheld = [name for name in merged.withheld if name not in given]
        return merged


class Launcher:
    """A supervisor made from a `Launch`, which shows progress and stores the launch."""

    def __init__(self, launch: Launch, *, db: str | None, quiet: bool) -> None:
        self._launch = launch
        self._quiet = quiet
        self._run_id: str | None = None
        found = load(launch, db)
        # A supervisor that the user's file made has a store and a listener of its own.
        own_db, listeners = found._options["db"], found._settings.hooks.listeners
        self.db = None if own_db is None else os.fspath(own_db)
        self.supervisor: Supervisor = found.with_options(on_event=[self._on_event, *listeners])

    def call(self, method: str, *subject: Any, **options: Any) -> Any:
        """Call one of the supervisor's methods, or its async twin."""
        launch = self._launch
        if launch.context is not None:
            options["context"] = launch.context
        use_async = launch.use_async
        if use_async is None:
            use_async = self.supervisor._source.is_async
        function: Callable[..., Any] = getattr(self.supervisor, "a" * use_async + method)
        # A run would go on without its store, but here a bad --db is a mistake to mend first.
        open_journal(self.db).close()
        try:
            with self.supervisor:
                result = function(*subject, launch.config, **options)
                run: Run = asyncio.run(result) if use_async else result
        except KeyboardInterrupt:
            self._say_how_to_resume()
            raise typer.Exit(130) from None
        except RecoveryError:
            raise
        except Exception as error:
            # The workflow's own errors end in a Run; this one kept it from starting or going on.
            self._say_how_to_resume()
            raise UsageError(
                f"{launch.target} could not be run: {type(error).__name__}: {error}. "
                "Check the graph, --config and --context."
            ) from error
        return run

    def _on_event(self, event: Event) -> None:
        if self._run_id is None and event.type in ("run_started", "run_resumed"):
            self._run_id = event.run_id
            with closing(open_journal(self.db, create=False)) as journal:
                journal.save_launch(event.run_id, self._launch.to_store())
        if not self._quiet:
            print_event(event)

    def _say_how_to_resume(self) -> None:
        if self._run_id is not None:
            hint = f"Stopped. To go on: {command('resume', self._run_id, self.db)}"
            error_console.print(safe(hint), soft_wrap=True)


def load(launch: Launch, db: str | None) -> Supervisor:
    return targets.load_supervisor(
        launch.target or "",
        policy=launch.policy,
        verify=[targets.load_function(check) for check in launch.verify or ()] or None,
        model=_judge(launch),
        name=launch.name,
        db=db,
    )


def finish(run: Run, *, db: str | None, as_json: bool) -> NoReturn:
    if as_json:
        print_json(run)
    else:
        error_console.print()
        from recovery.cli.render import print_run

        print_run(run, db=db, has_target=True)
    raise typer.Exit(exit_status(run))


def check_input(supervisor: Supervisor, given: Any) -> None:
    """LangGraph fails obscurely on a state that is no object, and drops unknown keys silently."""
    graph = supervisor.graph
    if given == {} and isinstance(supervisor._source, FunctionSource):
        try:
            signature_of(graph).bind()
        except TypeError as error:
            raise UsageError(
                f"The function is {error}. Give --input its first argument as JSON, or an object "
                "of its arguments by name."
            ) from None
    channels = getattr(graph, "channels", {})
    if not hasattr(graph, "builder") or "__root__" in channels or given is None:
        return
    keys = ", ".join(graph.builder.schemas.get(graph.builder.input_schema, channels))
    if not isinstance(given, dict):
        raise UsageError(f"--input must be a JSON object. The graph's input has the keys {keys}.")
    if unknown := [key for key in given if key not in channels]:
        print_warning(f"--input has {', '.join(unknown)}, which the graph ignores. It has {keys}.")


def _judge(launch: Launch) -> Any:
    if launch.api_base is None:
        return launch.model
    from recovery.attribution import Judge

    if not (model := launch.model or os.environ.get("RECOVERY_MODEL")):
        raise UsageError("--api-base says where a model is served. Name that model with --model.")
    return Judge(model, api_base=launch.api_base)
