"""Replies, documents and previews, with the refusals that can be mended on the spot."""

import contextlib
import re
import zlib
from collections.abc import Sequence

from telegram import InputFile

from channels.telegram.api import TRANSFER_SECONDS, Api, Refused, Unrecognised
from channels.telegram.parts import MAX_CAPTION_UNITS, MAX_TEXT_UNITS, Part, split, units
from gateway.domain.channel import Button, Document, Draft, Outgoing, Undeliverable
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json

MAX_UPLOAD_BYTES = 50 << 20
BUTTONS_IN_A_ROW = 3
PLACEHOLDER = "…"
DRAFT_HANDLE = "draft"  # any other handle is the id of a placeholder

_SHORTEST_HALVED = 64
# A preview would make Telegram fetch whatever address a model was talked into writing.
_NO_LINK_PREVIEW = {"is_disabled": True}


class Writer:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._has_drafts = True

    async def send(self, part: Outgoing) -> str:
        placeholder = _placeholder(part.preview)
        if part.document:
            await self._delete(part.key, placeholder)
            return await self._upload(part, part.document)
        return await self._write(part.key, part.body, part.buttons, placeholder)

    async def typing(self, key: SessionKey) -> None:
        await self._api.call("sendChatAction", _place(key) | {"action": "typing"})

    async def open_preview(self, draft: Draft) -> str:
        if draft.private:
            return DRAFT_HANDLE if self._has_drafts else ""
        if draft.unsure:  # a bot cannot look for the first placeholder, so it adds no second
            return ""
        return await self._write(draft.key, Part(PLACEHOLDER))

    async def update_preview(self, draft: Draft, handle: str, markdown: str) -> None:
        if not markdown:  # a draft fades by itself
            await self._delete(draft.key, _placeholder(handle))
            return
        latest = split(markdown)[-1]
        # The reply follows in any case, so a preview that is refused is only skipped.
        with contextlib.suppress(Refused):
            if handle != DRAFT_HANDLE:
                await self._edit(draft.key, handle, _message(latest))
            elif self._has_drafts:
                await self._draft(draft, latest)

    async def _draft(self, draft: Draft, body: Part) -> None:
        number = zlib.crc32(draft.id.encode()) >> 1 or 1
        content = {"draft_id": number, "text": body.text, "entities": body.entities()}
        try:
            await self._api.call("sendMessageDraft", _place(draft.key) | content)
        except Unrecognised:
            self._has_drafts = False

    async def _write(
        self, key: SessionKey, body: Part, buttons: Sequence[Button] = (), placeholder: str = ""
    ) -> str:
        message = _message(body, buttons)
        try:
            if placeholder and await self._edit(key, placeholder, message):
                return placeholder
            return await self._post("sendMessage", key, message)
        except Refused as refusal:
            if body.spans and refusal.says("entit", "url"):
                pieces = body.plain().cut(MAX_TEXT_UNITS)
            elif refusal.says("too long", "too_long") and len(body.text) > _SHORTEST_HALVED:
                pieces = body.cut(units(body.text) * 2 // 3)
            else:
                raise
        for piece in pieces[:-1]:
            await self._write(key, piece, (), placeholder)
            placeholder = ""
        return await self._write(key, pieces[-1], buttons, placeholder)

    async def _edit(self, key: SessionKey, message_id: str, message: Json) -> bool:
        """False if the message is no longer there to edit."""
        target = {"chat_id": _number(key.chat_id), "message_id": _number(message_id)}
        try:
            await self._api.call("editMessageText", target | message)
        except Refused as refusal:
            if refusal.says("to edit not found", "can't be edited", "message_id_invalid"):
                return False
            if not refusal.says("not modified"):
                raise
        return True

    async def _delete(self, key: SessionKey, message_id: str) -> None:
        if message_id:
            target = {"chat_id": _number(key.chat_id), "message_id": _number(message_id)}
            with contextlib.suppress(Refused):
                await self._api.call("deleteMessage", target)

    async def _upload(self, part: Outgoing, document: Document) -> str:
        if len(document.data) > MAX_UPLOAD_BYTES:
            raise Undeliverable(f"Telegram takes files of at most {MAX_UPLOAD_BYTES >> 20} MB")
        name = re.sub(r'[\x00-\x1f\x7f"/\\]', "_", document.name)
        upload: Json = {
            "document": InputFile(document.data, name),
            "reply_markup": _keyboard(part.buttons),
        }
        caption: Part = part.body
        if units(caption.text) > MAX_CAPTION_UNITS:
            await self._write(part.key, caption)
        else:
            upload |= {"caption": caption.text, "caption_entities": caption.entities()}
        return await self._post("sendDocument", part.key, upload, TRANSFER_SECONDS)

    async def _post(self, method: str, key: SessionKey, content: Json, seconds: float = 0) -> str:
        try:
            sent = await self._api.call(method, _place(key) | content, seconds)
        except Refused as refusal:
            if not (key.thread and refusal.says("thread not found", "topic_deleted")):
                raise
            return await self._post(method, SessionKey(key.channel, key.chat_id), content, seconds)
        return str(sent["message_id"])


def _placeholder(handle: str) -> str:
    return "" if handle == DRAFT_HANDLE else handle


def _place(key: SessionKey) -> Json:
    return {"chat_id": _number(key.chat_id), "message_thread_id": _number(key.thread) or None}


def _number(text: str) -> int | str:
    """Anyone can type a key, and Telegram has the better words for a wrong one."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def _message(body: Part, buttons: Sequence[Button] = ()) -> Json:
    return {
        "text": body.text,
        "entities": body.entities(),
        "link_preview_options": _NO_LINK_PREVIEW,
        "reply_markup": _keyboard(buttons),
    }


def _keyboard(buttons: Sequence[Button]) -> Json | None:
    keys = [{"text": button.label, "callback_data": button.command} for button in buttons]
    rows = [keys[at : at + BUTTONS_IN_A_ROW] for at in range(0, len(keys), BUTTONS_IN_A_ROW)]
    return {"inline_keyboard": rows} if rows else None
