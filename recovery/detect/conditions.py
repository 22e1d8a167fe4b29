"""Tells what a provider, the network or a guard meant by an error, without importing a client.

Classes count first, among them those to which LiteLLM and LangChain map their providers' errors.
One status covers several conditions, and an error inside a stream has none, so words count too.
"""

from __future__ import annotations

import re

from recovery.detect.exceptions import attribute_of, aws_metadata, status_of, text_of
from recovery.detect.retry_after import retry_after_of
from recovery.values import Condition

_MAX_TEXT = 8000
_SHORT_WAIT = 300.0
"""A daily limit that refills within so many seconds is waited for like any other."""

# The most specific come first: providers derive overflow and refusal from their general errors.
_CLASSES: dict[Condition, str] = {
    "denied": "PermissionError ToolCallLimitExceededError ModelCallLimitExceededError "
    "PIIDetectionError GuardrailRaisedException InputGuardrailTripwireTriggered "
    "OutputGuardrailTripwireTriggered UsageLimitExceeded MaxTurnsExceeded RunCancelled "
    "HookAborted ToolUsageLimitExceededError",
    "context_overflow": "ContextOverflowError ContextWindowExceededError",
    "refusal": "ModelRefusalError ContentPolicyViolationError ContentFilterFinishReasonError "
    "OpenAIRefusalError",
    "quota": "BudgetExceededError PaymentRequiredError",
    "auth": "AuthenticationError PermissionDeniedError ModelAuthenticationError "
    "ModelPermissionDeniedError CredentialsError NoCredentialsError DefaultCredentialsError "
    "PartialCredentialsError TokenRetrievalError UnauthorizedSSOTokenError",
    "rate_limit": "RateLimitError ModelRateLimitError ThrottlingException",
    "transient": "TimeoutError ConnectionError gaierror IncompleteRead APIConnectionError "
    "TimeoutException NetworkError RemoteProtocolError Timeout ChunkedEncodingError "
    "ClientConnectionError EndpointConnectionError NodeTimeoutError RetryableError "
    "InternalServerError ServiceUnavailableError OverloadedError "
    "ClosedResourceError BrokenResourceError EndOfStream ServerSelectionTimeoutError "
    "SMTPServerDisconnected SMTPConnectError ServerDisconnectedError "
    "IncompleteStreamError ResponseStreamingError",
    "bad_request": "BadRequestError UnprocessableEntityError ModelInvalidRequestError",
}
_STATUSES: dict[int, Condition] = {
    401: "auth",
    402: "quota",
    403: "auth",
    429: "rate_limit",
    **dict.fromkeys((408, 425, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529), "transient"),
}
# Groq answers 498 when its flex tier is full.
_PROVIDER_STATUSES: dict[int, Condition] = {
    400: "bad_request",
    413: "context_overflow",
    422: "bad_request",
    498: "transient",
}
# The error codes of Anthropic, OpenAI, Google and Bedrock, in that order. They are all that an
# error inside a stream has, and Bedrock's say more than its statuses.
_CODES: dict[Condition, str] = {
    "quota": "billing_error",
    "auth": "authentication_error permission_error UNAUTHENTICATED PERMISSION_DENIED "
    "AccessDeniedException ExpiredTokenException UnrecognizedClientException",
    "rate_limit": "rate_limit_error rate_limit_exceeded too_many_requests RESOURCE_EXHAUSTED "
    "ThrottlingException ServiceQuotaExceededException",
    "transient": "overloaded_error api_error timeout_error server_error server_is_overloaded "
    "vector_store_timeout UNAVAILABLE INTERNAL DEADLINE_EXCEEDED InternalServerException "
    "ServiceUnavailableException ModelTimeoutException ModelNotReadyException "
    "ModelErrorException ModelStreamErrorException",
    "bad_request": "invalid_request_error InvalidRequest BadRequest INVALID_ARGUMENT "
    "ValidationException",
}
_CODE = {
    # Inside a stream, Bedrock begins its codes in lower case.
    condition: re.compile("|".join(rf"\b(?i:{code[0]}){code[1:]}\b" for code in codes.split()))
    for condition, codes in _CODES.items()
}
_STATUS_IN_TEXT = re.compile(
    r"(?:status|code|[Ee]rror|response)\W{1,4}([45]\d\d)\b|\b([45]\d\d) (?:Client|Server) Error"
)

