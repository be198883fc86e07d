"""What people do on the Telegram stand-in."""

import itertools
import re
import time
from collections import defaultdict

from tests.servers.telegram_rules import units

_DETECTED = re.compile(r"(?<![\w/])(?:/\w+(?:@\w+)?|@\w+)")


def person(user_id, name=None):
    return {"id": user_id, "is_bot": False, "first_name": name or f"User{user_id}"}


def group(chat_id=-1001, title="Team", *, forum=False, kind="supergroup"):
    return {"id": chat_id, "type": kind, "title": title} | ({"is_forum": True} if forum else {})


def topic(thread_id):
    """The fields of a message in a forum topic, for `say`."""
    return {"message_thread_id": thread_id, "is_topic_message": True}


class People:
    """Part of TelegramServer. Each action returns its update, which `deliver` can repeat."""

    def __init__(self):
        self.files = {}  # file id: bytes
        self.next_update_id = 800_000
        self._known_chats = {}
        self._moved = {}
        self._message_ids = defaultdict(lambda: itertools.count(1))
        self._serial = itertools.count(1)

    def skip_ids(self, chat_id, count):
        """As if that many messages had come before."""
        self._message_ids[chat_id] = itertools.count(count + 1)

    def push(self, **content):
        self.next_update_id += 1
        return self.deliver({"update_id": self.next_update_id} | content)

    def say_now(self, user_id, text, chat=None, **fields):
        """`say`, for hooks that cannot await."""
        chat = chat or {"id": user_id, "type": "private", "first_name": f"User{user_id}"}
        self._known_chats[chat["id"]] = chat
        message = {
            "message_id": next(self._message_ids[chat["id"]]),
            "date": int(time.time()),
            "chat": chat,
            "from": person(user_id),
        }
        return self.push(message=message | _worded(text, fields) | fields)

    async def say(self, user_id, text, chat=None, **fields):
        """`text` becomes the caption if the fields hold a file."""
        return self.say_now(user_id, text, chat, **fields)

    async def photo(self, user_id, data, caption=None, chat=None, **fields):
        sizes = [
            self._file(b"thumbnail", width=90, height=60),
            self._file(data, width=1280, height=853),
        ]
        return await self.say(user_id, caption, chat, photo=sizes, **fields)

    async def album(self, user_id, photos, caption=None, chat=None, **fields):
        fields["media_group_id"] = str(next(self._serial))
        return [
            await self.photo(user_id, data, None if index else caption, chat, **fields)
            for index, data in enumerate(photos)
        ]

    async def document(
        self, user_id, name, data, caption=None, chat=None, mime="text/plain", **fields
    ):
        document = self._file(data, file_name=name, mime_type=mime)
        return await self.say(user_id, caption, chat, document=document, **fields)

    async def voice(self, user_id, data, chat=None, **fields):
        voice = self._file(data, duration=2, mime_type="audio/ogg")
        return await self.say(user_id, None, chat, voice=voice, **fields)

    async def reply(self, user_id, text, chat_id, shown, **fields):
        """Answer one of the bot's messages."""
        original = self._as_message(chat_id, shown)
        fields = (topic(shown.topic) if shown.topic else {}) | fields
        return await self.say(user_id, text, original["chat"], reply_to_message=original, **fields)

    async def edit(self, update, text):
        message = update["message"]
        changes = _worded(text, message) | {"edit_date": int(time.time())}
        return self.push(edited_message=message | changes)

    async def press(self, user_id, label, chat_id=None):
        """Press the newest button whose label holds `label`."""
        chat_id = chat_id or user_id
        shown, data = [
            (shown, data)
            for shown in self.messages(chat_id)
            for text, data in shown.buttons.items()
            if label in text
        ][-1]
        query = {"id": str(next(self._serial)), "from": person(user_id), "chat_instance": "1"}
        message = self._as_message(chat_id, shown)
        return self.push(callback_query=query | {"message": message, "data": data})

    async def migrate(self, user_id, chat, new_id, *, announce=True):
        """Turn a group into a supergroup, and return that."""
        moved = chat | {"id": new_id, "type": "supergroup"}
        self._moved[chat["id"]] = new_id
        if announce:
            await self.say(user_id, None, chat, migrate_to_chat_id=new_id)
            await self.say(user_id, None, moved, migrate_from_chat_id=chat["id"])
        return moved

    def _file(self, data, **fields):
        file_id = f"file{next(self._serial)}"
        self.files[file_id] = data
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(data)} | fields


def _worded(text, fields):
    if text is None:
        return {}
    entities = [
        {
            "type": "mention" if found[0][0] == "@" else "bot_command",
            "offset": units(text[: found.start()]),
            "length": units(found[0]),
        }
        for found in (_DETECTED.finditer(text) if "@" in text or "/" in text else ())
    ]
    if fields.keys() & {"photo", "document", "voice", "audio", "video"}:
        return {"caption": text, "caption_entities": entities}
    return {"text": text, "entities": entities}
