"""Looking terms up in the full-text index. Ranking is the same for both databases, and not here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.domain.sessions import SHARED_MEMORY_ID, Session
from gateway.store import search
from gateway.store.database import Tx, marks

_COLUMNS = "e.id, e.session_id, e.number, e.at, e.speaker, e.asks, ' ' || e.terms || ' '"


class Entry(NamedTuple):
    id: int
    session_id: int | None
    number: int | None  # only a message has one
    at: float
    speaker: str
    asks: int
    terms: str  # each has a space on both sides


@dataclass(frozen=True, slots=True)
class Reach:
    """All that a chat may search."""

    scopes: list[str]
    size: int  # in messages
    unindexed: list[Entry]  # those that the index has not taken yet


async def reaches_beyond(tx: Tx, session: Session) -> bool:
    """Does its memory hold other sessions, or facts that are not in MEMORY.md?"""
    return bool(
        await tx.value(
            """SELECT EXISTS (
                SELECT 1 FROM chats c JOIN sessions s ON s.chat_id = c.id
                WHERE c.memory_id = ? AND s.id <> ? AND s.parent_id IS NULL
            ) OR EXISTS (SELECT 1 FROM facts WHERE memory_id IN (?, ?) AND state = 'archived')""",
            *(session.memory_id, session.id, session.memory_id, SHARED_MEMORY_ID),
        )
    )


async def reach(tx: Tx, session: Session) -> Reach:
    # The chat's memory is read afresh, since it may have parted from another's a moment ago.
    chats = await tx.rows(
        """SELECT c.id, c.memory_id, SUM(s.last_number) FROM chats c
        JOIN sessions s ON s.chat_id = c.id AND s.parent_id IS NULL
        WHERE c.memory_id = (SELECT memory_id FROM chats WHERE id = ?)
        GROUP BY c.id, c.memory_id""",
        session.chat_id,
    )
    memories = {SHARED_MEMORY_ID, *(chat[1] for chat in chats)}
    scopes = [f"c{chat[0]}" for chat in chats] + [f"m{memory}" for memory in memories]
    return Reach(scopes, sum(int(chat[2]) for chat in chats), await _unindexed(tx, scopes))


async def matching(tx: Tx, reach: Reach, groups: Sequence[Sequence[str]], limit: int) -> list[int]:
    """Entries that hold a term of every group, and if there are too many, the newest."""
    fresh = reach.unindexed
    for group in groups:
        needles = [f" {term} " for term in group]
        fresh = [entry for entry in fresh if any(map(entry.terms.__contains__, needles))]
    if tx.dialect == "sqlite":
        quote, either, both = '"', " OR ", " AND "
        sql = (
            "SELECT rowid FROM search_index WHERE search_index MATCH ? ORDER BY rowid DESC LIMIT ?"
        )
    else:
        quote, either, both = "'", " | ", " & "
        sql = """SELECT id FROM search_entries WHERE search_tokens(scope, terms) @@ ?::text::tsquery
            ORDER BY id + 0 DESC LIMIT ?"""
    expression = either.join(
        both.join(
            f"({either.join(f'{quote}{scope}x{term}{quote}' for term in group)})"
            for group in groups
        )
        for scope in reach.scopes
    )
    found = [entry.id for entry in fresh] + await tx.column(sql, expression, limit)
    return found[:limit]


async def around(tx: Tx, reach: Reach, ids: Collection[int], span: int) -> list[Entry]:
    """These entries, and the messages within `span` of each."""
    if not ids:
        return []
    listed = marks(list(ids))
    rows = await tx.rows(
        f"""SELECT {_COLUMNS} FROM search_entries e WHERE e.terms <> '' AND e.id IN (
            SELECT COALESCE(near.id, seed.id) FROM search_entries seed
            LEFT JOIN search_entries near ON near.session_id = seed.session_id
                AND near.number BETWEEN seed.number - {span} AND seed.number + {span}
            WHERE seed.id IN ({listed}))""",
        *ids,
    )
    stubs = {entry.id: entry for entry in reach.unindexed if entry.id in ids}
    return list((stubs | {row[0]: Entry._make(row) for row in rows}).values())


async def _unindexed(tx: Tx, scopes: Sequence[str]) -> list[Entry]:
    entries, within = [], f"scope IN ({marks(scopes)})"
    if tx.dialect == "sqlite":
        rows = await tx.rows(
            f"""SELECT {_COLUMNS} FROM search_entries e WHERE {within} AND terms <> ''
            AND id > (SELECT entry_id FROM search_cursor) ORDER BY id DESC""",
            *scopes,
        )
        entries = [Entry._make(row) for row in rows]
    stubs = await tx.column(
        f"SELECT id FROM search_entries WHERE terms IS NULL AND {within} LIMIT ?",
        *(*scopes, search.STUB_BATCH),
    )
    for entry_id, item in (await search.items(tx, stubs)).items():
        speaker, asks, terms = search.analyse(item.text, item.sender, item.at)
        entries.append(
            Entry(entry_id, item.session_id, item.number, item.at, speaker, asks, f" {terms} ")
        )
    return entries
