"""Chat commands for recall."""

from gateway.conversation.commands.base import Command
from gateway.memory.recall import Recall
from gateway.runtime import Runtime


def commands(runtime: Runtime, recall: Recall) -> list[Command]:
    return []
