"""Chat commands for recall."""

from gateway.conversation.commands.base import Call, Command
from gateway.domain.errors import BadInput
from gateway.domain.text import literal
from gateway.memory.recall import Recall
from gateway.runtime import Runtime

SHOWN_HITS = 5
SHOWN_CHARACTERS = 700


def commands(runtime: Runtime, recall: Recall) -> list[Command]:
    async def search(call: Call) -> str:
        if not call.argument.strip():
            raise BadInput("Say what to look for, such as `/search dentist in March`.")
        zone = runtime.settings.timezone_of(call.session, call.person)
        here = str(call.session.key)
        hits = await recall.search(call.session, call.argument, SHOWN_HITS)
        lines = [literal(hit.describe(zone, here), SHOWN_CHARACTERS) for hit in hits]
        return "\n\n".join(lines) or "Nothing in this chat's memory matches that."

    return [Command("search", "Search all that was said in this chat", search)]
