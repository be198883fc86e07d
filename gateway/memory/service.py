"""Memory, as the rest of chatkeep sees it."""

from gateway.domain.sessions import Session
from gateway.runtime import Runtime


class Memory:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def start(self) -> None:
        """Begin background work, without making the daemon's start wait for it."""

    async def close(self) -> None: ...

    async def refresh(self, session: Session) -> bool:
        """Read back hand edits to the chat's memory or the shared one. True if there were any."""
        return False
