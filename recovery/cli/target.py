"""Loads what the command line names as `FILE.py:NAME` or `module:NAME`."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from recovery.errors import RecoveryError, UsageError
from recovery.values.signature import signature_of

if TYPE_CHECKING:
    from recovery.supervisor import Supervisor


def load_supervisor(target: str, **options: Any) -> Supervisor:
    """Supervise a graph, a `Supervisor`, a supervised function, or a factory of one of them.

    `options` are the supervisor's keywords; those that are None are left as they were.
    """
    found = load_object(target)

    from recovery.supervisor import Supervisor
    from recovery.supervisor.decorator import supervisor_of

    given = {name: value for name, value in options.items() if value is not None}
    if own := supervisor_of(found):
        return own.with_options(**given)

    from recovery.engines.langgraph.workflow import is_builder, is_graph

    if callable(found) and not isinstance(found, type) and not is_graph(found):
        if _needs_arguments(found):
            # A factory of the run's config, which only the supervisor can call.
            if list(signature_of(found).parameters) == ["config"]:
                return Supervisor(found, **given)
            raise UsageError(
                f"{target} is a function that needs arguments. Put @supervised on it, or name a "
                "graph, or a function that makes one from no arguments or from `config`."
            )
        found = _call(found, f"Calling {target}")
    if is_builder(found):
        found = _call(found.compile, f"Compiling {target}")
    if own := supervisor_of(found):
        return own.with_options(**given)
    if not is_graph(getattr(found, "bound", found)):
        raise UsageError(
            f"{target} gives a {type(found).__name__}, which is not a graph. Name a compiled "
            "graph, a StateGraph, a Supervisor, a function that returns one, or a @supervised one."
        )
    return Supervisor(found, **given)


def load_function(target: str) -> Callable[..., Any]:
    found = load_object(target)
    from recovery.rubric import Rubric

    if not callable(found) and not isinstance(found, Rubric):
        raise UsageError(f"{target} is a {type(found).__name__}. Name a function.")
    function: Callable[..., Any] = found
    return function


def load_object(target: str) -> Any:
    source, _, name = target.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(
            f"{target!r} does not name an object. Write FILE.py:NAME or module:NAME, "
            "such as workflow.py:graph."
        )
    found: Any = _import_file(Path(source)) if _is_file(source) else _import_module(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{source} has no {name!r}. {_offer(found)}")
        found = getattr(found, part)
    return found


def absolute(target: str) -> str:
    """The same target, from any working folder."""
    source, _, name = target.rpartition(":")
    return f"{Path(source).expanduser().resolve()}:{name}" if _is_file(source) else target


def _is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source or os.sep in source


def _import_file(given: Path) -> ModuleType:
    path = given.expanduser().resolve()
    if path.suffix != ".py" or not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise UsageError(f"There is no Python file at {given}. Check the path.")
    # The name that an import would give it: relative imports work, a verifier's file shares the
    # module, and a resumed run finds the classes that its checkpoints name.
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    for folder in (Path.cwd(), root):
        _search(folder)
    if path.parent != root and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = ".".join(parts)
    importlib.invalidate_caches()
    if _origin(name) == path:
        return _import_module(name)
    return _import_renamed(path)


def _origin(name: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(name)
    except Exception:
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None


def _import_renamed(path: Path) -> ModuleType:
    """Import a file whose own name is taken, such as `types.py`, or is no module's name."""
    from recovery.values.plain import digest

    name = f"_workflow_{digest(str(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        loader = spec.loader
        assert loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            _call(lambda: loader.exec_module(module), f"Importing {path.name}")
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    _search(Path.cwd())
    module: ModuleType = _call(lambda: importlib.import_module(name), f"Importing {name}")
    return module


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _call(function: Callable[[], Any], doing: str) -> Any:
    """Run the user's code, and report its exception in one line."""
    try:
        result = function()
        if inspect.iscoroutine(result):
            import asyncio

            return asyncio.run(result)
    except RecoveryError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename != __file__
            and not any(part in frame.filename for part in ("importlib", "site-packages"))
        ]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise UsageError(f"{doing} raised {type(error).__name__}{where}: {error}") from error
    return result


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        signature_of(function).bind()
    except (TypeError, ValueError):
        return True
    return False


def _offer(holder: object) -> str:
    names = [
        name
        for name, value in getattr(holder, "__dict__", {}).items()
        if not name.startswith("_")
        and not isinstance(value, type | ModuleType)
        and (
            hasattr(value, "invoke")
            or hasattr(value, "add_node")
            or (callable(value) and value.__module__ == getattr(holder, "__name__", None))
        )
    ]
    return f"It defines: {', '.join(names[-12:])}." if names else "Check the name."