_PROVIDER_CLASSES = {"APIError", "APIStatusError", "ModelError", "ErrorInReply"}
_BEDROCK_CALL = re.compile(r"when calling the (?:Converse|InvokeModel)")
# These quote the model's reply, which may say anything.
_PARSING_CLASSES = {"ValidationError", "OutputParserException", "JSONDecodeError"}

_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|prompt is too long|input is too long"
    r"|exceed\w* (?:the |its )?(?:\w+ |model's ){0,2}context (?:window|size|length|limit)"
    r"|context (?:window|length|size) (?:was |is |has been )?exceeded"
    r"|input token count .{0,40}exceeds|input tokens exceed|too many input tokens"
    r"|longer than the (?:maximum model|model's context) length"
    r"|reduce the length of the messages",
    re.I,
)
_QUOTA = re.compile(
    r"insufficient[_ ]quota|exceeded your current quota|credit balance is too low"
    r"|billing[_ ]hard[_ ]limit|credit_balance_exhausted|specified (?:\w+ )?API usage limits"
    r"|(?:organization|project|enforced)_(?:spend|usage)_limit",
    re.I,
)
# A workflow's own errors use these words too, so they count only from a provider or in a 429.
_SPENT = re.compile(
    r"insufficient (?:credits|balance)|quota (?:is |has been )?exhausted|budget has been exceeded"
    r"|monthly (?:quota|limit)|spend(?:ing)?[_ ](?:limit|cap)|key limit exceeded",
    re.I,
)
_PER_DAY = re.compile(r"per[_ -]?day|daily (?:quota|limit)", re.I)
_PER_MINUTE = re.compile(r"per[_ ]?(?:minute|second)", re.I)
_RETRY_INFO = re.compile(r"RetryInfo|retry_delay|Please retry in")
_TOO_LARGE = re.compile(r"request too large for|required for long context requests", re.I)
_REFUSAL = re.compile(
    r"content[_ ](?:management )?(?:policy|filter)|our safety system|violating our usage polic"
    r"|bio_policy|policy_violation|requires moderation",
    re.I,
)
_NO_KEY = re.compile(
    r"(?:invalid|incorrect|missing)[_ ](?:x-)?api[_ -]key|api[_ ]key (?:not valid|expired)"
    r"|api_key client option must be set|could not resolve authentication method",
    re.I,
)
_BUSY = re.compile(r"overloaded|server (?:is )?busy|server had an error|unexpectedly stopped", re.I)
_GUARD = re.compile(r"Guardrail|Tripwire|(?:Access|Approval|Policy)Denied$|CallLimit")
# CrewAI has no classes for a task's guardrail and an agent's time limit.
_GUARD_WORDS = re.compile(
    r"(?:Task|Agent's) (?:failed guardrail(?: \d+)?|guardrail failed) validation after \d+ retries"
    r"|Task '.*' execution timed out after \d+ seconds\. Consider increasing max_execution_time",
    re.S,
)
# The clients of MCP, databases and gRPC have one class for a bad request and for a dead server.
_CLIENT_ERRORS = {"McpError", "MCPError", "OperationalError", "InterfaceError", "RpcError"}
_DEPENDENCY_GONE = re.compile(
    r"connection (?:is |was )?(?:closed|refused|reset|lost|failed)|closed the connection"
    r"|session (?:terminated|not found)|could not connect|can't connect|gone away|timed out"
    r"|UNAVAILABLE|DEADLINE_EXCEEDED",
    re.I,
)


