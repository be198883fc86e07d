"""Where a message's text goes besides its own row. Redaction and erasure both follow it there."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence

from gateway.domain.messages import Message, Quote
from gateway.domain.sessions import Session
from gateway.store import backlog, claims, entries, erasure, homes, sessions, turns
from gateway.store.database import Signal, Tx
from gateway.store.erasure import Outline

_NOT_WORDS = re.compile(r"@\w+|[\W_]+")


def letters(text: str) -> str:
    """What is the same in a message and in a platform's quote of it: no markup, no mentions."""
    return _NOT_WORDS.sub("", text).casefold()


def replies(outline: Sequence[Outline], numbers: Collection[int]) -> set[int]:
    """The answers to these messages and the tool steps toward them, on every branch."""
    unanswered, answers = set(numbers), set()
    for message in outline:
        if message.role == "user":
            if message.parent in unanswered:  # Messages that wait together share their answer.
                unanswered.add(message.number)
        elif message.parent in unanswered or message.parent in answers:
            answers.add(message.number)
    return answers


async def quoted(
    tx: Tx, chat_id: int, gone: Iterable[Message], authors: Collection[str] = ()
) -> list[tuple[int, Message, list[Quote]]]:
    """Each message of the chat that quotes one of these: its session, itself and those quotes."""
    said = " ".join(letters(message.content) for message in gone)
    found = []
    for session_id in await homes.session_ids(tx, chat_id):
        for message in await erasure.quoting(tx, session_id):
            if quotes := [
                quote
                for quote in message.quotes
                if quote.author in authors or (letters(quote.text) or "?") in said
            ]:
                found.append((session_id, message, quotes))
    return found


async def reopen_summaries(tx: Tx, session_id: int, numbers: Collection[int]) -> int:
    """Delete the summaries that cover any of these messages, to be written anew."""
    ordered, count = sorted(numbers), 0
    for entry in await entries.of_session(tx, session_id):
        if bisect_left(ordered, entry.first_number) < bisect_left(ordered, entry.last_number + 1):
            await entries.reopen(tx, entry)
            count += 1
    return count


async def stop_turn(tx: Tx, session: Session) -> None:
    if turn := await turns.current(tx, session.id):
        await turns.finish(tx, turn.id, "stopped")
        await sessions.set_state(tx, session.id, "cancelled" if session.parent_id else "active")
        await turns.interrupt(tx, session.id)
        tx.announce(Signal.TURN, session.id)


async def renew(tx: Tx, memory_id: int, reason: str) -> list[int]:
    """Outdate all that was built from a memory or its chats. Return those chats.

    That is their prompts, their running turns, a consolidation under way, and copies on disk.
    """
    await claims.withdraw(tx, backlog.CLAIM, memory_id)
    chat_ids = [home.chat_id for home in await homes.using(tx, memory_id)]
    running = set(await turns.unattended(tx))
    for chat_id in chat_ids:
        session_ids = await homes.session_ids(tx, chat_id)
        await sessions.renew(tx, session_ids, reason)
        for session_id in running.intersection(session_ids):
            await turns.interrupt(tx, session_id)
        await homes.mark(tx, chat_id, purged=True)
    return chat_ids
