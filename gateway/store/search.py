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
