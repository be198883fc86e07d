"""The full-text index over messages, facts and summaries."""

from collections.abc import Sequence

from gateway.domain.messages import Message
from gateway.domain.window import Passage, Source
from gateway.store.database import Tx


async def appended(tx: Tx, session_id: int, messages: Sequence[Message]) -> None:
    """Called in the transaction that stores these messages."""


async def passages(tx: Tx, sources: Sequence[Source]) -> list[Passage]:
    """The text of each source that still exists and is not hidden, in the order given."""
    return []


async def forget_messages(tx: Tx, session_id: int, numbers: Sequence[int]) -> None:
    """Never find these messages again, although they stay in the log: for `/forget N`.

    Redaction, `/undo`, erasure, and changes to facts and summaries need no call: the database's
    triggers and cascades follow them.
    """


async def forget_session(tx: Tx, session_id: int) -> None:
    """Never find the session's present messages and summaries again."""


async def purge(tx: Tx) -> None:
    """Drop the words of deleted rows from the index. Erasure calls this before `db.scrub()`."""
