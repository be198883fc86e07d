"""Telegram's updates, read as the core's messages."""

import re
import time
import zlib
from collections import OrderedDict
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import TypeVar

from channels.telegram.content import files_of, quotes_of, sender_of, unsupported_in, wording_of
from gateway.domain.channel import Incoming
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json

UPDATE_KINDS = ("message", "edited_message", "callback_query")
SHORTEST_FRAGMENT = 2048  # apps cut a long paste at a break anywhere past half of the limit
FRAGMENT_SECONDS = 2
REMEMBERED = 2048

_COMMAND = re.compile(r"/(\w+)(?:@(\w+))?(?=\s|$)", re.ASCII)
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Migration:
    old_id: str
    new_id: str


class Reader:
    """Reads an update the same way each time that it is delivered."""

    def __init__(self, bot: Json, commands: Container[str]) -> None:
        self._bot = bot
        self._commands = commands
        self._wordings: OrderedDict[str, tuple[int, str]] = OrderedDict()
        self._unfinished: OrderedDict[str, Incoming] = OrderedDict()

    def read(self, update: Json) -> Incoming | Migration | None:
        if message := update.get("message"):
            if new_id := message.get("migrate_to_chat_id"):
                return Migration(str(message["chat"]["id"]), str(new_id))
            if old_id := message.get("migrate_from_chat_id"):
                return Migration(str(old_id), str(message["chat"]["id"]))
            return self._new(message)
        if message := update.get("edited_message"):
            return self._edit(message)
        if query := update.get("callback_query"):
            return self._press(query)
        return None

    def _new(self, message: Json) -> Incoming | None:
        if not (incoming := self._message(message)):
            return None
        _remember(self._wordings, incoming.id, (hash(incoming.text), incoming.id))
        if incoming.private:
            return incoming
        # Only one piece of an album or of a long paste mentions the bot.
        speaker = f"{incoming.key} {incoming.sender.id}"
        last = self._unfinished.pop(speaker, None)
        if last and last.album == incoming.album:
            follows = 0 <= incoming.sent_at - last.sent_at <= FRAGMENT_SECONDS
            incoming = replace(incoming, addressed=incoming.addressed or follows)
        if incoming.addressed and incoming.more_follows:
            _remember(self._unfinished, speaker, replace(incoming, text="", quotes=()))
        return incoming

    def _edit(self, message: Json) -> Incoming | None:
        incoming = self._message(message)
        if not incoming or not incoming.text or "edit_date" not in message:
            return None
        # Telegram also reports changes that leave the words alone. Those get the id of the
        # wording that they repeat, so the core knows them as repeats.
        wording, edit_id = self._wordings.get(incoming.id, (None, ""))
        if wording != hash(incoming.text):
            checksum = zlib.crc32(incoming.text.encode(errors="replace"))
            edit_id = f"{incoming.id}:edit:{message['edit_date']}:{checksum:x}"
            _remember(self._wordings, incoming.id, (hash(incoming.text), edit_id))
        return replace(
            incoming,
            id=edit_id,
            edit_of=incoming.id,
            sent_at=float(message["edit_date"]),
            files=(),
            unsupported="",
            more_follows=False,
            album="",
        )

    def _press(self, query: Json) -> Incoming | None:
        if "message" not in query or "data" not in query:
            return None
        chat = query["message"]["chat"]
        return Incoming(
            key=_key(query["message"]),
            id=f"{self._bot['id']}:press:{query['id']}",
            sender=sender_of(query),
            text=query["data"].strip(),
            sent_at=time.time(),
            private=chat["type"] == "private",
            title=chat.get("title", ""),
        )

    def _message(self, message: Json) -> Incoming | None:
        """None for service messages, other bots, and commands for other bots."""
        sender, chat = sender_of(message), message["chat"]
        if message.get("from", {}).get("is_bot") and not sender.anonymous:
            return None
        private, forwarded = chat["type"] == "private", "forward_origin" in message
        text, mentioned = ("", False) if forwarded else wording_of(message, self._bot)
        addressed = private or mentioned or self._answers_bot(message)
        if command := _COMMAND.match(text):
            name, target = command[1], command[2]
            if target and target.lower() != self._bot["username"].lower():
                return None
            addressed = addressed or bool(target) or name.lower() in self._commands
            text = f"/{name}{text[command.end() :]}"
        files, quotes, unsupported = files_of(message), quotes_of(message), unsupported_in(message)
        if not (text or files or forwarded or unsupported):
            return None
        album = message.get("media_group_id", "")
        return Incoming(
            key=_key(message),
            # A new token, and a group that has become a supergroup, each count from 1 again.
            id=f"{self._bot['id']}:{chat['id']}:{message['message_id']}",
            sender=sender,
            text=text,
            sent_at=float(message["date"]),
            private=private,
            addressed=addressed and not message.get("is_automatic_forward"),
            title=sender.name if private else chat.get("title", ""),
            files=files,
            quotes=quotes,
            unsupported=unsupported,
            more_follows=bool(album) or len(message.get("text", "")) >= SHORTEST_FRAGMENT,
            album=album,
        )

    def _answers_bot(self, message: Json) -> bool:
        original = message.get("reply_to_message", {})
        by_bot: bool = original.get("from", {}).get("id") == self._bot["id"]
        return by_bot and "forum_topic_created" not in original


def _key(message: Json) -> SessionKey:
    # A reply in an ordinary group has a thread id too, but no session of its own.
    thread = message["message_thread_id"] if message.get("is_topic_message") else ""
    return SessionKey("telegram", str(message["chat"]["id"]), str(thread))


def _remember(recent: OrderedDict[str, _Value], key: str, value: _Value) -> None:
    recent[key] = value
    if len(recent) > REMEMBERED:
        recent.popitem(last=False)
