"""Finds a reply that writes the call of a tool as text, so that nothing ran.

A chat template's own markup is a call wherever it stands. JSON and `name(...)` are also how one
talks about a tool, so they count only in a reply that is little else, or that says it is calling.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import Reply, instructions, unmended
from recovery.values import Failure, ModelCall, Trace

_READ = 20_000
_SHORT_PROSE = 200
_MARKUP = re.compile(
    r"<\|?(?:\w+:)?(?:tool_calls?|tool_use|function_calls?|python_tag)\w*\|?>|<function[= ]"
    r"|<(?:\w+:)?invoke name=|\[TOOL_(?:CALLS|REQUEST)\]|tool\u2581call|\bto=functions\."
    r"|\bfunctools\[|```tool_(?:code|call)",
    re.I,
)
_NAMED_IN_MARKUP = re.compile(r"""(?:name["']?\s*[:=>]\s*["']?|function=|functions\.)([\w.-]+)""")
_NAME_KEY = r"name|tool|tool_name|function|function_name|action|recipient_name"
_FORMS = (
    r"""(?P<key>["'](?:{keys})["'])\s*:\s*["'](?:functions\.)?(?P<tool>{tools})["']"""
    r"""(?![^{{}}]{{0,200}}["'](?:description|result|output|status)["'])""",
    r""":\s*["'](?P<tool>{tools})["']\s*,\s*["'](?:arguments|parameters|args|params|input)["']""",
    r"""\{{\s*["'](?P<tool>{tools})["']\s*:\s*\{{""",
    r"(?m)^[\s`\[*-]{{0,12}}(?:print\()?(?:\w+\.)?(?P<tool>{tools})(?:\(|:?\s{{0,4}}\{{)",
    r"""(?<![\w.])(?P<tool>{tools})\((?:\w+ ?=|["'{{])[^\n]{{0,2000}}\)[\s`.]*\Z""",
    r"(?P<key>\bAction:)\s*(?P<tool>{tools})\s*\n\s*Action Input:",
    r"(?P<key><(?P<tool>{tools}))[\s>]",
)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.S)
_DEFINES = re.compile(r"^\s*(?:def|function|import|from \S+ import) ", re.M)
_INTENDS = re.compile(
    r"\b(?:I(?:'ll| will| am going to|'m going to| need to| am now|'m now)|let(?: me|'s| us))"
    r"(?: \w+){0,3} (?:call|us|invok|run|execut)\w*",
    re.I,
)
_EXPLAINS = re.compile(
    r"\b(?:example|e\.g\.|would|you (?:can|could|may|should)|syntax|usage|signature|schema"
    r"|I (?:have )?(?:called|used|ran))\b",
    re.I,
)
_ASKS_TO_SEE = re.compile(
    r"\b(?:how (?:do|would|can|should|to)\b[^.?\n]{0,40}\b(?:call|invoke)|example (?:call|of)"
    r"|(?:show|print|write out)\b[^.?\n]{0,40}\b(?:call|json|syntax)"
    r"|(?:do not|don't|without) (?:actually )?(?:call|run|execut|invok)\w* (?:it|them|anything))",
    re.I,
)
_ADVICE = (
    "You wrote your call of {tool} as text, so it did not run. Use the tool {tool} through a real "
    "tool call, and then answer from its result."
)


def _written_call(trace: Trace, call: ModelCall, tools: Collection[str]) -> str | None:
    """The tool that a reply with no tool request calls in its text."""
    text = call.reply[:_READ]
    named = [tool for tool in tools if tool in text]
    markup = _MARKUP.search(text)
    if markup and not call.tools and not call.prompt:
        # A chat log does not say which tools were on offer.
        named = named or _NAMED_IN_MARKUP.findall(text)[:1]
    if not named:
        return None
    prose = _prose(text)
    if markup:
        is_quoted = not _MARKUP.search(_CODE.sub("", text))
        if is_quoted and not _reads_as_call(prose):
            return None
        sign: str | None = markup[0]
        tool = min(named, key=lambda name: (text.find(name, markup.start()) % _READ, -len(name)))
    elif (form := _plain_form(text, named)) and _reads_as_call(prose):
        sign, tool = form.groupdict().get("key"), form["tool"]
    else:
        return None
    told = instructions(trace, call)
    # A workflow that spells out this format reads it itself.
    is_own_format = sign is not None and sign in told and sign.strip("\"'") != "name"
    return None if is_own_format or _ASKS_TO_SEE.search(told) else tool


def _plain_form(text: str, tools: list[str]) -> re.Match[str] | None:
    if _DEFINES.search(text):
        return None
    names = "|".join(map(re.escape, sorted(tools, key=len, reverse=True)))
    found = (re.search(form.format(keys=_NAME_KEY, tools=names), text) for form in _FORMS)
    return next(filter(None, found), None)


def _prose(text: str) -> str:
    """The reply without its code, and without all from its first bracket to its last."""
    text = _CODE.sub(" ", text)
    if not (opening := re.search(r"[\[{(<]", text)):
        return text.strip()
    # A call that was cut off has no last bracket.
    closing = max(map(text.rfind, "]})>")) if text.count("{") == text.count("}") else len(text)
    return (text[: opening.start()] + text[closing + 1 :]).strip()


def _reads_as_call(prose: str) -> bool:
    if _INTENDS.search(prose):
        return True
    return len(prose) <= _SHORT_PROSE and not _EXPLAINS.search(prose)


def _ran_after(trace: Trace, reply: Reply, tool: str) -> bool:
    """Whether the workflow read the text itself, and made the call."""
    return any(
        call.tool == tool and (step is not reply.step or call.order > reply.call.order)
        for step in trace.steps[reply.step.index :]
        if step is reply.step or not step.model_calls
        if (step.parent == reply.step.parent and step.turn <= reply.step.turn + 2)
        for call in step.tool_calls
    )


def _find(trace: Trace) -> Iterator[Failure]:
    used = {call.tool for step in trace.steps for call in step.tool_calls}

    def written(call: ModelCall) -> str | None:
        if call.tool_requests or not call.reply:
            return None
        offered = [tool for tool in call.tools if tool not in call.answer_tools]
        return _written_call(trace, call, offered if call.tools or call.prompt else used)

    for reply in unmended(trace, written):
        if (tool := written(reply.call)) and not _ran_after(trace, reply, tool):
            message = f"{reply.agent} wrote its call of {tool} as text, so the tool did not run."
            yield reply.failure("call_as_text", message, _ADVICE.format(tool=tool), tool)


DETECTOR = BuiltIn(
    "call_as_text",
    "repair",
    "A reply that writes the call of one of its tools as text.",
    _find,
    leaves_work_undone=True,
)
