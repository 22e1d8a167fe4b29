"""Reads a policy file into plain data, and remembers the line of everything in it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from recovery.policy.spelling import canonical
from recovery.values.trace import Value

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
"""Counted with aliases expanded."""

Location = Sequence[str | int]

_CORE = "tag:yaml.org,2002:"
_TYPED = {_CORE + name for name in ("null", "bool", "int", "float")}
_TEXT = {_CORE + name for name in ("str", "timestamp", "merge", "value")}
_TAGS = {*_TYPED, *_TEXT, _CORE + "map", _CORE + "seq"}
_TOO_MANY = f"holds more than {MAX_VALUES:,} values, aliases expanded. Use fewer."
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep. Flatten it; no alias may contain itself."


class Problem(Value):
    """One thing wrong with a policy. The message ends with the remedy."""

    file: str
    line: int | None = None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class Unreadable(Exception):
    """A problem that keeps the rest of the file from being read."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Document:
    """One policy's data, with its YAML nodes for line numbers and the problems found so far."""

    name: str
    data: Any = None
    path: Path | None = None
    """None for a policy that was given in Python."""
    root: Node | None = None
    problems: list[Problem] = field(default_factory=list)
    _pairs: dict[Node, dict[str, tuple[Node, Node]]] = field(default_factory=dict, init=False)

    def line(self, location: Location) -> int | None:
        """The line of the value at `location`, or of the nearest thing around it."""
        node = self.root
        if node is None:
            return None
        mark = node.start_mark
        for part in location:
            if isinstance(part, int):
                # A single value may stand for a list of one.
                if isinstance(node, SequenceNode) and part < len(node.value):
                    node = node.value[part]
                    mark = node.start_mark
            elif isinstance(node, MappingNode):
                pairs = self._pairs_of(node)
                if not (pair := pairs.get(part) or pairs.get(canonical(part))):
                    break
                mark, node = pair[0].start_mark, pair[1]
        return int(mark.line) + 1

    def _pairs_of(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        """The first key and value for each key as it is written, or else as it is meant."""
        if node not in self._pairs:
            written = {str(key.value): (key, value) for key, value in reversed(node.value)}
            self._pairs[node] = {canonical(key): pair for key, pair in written.items()} | written
        return self._pairs[node]

    def problem(self, location: Location, message: str) -> Problem:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
        message = f"{where.removeprefix('.')[:200]}: {message}" if where else message
        return Problem(file=self.name, line=self.line(location), message=message)


def read_document(path: Path, name: str) -> Document:
    """Never raises for a bad file: `problems` says what is wrong, and `data` may be None."""
    document = Document(name, path=path)
    try:
        yaml = YAML(typ="safe", pure=True)
        yaml.Composer = _BoundedComposer
        document.root = _compose(yaml, _read_bytes(path))
        document.data = _Builder(yaml, document).build(document.root, 0)
        if document.data is None and not document.problems:
            raise Unreadable("the file is empty. A policy needs at least `version: 1`.", 1)
    except Unreadable as error:
        document.problems.append(Problem(file=name, line=error.line, message=str(error)))
    return document


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        raise Unreadable(f"cannot be read ({why}). Give the path of a YAML file.") from None
    if len(content) > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES // 1024} KB. Use globs to shorten it.")
    return content


def _compose(yaml: YAML, content: bytes) -> Node | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            root: Node | None = yaml.compose(content)
    except MarkedYAMLError as error:
        raise _syntax_error(error, content) from None
    except (YAMLError, AssertionError, ValueError) as error:
        line = content[: getattr(error, "position", 0)].count(b"\n") + 1
        why = getattr(error, "reason", None) or error
        raise Unreadable(f"not YAML text ({why}). Save the file as UTF-8.", line) from None
    return root


def _syntax_error(error: MarkedYAMLError, content: bytes) -> Unreadable:
    said = ", ".join(filter(None, (error.context, error.problem)))[:300]
    mark = error.problem_mark or error.context_mark
    if error.context_mark and re.search("flow|quoted|simple key", error.context or ""):
        mark = error.context_mark  # Where the bracket or quote was opened.
    if "'\\t'" in said:
        remedy = "Indent with spaces, not tabs."
    elif "'`'" in said:
        remedy = "Remove the Markdown fence, or quote the text."
    elif "alias" in said:
        remedy = 'Put a glob that begins with * in quotes: "*_search".'
    elif "single document" in said:
        remedy = "Remove the second `---`."
    elif "\u00a0".encode() in content:
        remedy = "The file holds no-break spaces. Replace them with plain ones."
    else:
        remedy = "Check indentation and brackets, and quote text that holds `: ` or `{`."
    return Unreadable(f"not valid YAML ({said}). {remedy}", mark.line + 1 if mark else None)


class _BoundedComposer(Composer):
    """Stops parsing at the limits, since YAML is too slow to parse first and measure afterwards."""

    _values = 0
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or self._depth > MAX_DEPTH:
            line = self.parser.peek_event().start_mark.line + 1
            raise Unreadable(_TOO_DEEP if self._depth > MAX_DEPTH else _TOO_MANY, line)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _Builder:
    """Turns YAML's nodes into data. It constructs nothing but scalars, lists and dicts."""

    def __init__(self, yaml: YAML, document: Document) -> None:
        self._yaml = yaml
        self._document = document
        self._values = 0

    def build(self, node: Node | None, depth: int) -> Any:
        if node is None:
            return None
        line = node.start_mark.line + 1
        self._values += 1
        if self._values > MAX_VALUES:
            raise Unreadable(_TOO_MANY, line)
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, line)
        if node.tag not in _TAGS:
            tag = str(node.tag).replace(_CORE, "!!")[:80]
            self._refuse(node, f"the tag {tag} is refused: a policy never runs code. Remove it.")
            return None
        if isinstance(node, MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        if node.tag not in _TYPED:
            return node.value
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError, YAMLError):
            return node.value

    def _mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, child in node.value:
            self.build(key, depth)
            value = self.build(child, depth)
            if not isinstance(key, ScalarNode):
                self._refuse(key, "a key must be a name. Put text that holds braces in quotes.")
            elif key.tag == _CORE + "merge":
                for part in value if isinstance(value, list) else [value]:
                    if isinstance(part, dict):
                        merged = part | merged
                    else:
                        self._refuse(key, "`<<` merges mappings only. Point it at one.")
            elif key.value in lines:
                first = lines[key.value]
                self._refuse(key, f"duplicate key {key.value!r}, first on line {first}. Keep one.")
            elif depth == 1 and canonical(key.value) == "extends" and child.value == "":
                # Read as null, a blank would silently drop every rule of the default pack.
                self._refuse(key, "`extends` is blank. Name a pack or a file, or write null.")
            else:
                own[key.value], lines[key.value] = value, key.start_mark.line + 1
        return merged | own

    def _refuse(self, node: Node, message: str) -> None:
        problem = Problem(file=self._document.name, line=node.start_mark.line + 1, message=message)
        self._document.problems.append(problem)
