"""Ranked search over all that a chat remembers."""

from dataclasses import dataclass
from typing import Literal

from gateway.domain.sessions import Session
from gateway.domain.window import Passage
from gateway.runtime import Runtime

MAX_HITS = 100


@dataclass(frozen=True, slots=True)
class Hit:
    """Its fields are JSON, so `dataclasses.asdict` gives the shape that programs get."""

    kind: Literal["message", "fact", "summary"]
    session: str  # the key of the session that it is in; empty for a fact
    number: int | None  # a message's number in that session
    at: float
    speaker: str  # a name, or the role; empty for facts and summaries
    text: str  # of a long text, the part that matches
    score: float

    def describe(self, timezone: str) -> str:
        """One line of plain text: what it is, when, who, and the words."""
        return self.text


class Recall:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def start(self) -> None:
        """Begin background work, without making the daemon's start wait for it."""

    async def close(self) -> None: ...

    async def search(self, session: Session, query: str, limit: int = 10) -> list[Hit]:
        """The best hits in the memory of the session's chat. Any text is a valid query."""
        return []

    async def for_turn(self, session: Session, text: str, start: int, tokens: int) -> list[Passage]:
        """Strong hits for `text` that the window, which shows the branch from `start`, lacks."""
        return []
