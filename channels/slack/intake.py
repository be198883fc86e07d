"""Handing messages to the core: each chat's in order, and what was missed before what is new."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Mapping
from weakref import WeakValueDictionary

import structlog

from channels.slack import backfill
from channels.slack.api import Api
from channels.slack.backfill import Gap
from channels.slack.reading import Reader, is_spoken
from gateway.domain.channel import Host, Incoming, SendError
from gateway.domain.errors import StoreUnavailable
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Json

CURSOR_SECONDS = 30.0  # between saves
OVERLAP_SECONDS = 90.0  # covers the time to notice a dead socket, and clocks that differ
RETRY_SECONDS = 5.0
PATIENCE = 5  # failures to read a gap, after which new messages no longer wait for it
BATCH = 100
# The core forgets the ids of old messages, so it cannot be left to ignore a repeat of one.
REMEMBERED_SECONDS = 86_400.0

log = structlog.get_logger()


class Intake:
    """The methods that take a payload return after the commit, or else raise."""

    def __init__(self, api: Api, reader: Reader, host: Host) -> None:
        self._api, self._reader, self._host = api, reader, host
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._preparing = asyncio.Lock()
        self._first_start = 0.0
        self._cursor = 0.0  # all that was said before this time has been handed over
        self._gap_opened = asyncio.Event()
        self.gap: Gap | None = None

    async def prepare(self) -> None:
        async with self._preparing:
            if self._first_start:
                return
            if first_start := await self._host.load("first_start"):
                self._cursor = float(await self._host.load("cursor") or first_start)
                self._first_start = float(first_start)
                self.suspect_gap()
            else:
                self._cursor = time.time()
                await self._host.save("first_start", repr(self._cursor))
                self._first_start = self._cursor

    def suspect_gap(self) -> None:
        since = max(self._cursor - OVERLAP_SECONDS, self._first_start)
        self.gap = Gap(since, failures=self.gap.failures if self.gap else 0)
        self._gap_opened.set()

    async def event(self, event: Json) -> None:
        is_edit = event.get("subtype") == "message_changed"
        # An edit of a mention is announced as a mention too.
        is_echo = event["type"] == "app_mention" and "edited" in event
        if is_echo or not is_spoken(event["message"] if is_edit else event):
            return
        chat = event["channel"]
        async with self._turn_of(chat):
            if self.gap and self.gap.failures < PATIENCE:
                await self._fill(self.gap, chat)
            try:
                if not is_edit:
                    await self._accept(await self._reader.message(chat, event, self._host.commands))
                elif edit := await self._reader.edit(event):
                    await self._accept(edit)
            except (SendError, StoreUnavailable):
                self.suspect_gap()  # Slack may send it again only after later ones, or never
                raise

    async def slash_command(self, body: Json) -> None:
        async with self._turn_of(body["channel_id"]):
            await self._accept(await self._reader.slash_command(body, self._host.commands))

    async def press(self, body: Json) -> None:
        async with self._turn_of(body["channel"]["id"]):
            await self._accept(await self._reader.press(body))

    async def keep_up(self) -> None:
        """Fill gaps and move the cursor. Run this for just as long as events can arrive."""
        while True:
            self._gap_opened.clear()
            try:
                if self.gap:
                    await self._fill_all(self.gap)
                if not self.gap and not any(turn.locked() for turn in self._turns.values()):
                    self._cursor = time.time()
                    await self._host.save("cursor", repr(self._cursor))
            except (SendError, StoreUnavailable) as error:
                log.warning("cannot catch up with Slack yet", reason=str(error))
                await asyncio.sleep(RETRY_SECONDS)
                continue
            rested_from = time.time()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CURSOR_SECONDS):
                    await self._gap_opened.wait()
            if time.time() - rested_from > OVERLAP_SECONDS:  # the machine was suspended
                self.suspect_gap()

    @contextlib.asynccontextmanager
    async def _turn_of(self, chat: str) -> AsyncIterator[None]:
        """Locks are fair, so a payload keeps its place if it queues before it awaits anything."""
        async with self._turns.setdefault(chat, asyncio.Lock()):
            await self.prepare()
            yield

    async def _accept(self, message: Incoming) -> None:
        await self._host.accept([message])

    async def _sessions(self, gap: Gap) -> Mapping[SessionKey, float]:
        if gap.sessions is None:
            gap.sessions = await self._host.known_sessions(gap.since - backfill.SESSIONS_REACH)
        return gap.sessions

    async def _fill_all(self, gap: Gap) -> None:
        known = [key.chat_id for key in await self._sessions(gap)]
        for chat in dict.fromkeys(known + await backfill.joined_chats(self._api)):
            async with self._turn_of(chat):
                if self.gap is not gap:
                    return
                await self._fill(gap, chat)
        if self.gap is gap:
            self.gap = None

    async def _fill(self, gap: Gap, chat: str) -> None:
        if chat in gap.filled:
            return
        sessions = await self._sessions(gap)
        threads = {key.thread for key in sessions if key.chat_id == chat and key.thread}
        forgotten = time.time() - REMEMBERED_SECONDS
        try:
            missed = await backfill.missed(self._api, chat, gap.since, threads)
            for start in range(0, len(missed), BATCH):
                batch = [
                    await self._reader.message(chat, message, self._host.commands)
                    for message in missed[start : start + BATCH]
                ]
                new = [m for m in batch if m.sent_at > min(sessions.get(m.key, 0), forgotten)]
                await self._host.accept(new)
        except SendError:
            gap.failures += 1
            raise
        gap.filled.add(chat)
