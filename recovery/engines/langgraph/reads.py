"""Which keys of the state a node can read, told from its function's bytecode.

Nodes get the very object that LangGraph gives them, so their reads cannot be watched. The answer
may name a key that a branch of the function never reached, and it never leaves one out: any use
of the state other than the few that are recognised here makes it unknown.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, Literal, NamedTuple

from langchain_core.runnables import Runnable
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.pregel._write import ChannelWrite

_REFLECTION = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "f_locals"}
_SINGLE_VALUES = {"const", "variable", "global", "empty"}
_KINDS = {
    "LOAD_CONST": "const",
    "LOAD_SMALL_INT": "const",
    "LOAD_GLOBAL": "global",
    "STORE_GLOBAL": "assignment",
    "LOAD_ATTR": "attribute",
    "LOAD_METHOD": "attribute",
    "BINARY_SUBSCR": "subscript",
    "CONTAINS_OP": "contains",
    "CALL": "call",
}


class NodeReads:
    """The keys that one task's node can read. Its routers are no part of the node."""

    def __init__(self, task: Any) -> None:
        self._runnable = task.proc
        self._state = task.input
        self._node = task.proc.steps[0] if type(task.proc) is RunnableSeq else None
        self._keys = self._look_up()
        if self._keys == () and any(type(s) is not ChannelWrite for s in task.proc.steps[1:]):
            # Blame takes a step that read nothing to owe nothing to the state, but its router may.
            self._keys = None

    def runnable(self) -> Any:
        """What to run in place of the task's own runnable."""
        if self._keys is None:
            return self._runnable
        runnable = _clone(self._runnable)
        runnable.steps = [self._watched(self._node), *runnable.steps[1:]]
        return runnable

    def keys(self) -> tuple[str, ...] | None:
        """None if unknown, as when a variable that names a key changed while the node ran."""
        return self._keys if not self._keys or self._keys == self._look_up() else None

    def _look_up(self) -> tuple[str, ...] | None:
        node = self._node
        if type(node) is not RunnableCallable or node.explode_args:
            return None
        # LangGraph gives a sync function an async twin, which runs it in a thread.
        is_twin = isinstance(node.afunc, partial) and node.func in node.afunc.args
        keys: list[str] = []
        for function in filter(None, (node.func, None if is_twin else node.afunc)):
            if (found := _keys_of(function, self._state)) is None:
                return None
            keys += found
        return tuple(dict.fromkeys(keys))

    def _watched(self, node: Any) -> Any:
        """A node may return a runnable, which LangGraph then calls with the whole state."""

        def note(result: Any) -> Any:
            if type(result) is not dict and isinstance(result, Runnable):
                self._keys = None
            return result

        async def afunc(*args: Any, **kwargs: Any) -> Any:
            return note(await node.afunc(*args, **kwargs))

        watched = _clone(node)
        watched.func = node.func and (lambda *args, **kwargs: note(node.func(*args, **kwargs)))
        watched.afunc = node.afunc and afunc
        return watched


def _clone(runnable: Any) -> Any:
    """As `copy.copy`, which is several times slower."""
    clone = object.__new__(type(runnable))
    clone.__dict__.update(runnable.__dict__)
    return clone


class _Op(NamedTuple):
    """An instruction, under a name that is the same in every version of Python."""

    kind: str
    argument: Any = None
    is_jump_target: bool = False


class _Use(NamedTuple):
    """One read of the state: by key or by attribute, and the instruction that names it."""

    way: Literal["key", "attribute"]
    name: _Op


def _keys_of(function: Any, state: Any) -> list[str] | None:
    position = 0
    if type(function) is partial:
        function, position = function.func, len(function.args)
    if type(function) is MethodType:
        function, position = function.__func__, position + 1
    if type(function) is not FunctionType or position >= function.__code__.co_argcount:
        return None
    code = function.__code__
    if (uses := _uses(code, code.co_varnames[position])) is None:
        return None
    keys = []
    for way, name in uses:
        key = _value_of(name, function)
        if way == "key":
            is_known = type(state) is dict and type(key) is str
        else:
            # A method or a property may read any field.
            is_known = key in getattr(state, "__dict__", ()) and not hasattr(
                getattr(type(state), key, None), "__get__"
            )
        if not is_known:
            return None
        keys.append(key)
    return keys


def _value_of(name: _Op, function: FunctionType) -> Any:
    if name.kind == "global":
        return function.__globals__.get(name.argument)
    if name.kind != "variable":
        return name.argument
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    try:
        return cells[name.argument].cell_contents
    except (KeyError, ValueError):
        return None


@lru_cache(maxsize=4096)
def _uses(code: CodeType, state: str) -> tuple[_Use, ...] | None:
    """Each use of the variable `state` in this code and the code within it, or None."""
    if not _REFLECTION.isdisjoint(code.co_names):
        return None
    ops = [*_ops(code), *[_Op("end")] * 4]
    uses: list[_Use] = []
    for at, op in enumerate(ops):
        if op.kind in ("variable", "assignment") and op.argument == state:
            if op.kind == "assignment" or (use := _use_at(ops, at)) is None:
                return None
            uses.append(use)
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and state in inner.co_freevars:
            if (inner_uses := _uses(inner, state)) is None:
                return None
            uses += inner_uses
    # Only a name that this code never binds can be looked up from outside it.
    bound = {*code.co_varnames, *code.co_cellvars}
    bound |= {op.argument for op in ops if op.kind == "assignment"}
    if any(name.kind in ("variable", "global") and name.argument in bound for _, name in uses):
        return None
    return tuple(uses)


def _use_at(ops: list[_Op], at: int) -> _Use | None:
    before, (first, second, third, fourth) = ops[at - 1], ops[at + 1 : at + 5]
    if first.kind in _SINGLE_VALUES and second.kind == "subscript":
        return _Use("key", first)
    if first.kind == "contains" and before.kind == "const" and not ops[at].is_jump_target:
        return None if first.is_jump_target else _Use("key", before)
    if first[:2] == ("attribute", "get") and second.kind in _SINGLE_VALUES:
        has_default = third.kind in _SINGLE_VALUES and fourth[:2] == ("call", 2)
        return _Use("key", second) if has_default or third[:2] == ("call", 1) else None
    return _Use("attribute", first) if first.kind == "attribute" else None


def _ops(code: CodeType) -> Iterator[_Op]:
    cells = {*code.co_cellvars, *code.co_freevars}
    for each in dis.get_instructions(code):
        name, argument, is_target = each.opname, each.argval, each.is_jump_target
        if name in ("MAKE_CELL", "LOAD_CLOSURE"):
            yield _Op("other")
        elif each.opcode in dis.haslocal or each.opcode in dis.hasfree:
            # Python 3.13 and later may load or store two variables in one instruction.
            variables = argument if isinstance(argument, tuple) else (argument,)
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE", "DELETE")]
            for verb, variable in zip(verbs, variables, strict=True):
                kind = "variable" if verb == "LOAD" else "assignment"
                # They also load a cell for an inner function as if it were a local variable.
                is_cell = name.startswith("LOAD_FAST") and variable in cells
                yield _Op("other" if is_cell else kind, variable, is_target)
        elif name in ("BUILD_LIST", "BUILD_MAP") and not argument:
            yield _Op("empty")
        elif name == "BINARY_OP" and each.argrepr == "[]":
            yield _Op("subscript")
        elif name != "PRECALL":
            yield _Op(_KINDS.get(name, "other"), argument, is_target)
