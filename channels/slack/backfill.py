"""Reading the messages whose events Slack could not deliver."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from channels.slack.api import Api, Refused
from channels.slack.reading import is_spoken
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json

# A chat's history leaves out replies, so threads have to be found and read one by one.
ROOTS_REACH = 2 * 86_400.0  # any thread that began this long before the gap
SESSIONS_REACH = 14 * 86_400.0  # an older one, if the bot took part in it this lately

log = structlog.get_logger()


@dataclass(slots=True)
class Gap:
    """A time, lasting until now, from which messages may be missing."""

    since: float
    sessions: Mapping[SessionKey, float] | None = None  # loaded when first needed
    filled: set[str] = field(default_factory=set)  # chats
    failures: int = 0


async def joined_chats(api: Api) -> list[str]:
    kinds = "im,mpim,private_channel,public_channel"
    listing = api.pages(
        "users.conversations", "channels", patient=True, types=kinds, exclude_archived=True
    )
    try:
        return [chat["id"] async for chat in listing]
    except Refused as refusal:
        log.warning("only known Slack chats are checked for missed messages", reason=str(refusal))
        return []


async def missed(api: Api, chat: str, since: float, known_threads: set[str]) -> list[Json]:
    """People's messages in a chat and its threads, oldest first."""
    found: dict[str, Json] = {}
    threads = set(known_threads)

    async def read(thread: str, oldest: float) -> None:
        try:
            async for message in api.messages(chat, thread, oldest, patient=True):
                if float(message["ts"]) > since and is_spoken(message):
                    found[message["ts"]] = message
                if not thread and "latest_reply" in message:
                    has_news = float(message["latest_reply"]) > since
                    (threads.add if has_news else threads.discard)(message["ts"])
        except Refused as refusal:
            log.warning("missed Slack messages cannot be read", chat=chat, reason=str(refusal))

    await read("", since - ROOTS_REACH)
    for thread in threads:
        await read(thread, since)
    return sorted(found.values(), key=lambda message: float(message["ts"]))
