"""Ranked search over all that a chat remembers."""

from gateway.domain.sessions import Session
from gateway.domain.window import Passage
from gateway.runtime import Runtime


class Recall:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def start(self) -> None:
        """Begin background work, without making the daemon's start wait for it."""

    async def close(self) -> None: ...

    async def for_turn(self, session: Session, text: str, start: int, tokens: int) -> list[Passage]:
        """Strong hits for `text` that the window, which shows the branch from `start`, lacks."""
        return []
