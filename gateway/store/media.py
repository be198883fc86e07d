"""The bytes of attachments, stored once under their hash. In the database, every node has them."""

import hashlib
import time

from gateway.store.database import Tx


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


async def put(tx: Tx, digest: str, mime: str, data: bytes) -> None:
    await tx.execute(
        """INSERT INTO media (digest, mime, created_at, data) VALUES (?, ?, ?, ?)
        ON CONFLICT (digest) DO NOTHING""",
        *(digest, mime, time.time(), data),
    )


async def get(tx: Tx, digest: str) -> tuple[str, bytes] | None:
    """Its type and its bytes."""
    row = await tx.row("SELECT mime, data FROM media WHERE digest = ?", digest)
    return (row["mime"], row["data"]) if row else None


async def delete_unused(tx: Tx, *, created_before: float = float("inf")) -> int:
    return await tx.execute(
        """DELETE FROM media WHERE created_at < ?
        AND NOT EXISTS (SELECT 1 FROM media_uses u WHERE u.digest = media.digest)""",
        created_before,
    )
