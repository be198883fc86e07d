"""Chat commands for recall."""

import re

from gateway.conversation.commands.base import Call, Command
from gateway.domain.errors import BadInput
from gateway.memory.recall import Recall
from gateway.runtime import Runtime

SHOWN_HITS = 5

_MARKUP = re.compile(r"[\\`*_~\[\]<>&#|!]")


def commands(runtime: Runtime, recall: Recall) -> list[Command]:
    async def search(call: Call) -> str:
        if not call.argument.strip():
            raise BadInput("Say what to look for, such as `/search dentist in March`.")
        zone = runtime.settings.timezone_of(call.session, call.person)
        here = str(call.session.key)
        lines = []
        for hit in await recall.search(call.session, call.argument, SHOWN_HITS):
            lines.append(_MARKUP.sub(r"\\\g<0>", hit.describe(zone, here)))
        return "\n\n".join(lines) or "Nothing in this chat's memory matches that."

    return [Command("search", "Search all that was said in this chat", search)]
