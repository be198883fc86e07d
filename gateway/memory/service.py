"""Memory, as the rest of chatkeep sees it."""

from collections.abc import Mapping, Sequence

from gateway.domain.sessions import Person, Session
from gateway.memory.results import Outcome, Receipt
from gateway.runtime import Runtime
from gateway.store.revisions import Revision


class Memory:
    """Wherever a session may be None, that names the memory that all chats share."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def start(self) -> None:
        """Begin background work, without making the daemon's start wait for it."""

    async def close(self) -> None: ...

    async def refresh(self, session: Session) -> bool:
        """Read back hand edits to the chat's memory or the shared one. True if there were any."""
        return False

    async def consolidate_all(self) -> None:
        """The scheduled run: each session with something new, unless it is backing off."""
        raise NotImplementedError

    async def consolidate(self, session_id: int) -> Outcome:
        """Consolidate one session now, whatever its back-off. A failure is in the outcome."""
        raise NotImplementedError

    async def remember(
        self, session: Session, text: str, *, person: Person | None, sources: Sequence[int] = ()
    ) -> int:
        """The model's tool. Add a fact unless it is known, and return its number.

        `sources` are numbers of this session's messages. Raises BadInput. Prompts are not renewed.
        """
        raise NotImplementedError

    async def read(self, session: Session | None) -> Revision:
        """The current MEMORY.md, with any hand edit read back."""
        raise NotImplementedError

    async def replace(self, session: Session | None, content: str, *, base: int) -> Revision:
        """Save a hand edit of the revision `base`. Raises BadInput if that is no longer current."""
        raise NotImplementedError

    async def revisions(self, session: Session | None, limit: int = 100) -> list[Revision]:
        """Newest first."""
        raise NotImplementedError

    async def difference(self, session: Session | None, new: int, old: int | None = None) -> str:
        """A unified diff up to the revision `new`, from `old` or else from the one before it."""
        raise NotImplementedError

    async def restore(self, session: Session | None, revision_id: int) -> Revision:
        """Make an earlier revision's content the current one, as a new revision."""
        raise NotImplementedError

    async def import_text(
        self, session: Session | None, memory: str = "", history: str = ""
    ) -> tuple[int, int]:
        """Add what is new in another program's two files. Return the facts and entries added."""
        raise NotImplementedError

    async def erase_older(self, cutoffs: Mapping[int, float]) -> Receipt:
        """For each session's id, erase the messages from before a time. One scrub serves all."""
        raise NotImplementedError

    async def rewrite_files(self) -> None:
        """Write every file afresh from the store, and read none back: for after a restore."""
        raise NotImplementedError
