"""Chat commands for memory."""

from gateway.conversation.commands.base import Command
from gateway.memory.service import Memory
from gateway.runtime import Runtime


def commands(runtime: Runtime, memory: Memory) -> list[Command]:
    return []
