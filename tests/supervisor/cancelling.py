"""Cancelling a run named `r`, and going on with it."""

import asyncio

import pytest

from recovery import RunBusy


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def resumed_once_free(supervisor):
    async with asyncio.timeout(60):
        while True:
            try:
                return await supervisor.aresume("r")
            except RunBusy:
                await asyncio.sleep(0.01)
