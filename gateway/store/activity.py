"""How busy the gateway is now, and has been. A tenant of None stands for all of them."""

import time
from dataclasses import dataclass

from gateway.store.database import Row, Tx

_CHAT = "JOIN sessions s ON s.id = x.session_id JOIN chats c ON c.id = s.chat_id"
_QUEUES = {
    "inbox": ("inbox", "received_at", "x.state = 'waiting'"),
    "running": ("turns", "started_at", "x.finished_at IS NULL AND x.state = 'running'"),
    "parked": ("turns", "started_at", "x.finished_at IS NULL AND x.state = 'parked'"),
    "outbox": ("outbox", "created_at", "x.state = 'waiting'"),
    "failed": ("outbox", "created_at", "x.state = 'failed'"),
}
QUEUES = tuple(_QUEUES)


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    channel: str
    length: int
    oldest_seconds: float


@dataclass(frozen=True, slots=True)
class Period:
    """A wait lasts from a message's receipt until its answer is ready to be sent."""

    start: float
    turns: int
    failed_turns: int
    answered_messages: int
    mean_wait: float | None
    longest_wait: float | None
    cost: float
    input_tokens: int
    cached_tokens: int


async def queues(tx: Tx, tenant: str | None = None) -> list[Queue]:
    """Those that are not empty."""
    now, found = time.time(), []
    owned, owner = _owned(tenant)
    for name, (table, since, condition) in _QUEUES.items():
        rows = await tx.rows(
            f"""SELECT c.channel, COUNT(*), MIN(x.{since}) FROM {table} x {_CHAT}
            WHERE {condition} {owned} GROUP BY c.channel""",
            *owner,
        )
        found += [Queue(name, channel, count, max(now - at, 0.0)) for channel, count, at in rows]
    return found


async def periods(
    tx: Tx, tenant: str | None, start: float, seconds: float, count: int
) -> list[Period]:
    owned, owner = _owned(tenant)

    async def grouped(figures: str, source: str, at: str, condition: str = "") -> dict[int, Row]:
        place = f"(x.{at} - ?) / ?"
        whole = place if tx.dialect == "sqlite" else f"FLOOR({place})"  # PostgreSQL's CAST rounds.
        rows = await tx.rows(
            f"""SELECT CAST({whole} AS INTEGER), {figures} FROM {source}
            WHERE x.{at} >= ? {condition} {owned} GROUP BY 1""",
            *(start, seconds, start, *owner),
        )
        return {row[0]: tuple(row)[1:] for row in rows}

    turns = await grouped(
        "COUNT(*), COUNT(CASE WHEN x.state = 'failed' THEN 1 END)", "turns x", "started_at"
    )
    waits = await grouped(
        "COUNT(*), AVG(t.finished_at - x.received_at), MAX(t.finished_at - x.received_at)",
        "inbox x JOIN turns t ON t.id = x.turn_id",
        "received_at",
        "AND x.kind = 'message' AND t.state = 'answered'",
    )
    calls = await grouped(
        "SUM(x.cost), CAST(SUM(x.input_tokens) AS BIGINT), CAST(SUM(x.cached_tokens) AS BIGINT)",
        "calls x",
        "started_at",
    )
    return [
        Period(
            start + index * seconds,
            *turns.get(index, (0, 0)),
            *waits.get(index, (0, None, None)),
            *calls.get(index, (0.0, 0, 0)),
        )
        for index in range(count)
    ]


def _owned(tenant: str | None) -> tuple[str, tuple[str, ...]]:
    if tenant is None:
        return "", ()
    return "AND (SELECT tenant FROM sessions WHERE id = x.session_id) = ?", (tenant,)
