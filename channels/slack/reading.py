"""Slack's messages, commands and button presses, as the core takes them."""

import contextlib
import re
import time
from collections.abc import Container
from dataclasses import replace

from channels.slack.api import Api
from channels.slack.directory import Directory
from channels.slack.files import remote_file
from gateway.domain.channel import Incoming, SendError
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json, Quote

MAX_NAMES_LOOKED_UP = 20  # for one text; further mentions show as ids
_SPOKEN = {None, "file_share", "me_message", "thread_broadcast"}  # subtypes
_MARKUP = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_COMMAND = re.compile(r"!(\w+)(?:\s+(.*))?", re.DOTALL)


def is_spoken(message: Json) -> bool:
    """False for what bots post, this one included, and for notices such as "has joined"."""
    return message.get("subtype") in _SPOKEN and "user" in message and not message.get("bot_id")


def _is_direct(chat: str) -> bool:
    return chat.startswith("D")


def _thread_of(message: Json) -> str:
    """The thread that a message is a reply in. A root names itself once it has replies."""
    thread: str = message.get("thread_ts") or ""
    return "" if thread == message.get("ts") else thread


def _as_command(text: str, commands: Container[str]) -> str:
    match = _COMMAND.fullmatch(text)
    if not match or match[1].lower() not in commands:
        return ""
    return f"/{match[1].lower()} {match[2] or ''}".rstrip()


class Reader:
    """Its methods raise SendError if the sender cannot be looked up."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._directory = Directory(api)

    async def message(self, chat: str, message: Json, commands: Container[str] = ()) -> Incoming:
        bot = (await self._api.identity()).user_id
        raw, mentions = re.subn(rf"<@{bot}(?:\|[^<>]*)?>[:,]? ?", "", message.get("text") or "")
        text = await self._plain(raw)
        if mentions and not text:  # a mention alone is still a call
            text = await self._plain(f"<@{bot}>")
        command = _as_command(text, commands)
        private = _is_direct(chat)
        thread = _thread_of(message) or (message["ts"] if mentions and not private else "")
        files = message.get("files", ())
        readable = tuple(filter(None, map(remote_file, files)))
        return replace(
            await self._addressed(chat, thread, message["ts"], message["user"], command or text),
            sent_at=float(message["ts"]),
            addressed=bool(private or mentions or command),
            joinable=bool(thread) and not private,
            files=readable,
            unsupported="videos" if len(readable) < len(files) else "",
            quotes=await self._shared(message),
        )

    async def edit(self, event: Json) -> Incoming | None:
        """None for a change that leaves the words alone, such as a link's preview."""
        message, before = event["message"], event.get("previous_message", {})
        reworded = "edited" in message and message.get("text") != before.get("text")
        if not (reworded and is_spoken(message)):
            return None
        edited_at = message["edited"]["ts"]
        return replace(
            await self.message(event["channel"], message),
            id=f"{message['ts']}/{event['ts']}",
            edit_of=message["ts"],
            sent_at=float(edited_at),
            files=(),
            unsupported="",
        )

    async def slash_command(self, body: Json, commands: Container[str]) -> Incoming:
        text = await self._plain(body.get("text", "")) or "help"
        command = _as_command(f"!{text.lstrip('/!')}", commands)
        chat, user = body["channel_id"], body["user_id"]
        return await self._addressed(chat, "", body["trigger_id"], user, command or text)

    async def press(self, body: Json) -> Incoming:
        action, thread = body["actions"][0], _thread_of(body["message"])
        chat, user = body["channel"]["id"], body["user"]["id"]
        return await self._addressed(chat, thread, action["action_ts"], user, action["value"])

    async def _addressed(self, chat: str, thread: str, id: str, user: str, text: str) -> Incoming:
        return Incoming(
            key=SessionKey("slack", chat, thread),
            id=id,
            sender=await self._directory.person(user),
            text=text,
            sent_at=time.time(),
            private=_is_direct(chat),
            title="" if _is_direct(chat) else await self._directory.title(chat),
        )

    async def _shared(self, message: Json) -> tuple[Quote, ...]:
        return tuple(
            [
                Quote("forward", shared.get("author_name", ""), await self._plain(shared["text"]))
                for shared in message.get("attachments", ())
                if (shared.get("is_share") or shared.get("is_msg_unfurl")) and shared.get("text")
            ]
        )

    async def _plain(self, text: str) -> str:
        names = {}
        unnamed = (target for target, label in _MARKUP.findall(text) if not label)
        targets = [target for target in dict.fromkeys(unnamed) if target[0] in "@#"]
        for target in targets[:MAX_NAMES_LOOKED_UP]:
            if target[0] == "#":
                names[target] = await self._directory.title(target[1:])
            else:
                with contextlib.suppress(SendError):
                    names[target] = f"@{(await self._directory.person(target[1:])).name}"
        text = _MARKUP.sub(lambda m: names.get(m[1]) or _spelled_out(m[1], m[2] or ""), text)
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def _spelled_out(target: str, label: str) -> str:
    if target[0] in "@#":
        return target[0] + (label or target[1:])
    if target[0] == "!":  # @here, a user group, or a date
        return label or f"@{target[1:]}"
    if label == target.partition(":")[2].removeprefix("//"):  # as it was typed: example.org
        return label or target
    return f"{label} ({target})" if label and label != target else target
