"""Knows the requests and subprocesses that only read, or that are not the workflow's own act.

Most are told by the code that is on the stack. That costs nothing until something is sent, and
needs no wrapper around each subclass of `Embeddings` or each exporter.
"""

from __future__ import annotations

import re
from types import FrameType

from recovery.intercept.hosted import provider_side

# CONNECT only opens a tunnel; the request that goes through it is seen by itself.
_READING_METHODS = ("GET", "HEAD", "OPTIONS", "CONNECT")
# Model APIs whose path no other service is likely to have. `/v1/messages` also sends texts.
_MODEL_PATHS = re.compile(
    r"(/chat/completions|/v1/(completions|embeddings|moderations|rerank)|/messages/count_tokens"
    r"|:(generateContent|streamGenerateContent|embedContent|batchEmbedContents|countTokens)"
    r"|/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream))$"
)


def _modules(*names: str) -> re.Pattern[str]:
    return re.compile(rf"({'|'.join(map(re.escape, names))})(\.|$)")


# No module here may be one that calls the workflow's code, as a tracer's decorator does.
_EXEMPT_MODULES = _modules(
    # Imports, and questions about the platform.
    "importlib._bootstrap",
    "ctypes.util",
    "platform",
    "uuid",
    "distro",
    # Logs, callbacks and telemetry.
    "logging",
    "loguru._handler",
    "langchain_core.callbacks",
    "langchain_core.tracers",
    "langsmith.client",
    "langsmith.async_client",
    "langsmith.env",
    "langsmith._internal._background_thread",
    "langfuse.api",
    "langfuse._task_manager",
    "litellm.integrations",
    "opentelemetry.exporter",
    "opentelemetry.sdk",
    "agents.tracing.processors",
    "ddtrace.internal.writer",
    "posthog.request",
    "sentry_sdk.transport",
    # An MCP session's transport. Its tool calls are seen one by one.
    "mcp.client.sse",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    # Access tokens.
    "azure.identity",
    "botocore.credentials",
    "google.auth.credentials",
    "google.oauth2",
)
# Functions that only read: a package, and their names in it.
_READING_FUNCTIONS = {
    "litellm": re.compile(r"a?(embedding|rerank|moderation|text_completion|count_tokens)"),
    "ollama": re.compile(r"chat|generate|embed|embeddings"),
    "cohere": re.compile(r"chat|chat_stream|embed|rerank|tokenize"),
    "voyageai": re.compile(r"embed|rerank"),
}
# Methods that only read, or that a rewind takes care of: a base class, and their names in it.
_ANY = re.compile("")
_READING_METHODS_OF = {
    ("langchain_core", "Embeddings"): _ANY,
    ("langchain_core", "BaseCallbackHandler"): _ANY,
    ("langchain_core", "BaseCache"): _ANY,
    ("langchain_core", "BaseDocumentCompressor"): re.compile(r"compress|rerank"),
    ("langchain_core", "BaseLanguageModel"): re.compile(r"generate|^_a?(call|stream)$|token"),
    ("langchain_core", "VectorStore"): re.compile(r"search|get_by_ids"),
    ("langgraph", "BaseStore"): _ANY,
    ("langgraph", "BaseCheckpointSaver"): _ANY,
    ("langgraph", "BaseCache"): _ANY,
    ("opentelemetry", "SpanExporter"): _ANY,
}
_OURS = _modules("recovery", "recovery_checkpoints")
# These call a node or a tool. What lies beyond them on the stack is not part of the step.
_ENTRIES = _modules("recovery.engines", "recovery.intercept.tools", "recovery.intercept.decorator")
# These wrap what the workflow calls, or are workflows themselves.
_PASSED_OVER = _modules("recovery.intercept", "recovery.demos", "recovery.testing")


def is_reading_request(method: str, path: str) -> bool:
    return method in _READING_METHODS or bool(_MODEL_PATHS.search(path))


def is_exempt(frame: FrameType | None) -> bool:
    """Whether this frame, or a caller of it within the step, shows that no act is under way."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if _ENTRIES.match(module):
            return False
        if _OURS.match(module) and not _PASSED_OVER.match(module):
            return True
        if _EXEMPT_MODULES.match(module) or _function_reads(module, frame) or _method_reads(frame):
            return True
        frame = frame.f_back
    return False


def _function_reads(module: str, frame: FrameType) -> bool:
    name = frame.f_code.co_name
    if module == "litellm.responses.main" and name in ("responses", "aresponses"):
        arguments = {**frame.f_locals.get("kwargs", {}), **frame.f_locals}
        return provider_side(arguments, arguments.get("input")) is None
    names = _READING_FUNCTIONS.get(module.partition(".")[0])
    return names is not None and bool(names.fullmatch(name))


def _method_reads(frame: FrameType) -> bool:
    code = frame.f_code
    if "self" not in (*code.co_varnames[:1], *code.co_freevars):
        return False
    # A function that is nested in a method goes by the method's name too.
    functions = code.co_qualname.split(".")[1:] or [code.co_name]
    for base in type(frame.f_locals.get("self")).__mro__:
        names = _READING_METHODS_OF.get((str(base.__module__).partition(".")[0], base.__name__))
        if names is not None and any(map(names.search, functions)):
            return True
    return False
