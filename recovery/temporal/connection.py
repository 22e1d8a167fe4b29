"""Reaches Temporal. TLS and API keys come from its own variables and configuration file."""

from __future__ import annotations

import asyncio

from temporalio.client import Client
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from recovery.errors import QueueError, UsageError

DEFAULT_ADDRESS = "localhost:7233"
_CONNECT_SECONDS = 30


async def connect(address: str | None, namespace: str | None, converter: DataConverter) -> Client:
    try:
        settings = ClientConfig.load_client_connect_config()
    except Exception as error:
        raise UsageError(
            f"Temporal's settings cannot be read: {error}. Check the TEMPORAL_* variables."
        ) from None
    address = settings["target_host"] = address or settings.get("target_host", DEFAULT_ADDRESS)
    if namespace:
        settings["namespace"] = namespace
    try:
        connecting = Client.connect(**settings, data_converter=converter)
        return await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    except (RuntimeError, ValueError, TimeoutError) as error:
        detail = str(error).partition("\n")[0][:200] or "it does not answer"
        raise QueueError(
            f"Temporal cannot be reached at {address} ({detail}). Start it, or name its HOST:PORT "
            "with --temporal or TEMPORAL_ADDRESS."
        ) from None


def address_of(client: Client) -> str:
    return client.service_client.config.target_host


def explain(client: Client, error: RPCError) -> QueueError:
    remedy = "Check the namespace" if error.status == RPCStatusCode.NOT_FOUND else "Try again"
    return QueueError(f"Temporal at {address_of(client)} says: {error}. {remedy}.")
