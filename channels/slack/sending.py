"""Replies and their previews. Each message carries an id, by which it can be found again."""

import contextlib
import hashlib
import textwrap
from collections.abc import Callable

from channels.slack import files
from channels.slack.api import PAGE_SIZE, Api, Refused
from channels.slack.markdown import escape, split
from gateway.domain.channel import Document, Draft, Outgoing, SendError, SendLater, SendUncertain
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json
from gateway.domain.text import shorten

CLOCK_SKEW = 300.0  # how far Slack's clock may be behind this machine's
MAX_STREAMS = 1_000
NOTIFICATION_LENGTH = 300
LABEL_LENGTH = 75
SECTION_LENGTH = 3_000
BUTTONS_IN_A_ROW = 25
PLACEHOLDER = "…"
_STREAM = "stream:"  # begins the handle of a streamed preview; any other handle is a bare ts
_UNRENDERABLE = {"invalid_blocks", "msg_blocks_too_long", "msg_too_long"}
_CHAT_IS_GONE = {"channel_not_found", "is_archived", "not_in_channel"}


class Writer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._streamed: dict[str, str] = {}  # what each open stream surely shows, by handle

    async def send(self, part: Outgoing) -> str:
        if part.preview:
            if not part.document and await self._replace_preview(part):
                return part.preview.removeprefix(_STREAM)
            await self._delete(part.key, part.preview)
        if part.unsure and (
            sent := await self._find(part.key, part.created_at, lambda m: _carries(m, part.id))
        ):
            return str(sent["ts"])
        if part.document:
            return await self._share(part, part.document)
        try:
            return await self._post(part.key, part.id, _rendered(part.body, _buttons(part)))
        except Refused as refusal:
            if refusal.code not in _UNRENDERABLE:
                raise
        return await self._post(part.key, part.id, _plain(part))

    async def open_preview(self, draft: Draft) -> str:
        key, mark = draft.key, f"preview:{draft.id}"
        if draft.unsure and (
            found := await self._find(
                key, draft.started_at, lambda m: _carries(m, mark) or _is_unfinished_stream(m)
            )
        ):
            return str(found["ts"] if _carries(found, mark) else _STREAM + found["ts"])
        if key.thread:  # Slack streams only into threads, and not on every plan
            with contextlib.suppress(Refused):
                return await self._start_stream(draft)
        return await self._post(key, mark, {"text": PLACEHOLDER})

    async def update_preview(self, draft: Draft, handle: str, markdown: str) -> None:
        # Taken out first: after a failure, nobody knows what the stream shows.
        shown = self._streamed.pop(handle, None)
        if not markdown:
            await self._stop_stream(draft.key, handle)
            await self._delete(draft.key, handle)
            return
        text = split(markdown)[0]
        if shown is not None and text.startswith(shown):
            with contextlib.suppress(Refused):  # a stream ends by itself after some minutes
                if addition := text[len(shown) :]:
                    chat, ts = draft.key.chat_id, handle.removeprefix(_STREAM)
                    await self._api.call(
                        "chat.appendStream", channel=chat, ts=ts, markdown_text=addition
                    )
                self._streamed[handle] = text
                return
        await self._rewrite(draft.key, handle, _rendered(text, []))

    async def _start_stream(self, draft: Draft) -> str:
        team = (await self._api.identity()).team_id
        started = await self._api.call(
            "chat.startStream",
            channel=draft.key.chat_id,
            thread_ts=draft.key.thread,
            recipient_user_id=None if draft.private else draft.asker,
            recipient_team_id=None if draft.private else team,
        )
        if len(self._streamed) >= MAX_STREAMS:  # those that another node finished
            del self._streamed[next(iter(self._streamed))]
        handle = f"{_STREAM}{started['ts']}"
        self._streamed[handle] = ""
        return handle

    async def _replace_preview(self, part: Outgoing) -> bool:
        """Safe to repeat. False if the preview was deleted or cannot be changed."""
        content = _rendered(part.body, _buttons(part)) | {"metadata": _metadata(part.id)}
        self._streamed.pop(part.preview, None)
        try:
            await self._stop_stream(part.key, part.preview)
            await self._rewrite(part.key, part.preview, content)
        except Refused:
            return False
        return True

    async def _rewrite(self, key: SessionKey, handle: str, content: Json) -> None:
        update = {"channel": key.chat_id, "ts": handle.removeprefix(_STREAM), "parse": "none"}
        try:
            await self._api.call("chat.update", **update, **content)
        except Refused as refusal:
            if not handle.startswith(_STREAM) or refusal.code in _UNRENDERABLE:
                raise
            await self._stop_stream(key, handle)  # an open stream cannot be edited
            await self._api.call("chat.update", **update, **content)

    async def _stop_stream(self, key: SessionKey, handle: str) -> None:
        if handle.startswith(_STREAM):
            with contextlib.suppress(Refused):  # it has ended already
                ts = handle.removeprefix(_STREAM)
                await self._api.call("chat.stopStream", channel=key.chat_id, ts=ts)

    async def _delete(self, key: SessionKey, handle: str) -> None:
        with contextlib.suppress(Refused):
            await self._api.call(
                "chat.delete", channel=key.chat_id, ts=handle.removeprefix(_STREAM)
            )

    async def _post(self, key: SessionKey, mark: str, content: Json) -> str:
        posted = await self._api.call(
            "chat.postMessage",
            channel=key.chat_id,
            thread_ts=key.thread or None,
            metadata=_metadata(mark),
            # Slack would fetch any address that a model was talked into writing.
            unfurl_links=False,
            unfurl_media=False,
            **content,
        )
        return str(posted["ts"])

    async def _share(self, part: Outgoing, document: Document) -> str:
        file_id = await files.upload(self._api, document)
        caption = _sections(part.body or document.name) + _buttons(part)
        caption[0]["block_id"] = _block_id(part.id)  # a shared file can have no metadata
        await self._api.call(
            "files.completeUploadExternal",
            files=[{"id": file_id, "title": document.name}],
            channel_id=part.key.chat_id,
            thread_ts=part.key.thread or None,
            blocks=caption,
        )
        return file_id

    async def _find(
        self, key: SessionKey, since: float, wanted: Callable[[Json], bool]
    ) -> Json | None:
        """One of the bot's own messages. None only if it surely is not there."""
        try:
            bot = (await self._api.identity()).user_id
            # `since` is by a clock that may be wrong, so it only ends a search that has gone far.
            read = 0
            async for message in self._api.messages(
                key.chat_id, key.thread, 0, include_all_metadata=True
            ):
                if message.get("user") == bot and wanted(message):
                    return message
                read += 1
                is_old = float(message["ts"]) < since - CLOCK_SKEW
                if is_old and read >= PAGE_SIZE and not key.thread:  # a thread comes oldest first
                    break
        except SendError as error:
            code = error.code if isinstance(error, Refused) else ""
            if code in _CHAT_IS_GONE:
                raise
            if code != "thread_not_found":
                if isinstance(error, SendLater):
                    raise
                raise SendUncertain(f"cannot tell whether it was sent: {error}") from None
        return None


