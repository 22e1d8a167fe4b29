"""Reads off an error whether the call that met it may have acted all the same."""

from __future__ import annotations

import dis
import re

from recovery.detect.exceptions import attribute_of, causes, status_of
from recovery.intercept.reads import is_reading_request
from recovery.values import Error

_NOT_CONNECTED = {
    "ConnectionRefusedError",
    "ConnectError",
    "ConnectTimeout",
    "ClientConnectorError",
    "NewConnectionError",
    "SMTPConnectError",
    "gaierror",
}
_BUGS = {"LookupError", "TypeError", "AttributeError", "NameError", "JSONDecodeError"}
_NO_ANSWER = re.compile(
    r"timed[ _-]out|deadline[ _]exceeded|broken pipe|bad gateway|internal server error"
    r"|\w+timeout|timeout(?:error|exp|exc)|time-?out(?:\W*$| (?:error|exceeded|after|while|wait))"
    r"|(?:read|request|gateway|socket|upstream) time-?out|disconnected"
    r"|connection ?(?:is |was )?(?:closed|reset|lost|aborted)",
    re.I | re.M,
)


def was_cut_off(error: Error) -> bool:
    """Whether no answer came. A tool often says so only in words, or with an error of its own."""
    wrapped = (line for line in error.traceback.splitlines() if not line.startswith(("File", " ")))
    said = "\n".join([error.type, error.message, *wrapped])
    return error.condition == "transient" or _NO_ANSWER.search(said) is not None


def never_arrived(exc: BaseException) -> bool:
    """Whether `exc` shows that a request did not reach its server, or was turned away there."""
    for link in causes(exc):
        if (status := status_of(link)) is not None:
            return status in (503, 529) or (status < 500 and status != 408)
        if _names(link) & _NOT_CONNECTED:
            return True
    return False


def refuses_act(exc: BaseException) -> bool:
    """Whether `exc` is a server's refusal of a write, and not of some read that followed it.

    An act is only counted once its connection stands, so a failure to connect is never that act's.
    """
    answer = next((link for link in causes(exc) if status_of(link) is not None), None)
    if answer is None or not never_arrived(exc):
        return False
    request = attribute_of(answer, "request") or attribute_of(answer, "request_info")
    # urllib keeps the method only on its response.
    method = attribute_of(request, "method") or attribute_of(attribute_of(answer, "fp"), "_method")
    path = str(attribute_of(request, "url") or "").partition("?")[0]
    return not is_reading_request(str(method).upper(), path)


def is_accident(exc: BaseException) -> bool:
    """Whether `exc` is a slip of the code, as opposed to an error that it meant to raise."""
    last = exc.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None or _names(exc) & _BUGS:
        return True
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] != "RAISE_VARARGS"


def _names(exc: BaseException) -> set[str]:
    return {base.__name__ for base in type(exc).__mro__}
