"""What the bot has repeated of erased words: to other people, in other threads, in linked chats."""

from collections.abc import Iterable, Set
from dataclasses import replace

from gateway.domain.messages import Message
from gateway.domain.sessions import Session
from gateway.memory import gists, traces
from gateway.store import entries, erasure, inbox, tool_texts
from gateway.store.database import Tx
from gateway.store.erasure import ERASED
from gateway.store.inbox import Kind

SHORTEST_WORD = 3  # ASCII characters; a shorter word, such as a list's number, recurs by chance


async def remove(tx: Tx, chat_id: int, erased: Iterable[tuple[float, str]]) -> int:
    """Take out each sentence with a word that the bot can only have had from the erased texts.

    Each text comes with its time. Return how many summaries are to be written anew.
    """
    first_heard: dict[str, float] = {}
    for at, text in sorted(erased, reverse=True):
        first_heard |= dict.fromkeys(gists.stems(text), at)
    secret = {stem for stem in first_heard if len(stem) >= SHORTEST_WORD or not stem.isascii()}
    suspects = [(session, list[Message]()) for session in await traces.sessions_of(tx, chat_id)]
    for session, suspected in suspects:
        async for message in traces.whole_log(tx, session.id):
            held = secret & gists.stems(traces.whole_text(message))
            if _is_a_persons(session, message):
                secret -= held
            else:
                secret -= {stem for stem in held if message.at < first_heard[stem]}
            if held or message.quotes:
                suspected.append(message)
    reopened = 0
    for session, suspected in suspects:
        await erasure.clear_errors(tx, session.id)
        if secret:
            reopened += await _clean_session(tx, session, suspected, secret)
    return reopened


def _is_a_persons(session: Session, message: Message) -> bool:
    return message.role == "user" and session.parent_id is None


async def _clean_session(
    tx: Tx, session: Session, suspected: list[Message], secret: Set[str]
) -> int:
    def clean(text: str) -> str:
        return gists.without(text, lambda said: bool(said & secret), ERASED)

    def holds(text: str) -> bool:
        return bool(secret & gists.stems(text))

    answers = set()
    for old in suspected:
        new = replace(old, quotes=tuple(replace(q, text=clean(q.text)) for q in old.quotes))
        if not _is_a_persons(session, old) and holds(traces.whole_text(old)):
            calls = tuple(replace(call, arguments="{}") for call in old.tool_calls)
            new = replace(new, content=clean(old.content), tool_calls=calls, replay=None)
            answers.add(old.number)
        if new != old:
            await erasure.rewrite(tx, session.id, new)
    for number, text in await erasure.replacements(tx, session.id):
        if number in answers:
            await erasure.overlay(tx, session.id, number, clean(text))
    await tool_texts.forget(tx, session.id, numbers=answers, keep_jobs=True)
    for entry in await inbox.waiting(tx, session):
        said = entry.message
        text = clean(said.text) if entry.kind in (Kind.POST, Kind.TASK) else said.text
        quotes = [replace(quote, text=clean(quote.text)) for quote in said.quotes]
        await erasure.rewrite_waiting(tx, entry.id, text, quotes)
    await erasure.rewrite_unsent(tx, session.id, clean)
    reopened = await traces.reopen_summaries(tx, session.id, answers)
    for summary in await entries.of_session(tx, session.id):
        if summary.root and holds(summary.text):
            await entries.reopen(tx, summary)
            reopened += 1
    return reopened