def _metadata(mark: str) -> Json:
    return {"event_type": "chatkeep_reply", "event_payload": {"id": mark}}


def _block_id(mark: str) -> str:
    return hashlib.sha256(mark.encode()).hexdigest()[:32]


def _carries(message: Json, mark: str) -> bool:
    in_metadata = message.get("metadata", {}).get("event_payload", {}).get("id") == mark
    return in_metadata or _block_id(mark) in (b.get("block_id") for b in message.get("blocks", ()))


def _is_unfinished_stream(message: Json) -> bool:
    """A stream cannot start with metadata; it gets some when the reply replaces it."""
    if "metadata" in message or "files" in message:
        return False
    return "streaming_state" in message or not message.get("text")


def _rendered(markdown: str, buttons: list[Json]) -> Json:
    markdown = markdown if markdown.strip() else PLACEHOLDER
    return {
        "text": escape(shorten(markdown, NOTIFICATION_LENGTH)),
        "blocks": [{"type": "markdown", "text": markdown}, *buttons],
    }


def _plain(part: Outgoing) -> Json:
    blocks = _sections(part.body) + _buttons(part) if part.buttons else None
    return {"text": escape(part.body), "mrkdwn": False, "blocks": blocks}


def _sections(text: str) -> list[Json]:
    pieces = textwrap.wrap(text, SECTION_LENGTH, replace_whitespace=False) or [PLACEHOLDER]
    return [{"type": "section", "text": {"type": "plain_text", "text": p}} for p in pieces]


def _buttons(part: Outgoing) -> list[Json]:
    buttons = [
        {
            "type": "button",
            "action_id": f"command-{number}",
            "text": {"type": "plain_text", "text": shorten(button.label, LABEL_LENGTH)},
            "value": button.command,
        }
        for number, button in enumerate(part.buttons)
    ]
    return [
        {"type": "actions", "elements": buttons[start : start + BUTTONS_IN_A_ROW]}
        for start in range(0, len(buttons), BUTTONS_IN_A_ROW)
    ]
