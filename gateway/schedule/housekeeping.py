"""Lifetimes, retention and pruning."""

from gateway.memory.service import Memory
from gateway.runtime import Runtime

SCHEDULE = "*/5 * * * *"


async def tidy(runtime: Runtime, memory: Memory) -> None: ...
