"""Waiting for a condition instead of for a time."""

import asyncio
import inspect
import time


async def until(condition, seconds=30):
    """Return the first true value of `condition()`, which may be a coroutine function."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
