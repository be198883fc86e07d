"""Chat commands for tools."""

from gateway.conversation.commands.base import Command
from gateway.tools.toolbox import Toolbox
from gateway.runtime import Runtime


def commands(runtime: Runtime, tools: Toolbox) -> list[Command]:
    return []
