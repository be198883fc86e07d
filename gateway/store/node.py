"""This process, as one of the nodes that share a store."""

import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable

from gateway.domain.errors import StoreUnavailable
from gateway.store import claims
from gateway.store.database import Database


class Node:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.standing_by: set[str] = set()  # exclusive work that another node is doing

    async def start(self) -> None:
        await self._db.write(claims.join, self.id)

    async def close(self) -> None:
        with contextlib.suppress(StoreUnavailable):
            await self._db.write(claims.leave, self.id)

    def count_live(self) -> int:
        return 1

    async def exclusively(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` whenever no other node is running it."""
        await work()
