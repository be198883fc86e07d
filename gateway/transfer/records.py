"""What every format is read into: a header, and then the entries of its session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, tzinfo

from gateway.domain.errors import BadInput
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json, Message


@dataclass(slots=True)
class Header:
    key: SessionKey
    format: str
    created_at: float = 0.0
    updated_at: float = 0.0
    metadata: Json = field(default_factory=dict)
    last_consolidated: int = 0
    leaf: int | None = None  # None: the last message; 0: a new conversation has begun
    private: bool | None = None  # None: guessed from the key
    parent: str = ""  # the key of the session whose subagent this is
    belongings: Json = field(default_factory=dict)  # see gateway.store.belongings


@dataclass(frozen=True, slots=True)
class Entry:
    """A message, numbered as in its source. Its time is 0 if the source gives none."""

    message: Message
    person: str = ""  # channel:user_id
    undone: bool = False
    redaction: str | None = None


Records = Iterator[Header | Entry]


@dataclass(frozen=True, slots=True)
class Reading:
    """The admin's choices for an import, and the way to tell them something."""

    warn: Callable[[str], None]
    timezone: tzinfo = UTC  # of times that name none
    key: SessionKey | None = None
    skip_bad: bool = False

    def bad(self, where: str, problem: str) -> None:
        if not self.skip_bad:
            raise BadInput(
                f"{where}: {problem}. Correct it, or pass --skip-bad. "
                "Importing again continues from here, and adds nothing twice."
            )
        self.warn(f"{where}: {problem}. Skipped.")
