"""For a command that is one operation."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from gateway.cli import common

if TYPE_CHECKING:
    from gateway.admin.services import Services

P = ParamSpec("P")
T = TypeVar("T")


def call(
    operation: Callable[Concatenate["Services", P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    async def run() -> T:
        async with common.writer(common.load_config()) as writer:
            return await writer.call(operation, *args, **kwargs)

    return asyncio.run(run())
