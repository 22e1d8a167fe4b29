"""How an order travels through Temporal: as JSON in its own order, and through the user's codec."""

from __future__ import annotations

import logging
import os
import pkgutil
from collections.abc import Sequence
from typing import Any

from temporalio import converter
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

from recovery.errors import UsageError

CODEC_VARIABLE = "RECOVERY_CODEC"

log = logging.getLogger("recovery.worker")


class _InOrder(converter.AdvancedJSONEncoder):
    """Temporal asks for sorted keys, which would change any prompt that is made from a dict."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "sort_keys": False})


class _Converter(converter.CompositePayloadConverter):
    """Writes Temporal's usual encodings, so its own tools and earlier workers read them."""

    def __init__(self) -> None:
        super().__init__(
            converter.BinaryNullPayloadConverter(),
            converter.JSONPlainPayloadConverter(encoder=_InOrder),
        )

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        for encoding in {each.metadata["encoding"] for each in payloads} - self.converters.keys():
            message = (
                f"A run's data in Temporal is encoded as {encoding!r}. Give the codec that it was "
                f"submitted with, as codec= or in {CODEC_VARIABLE}."
            )
            # A worker's error goes only to Temporal, which tries again without end.
            log.warning(message)
            raise UsageError(message)
        return super().from_payloads(payloads, type_hints)


def data_converter(codec: PayloadCodec | None) -> converter.DataConverter:
    """With this codec, or else with the one that `RECOVERY_CODEC` names."""
    if codec is None and (name := os.environ.get(CODEC_VARIABLE)):
        codec = _imported(name)
    if codec is None:
        return converter.DataConverter(_Converter)
    if not isinstance(codec, PayloadCodec):
        raise UsageError(
            f"The codec is a {type(codec).__name__}. Give an instance of "
            "temporalio.converter.PayloadCodec."
        )
    # By default an error's message passes by the codec.
    failures = converter.DefaultFailureConverterWithEncodedAttributes
    return converter.DataConverter(_Converter, codec, failures)


def _imported(name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
        return found() if callable(found) else found
    except Exception as error:
        raise UsageError(
            f"{CODEC_VARIABLE} is {name!r}, which gives no codec ({error!r}). "
            "Name one, or a function that makes one, as MODULE:NAME on Python's path."
        ) from error
