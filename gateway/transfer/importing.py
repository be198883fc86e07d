"""The reading half of an import: work out what the store lacks, and send that in batches."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

from gateway.domain.errors import Superseded
from gateway.domain.keys import SessionKey
from gateway.store import sessions
from gateway.store.database import Database
from gateway.store.matching import Matcher
from gateway.transfer.batches import Batch
from gateway.transfer.exporting import stored_in
from gateway.transfer.lines import to_line
from gateway.transfer.records import Entry, Header, Records

BATCH_MESSAGES = 500
BATCH_CHARACTERS = 2 << 20
ATTEMPTS = 6
RETRY_SECONDS = 2.0


@dataclass(slots=True)
class Outcome:
    key: str
    format: str
    messages: int = 0
    added: int = 0


@dataclass(slots=True)
class Importer:
    db: Database
    send: Callable[[Batch], Awaitable[None]]
    outcomes: dict[str, Outcome] = field(default_factory=dict)

    async def run(self, read: Callable[[], Records]) -> None:
        """If a session changes meanwhile, read again: what was stored is then passed over."""
        for _ in range(ATTEMPTS - 1):
            try:
                return await self._pass(read())
            except Superseded:
                await asyncio.sleep(RETRY_SECONDS)
        return await self._pass(read())

    async def _pass(self, records: Records) -> None:
        merge = None
        with ExitStack() as stack:
            for record in records:
                if isinstance(record, Entry):
                    assert merge
                    await merge.add(record)
                    continue
                if merge:
                    await merge.finish()
                stack.close()
                key = str(record.key)
                outcome = self.outcomes.setdefault(key, Outcome(key, record.format))
                merge = _Merge(record, self.send, outcome, stack.enter_context(closing(Matcher())))
                await merge.start(self.db)
            if merge:
                await merge.finish()


def looks_private(key: SessionKey) -> bool:
    """A guess, which the chat's first real message corrects."""
    group_marks = {"telegram": ("-",), "slack": ("C", "G")}
    return not key.chat_id.startswith(group_marks.get(key.channel, ()))


class _Numbering:
    """From a source's numbers to the store's. Kept as runs, of which there are few."""

    def __init__(self) -> None:
        self._runs: list[list[int]] = []  # first, last, shift, root

    def add(self, source: int, number: int, root: int) -> None:
        if self._runs and self._runs[-1][1:] == [source - 1, number - source, root]:
            self._runs[-1][1] = source
        else:
            self._runs.append([source, source, number - source, root])

    def find(self, source: int | None) -> tuple[int, int]:
        """Its number and its root, or zeros."""
        if source and (index := bisect_right(self._runs, source, key=lambda run: run[0])):
            _, last, shift, root = self._runs[index - 1]
            if source <= last:
                return source + shift, root
        return 0, 0


class _Merge:
    """One source's messages going into one session."""

    def __init__(
        self,
        header: Header,
        send: Callable[[Batch], Awaitable[None]],
        outcome: Outcome,
        matcher: Matcher,
    ) -> None:
        self._header, self._send, self._outcome, self._matcher = header, send, outcome, matcher
        self._numbering = _Numbering()
        self._last = self._characters = 0
        self._leaf: int | None = None
        self._leads = True  # the source continues the session's current conversation
        self._earliest, self._latest = float("inf"), 0.0

    async def start(self, db: Database) -> None:
        self._outcome.messages = 0
        if session := await db.read(sessions.find, self._header.key):
            self._last, self._leaf = session.last_number, session.leaf
            self._leads = not session.last_number
            async for stored in stored_in(db, session):
                forms = [stored.original] + [stored.shown] * stored.shown.redacted
                self._matcher.add((form, stored.root) for form in forms)
        self._batch = self._new_batch()

    async def add(self, entry: Entry) -> None:
        message, source = entry.message, entry.message.number
        self._outcome.messages += 1
        parent, root = self._numbering.find(message.parent)
        if found := self._matcher.take(message, parent):
            self._numbering.add(source, *found)
            self._leads |= found[0] == self._leaf
            return
        if len(self._batch.lines) >= BATCH_MESSAGES or self._characters >= BATCH_CHARACTERS:
            await self._flush()
        number, at = max(self._last + 1, source), message.at or time.time()
        self._numbering.add(source, number, root or number)
        placed = replace(message, number=number, parent=parent or None, at=at)
        line = to_line(Entry(placed, entry.person, entry.undone, entry.redaction), self._last)
        self._batch.lines.append(line)
        self._batch.roots.append(root or number)
        if source <= self._header.last_consolidated:
            self._batch.consolidated = number
        if self._leads:
            self._batch.leaf = number
        self._last, self._characters = number, self._characters + len(str(line))
        self._earliest, self._latest = min(self._earliest, at), max(self._latest, at)

    async def finish(self) -> None:
        if self._leads and self._header.leaf is not None:
            self._batch.leaf = self._numbering.find(self._header.leaf)[0]
        await self._flush()

    async def _flush(self) -> None:
        batch, header = self._batch, self._header
        batch.created_at = header.created_at or min(self._earliest, time.time())
        batch.updated_at = header.updated_at or self._latest or batch.created_at
        await self._send(batch)
        self._outcome.added += len(batch.lines)
        self._batch, self._characters = self._new_batch(), 0

    def _new_batch(self) -> Batch:
        header = self._header
        private = looks_private(header.key) if header.private is None else header.private
        return Batch(str(header.key), private, header.parent, 0, 0, header.metadata, self._last)