def condition_of(exc: BaseException, *, from_model: bool = False) -> Condition | None:
    """The condition of this one exception, without its causes."""
    names = {base.__name__ for base in type(exc).__mro__}
    named = next((key for key, listed in _CLASSES.items() if names & set(listed.split())), None)
    if named in ("denied", "context_overflow", "refusal", "quota"):
        return named
    if any(_GUARD.search(name) for name in names) or _GUARD_WORDS.match(text_of(exc)):
        return "denied"
    code, body = attribute_of(exc, "code"), attribute_of(exc, "body")
    text = f"{text_of(exc)[:_MAX_TEXT]} {code or ''} {str(body or '')[:_MAX_TEXT]}"
    if from_model or names & _PROVIDER_CLASSES or _BEDROCK_CALL.search(text):
        found = None if names & _PARSING_CLASSES else _of_provider(exc, named, text)
    else:
        found = _of_anything(exc, named, text)
    if found is None and names & _CLIENT_ERRORS and _DEPENDENCY_GONE.search(text):
        return "transient"
    return found or ("transient" if attribute_of(exc, "is_retryable") is True else named)


def _of_anything(exc: BaseException, named: Condition | None, text: str) -> Condition | None:
    status = status_of(exc)
    # Another AWS service's 403 is about one resource, and another request may do better.
    if (aws_status := aws_metadata(exc).get("HTTPStatusCode")) not in (None, 401, 403):
        status = aws_status
    general = named if named in ("auth", "rate_limit") else _STATUSES.get(status or 0)
    if general == "rate_limit":
        return _of_limit(exc, text)
    return _of_words(text, may_be_refusal=status == 400) or general


def _of_provider(exc: BaseException, named: Condition | None, text: str) -> Condition | None:
    status = status_of(exc)
    if status is None and (said := _STATUS_IN_TEXT.search(text)):
        status = int(said[1] or said[2])
    general = {**_STATUSES, **_PROVIDER_STATUSES}.get(status or 0)
    if named in ("auth", "rate_limit"):
        general = named
    elif status is None:
        general = next((key for key, codes in _CODE.items() if codes.search(text)), None)
        general = general or _STATUSES.get(aws_metadata(exc).get("HTTPStatusCode", 0))
        general = general or ("transient" if _BUSY.search(text) else None)
    if general == "rate_limit":
        return _of_limit(exc, text)
    if _SPENT.search(text) and general != "transient":
        return "quota"
    return _of_words(text, may_be_refusal=general != "transient") or general


def _of_words(text: str, *, may_be_refusal: bool) -> Condition | None:
    if _OVERFLOW.search(text):
        return "context_overflow"
    if _QUOTA.search(text) and not _PER_MINUTE.search(text):
        return "quota"
    if _NO_KEY.search(text):
        return "auth"
    return "refusal" if may_be_refusal and _REFUSAL.search(text) else None


def _of_limit(exc: BaseException, text: str) -> Condition:
    """What a 429 means. Only a rate limit passes with time."""
    if _TOO_LARGE.search(text) or _OVERFLOW.search(text):
        # The request alone is over the limit. A shorter prompt helps, unless that is on output.
        return "bad_request" if "output tokens per" in text else "context_overflow"
    if _PER_DAY.search(text):
        wait = retry_after_of(exc)
        # Google's quota ids, such as `…RequestsPerDay…`, come with a short wait that is no use.
        refills = wait is not None and wait <= _SHORT_WAIT and "PerDay" not in text
        return "rate_limit" if refills else "quota"
    # Google words its per-minute limits as an exceeded quota.
    spent = (_QUOTA.search(text) or _SPENT.search(text)) and not _PER_MINUTE.search(text)
    return "quota" if spent and not _RETRY_INFO.search(text) else "rate_limit"
