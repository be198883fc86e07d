"""The names by which people and programs refer to a session."""

import re
from dataclasses import dataclass
from typing import Self

from gateway.domain.errors import BadInput

MAX_KEY_LENGTH = 255
_KEY = re.compile(r"([A-Za-z][\w-]*):([^:\x00-\x1f\x7f]+)(?::([^\x00-\x1f\x7f]+))?", re.ASCII)


@dataclass(frozen=True, slots=True)
class SessionKey:
    """`channel:chat_id`, with `:thread` added for a forum topic or a Slack thread."""

    channel: str
    chat_id: str
    thread: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _KEY.fullmatch(text.strip()) if len(text) <= MAX_KEY_LENGTH else None
        if not match:
            raise BadInput(
                f"{text[:80]!r} is not a session key. Write channel:chat_id or "
                f"channel:chat_id:thread, such as telegram:123456, "
                f"in at most {MAX_KEY_LENGTH} characters."
            )
        return cls(match[1], match[2], match[3] or "")

    @property
    def chat(self) -> str:
        """The key of the chat, which all of its threads share."""
        return f"{self.channel}:{self.chat_id}"

    def __str__(self) -> str:
        return f"{self.chat}:{self.thread}" if self.thread else self.chat
