"""Hiding messages behind an overlay, and forgetting a fact. The log keeps its rows."""

from collections import defaultdict
from collections.abc import Collection

from gateway.domain.errors import NotFound
from gateway.domain.sessions import Session
from gateway.memory import traces
from gateway.memory.editing import Editor
from gateway.memory.results import Receipt
from gateway.store import erasure, facts, log, sessions, tool_texts
from gateway.store.database import Tx
from gateway.store.facts import NO_MESSAGE, Fact

SHORTEST_REPEAT = 6  # letters; an answer that holds a shorter message does so by chance


async def redact(
    tx: Tx, session: Session, number: int, replacement: str, *, with_replies: bool
) -> Receipt:
    """The tool steps that it caused go with it, and so does an answer that repeats it."""
    found = await erasure.originals(tx, session.id, {number}) if 0 < number < 2**62 else []
    if not found:
        raise NotFound(f"{session.key} has no message #{number}.")
    said = traces.letters(found[0].content)
    answers = traces.replies(await erasure.outline(tx, session.id), {number})
    hidden = {number} | {
        message.number
        for message in await erasure.originals(tx, session.id, answers)
        if with_replies
        or message.tool_calls
        or message.role == "tool"
        or (len(said) >= SHORTEST_REPEAT and said in traces.letters(message.content))
    }
    receipt = Receipt()
    await _hide(tx, session, hidden, receipt)
    await erasure.overlay(tx, session.id, number, replacement)
    editor = await Editor.open(tx, session.memory_id)
    unfounded = await _unfounded(tx, session, hidden)
    receipt.facts = len(unfounded)
    receipt.revisions = await editor.destroy(unfounded, "withdrawn")
    await editor.save("redacted", by_person=True)
    await traces.renew(tx, session.memory_id, "redaction")
    return receipt


async def forget(tx: Tx, fact: Fact) -> Receipt:
    """Its sources and the answers that repeat it are hidden, or search would still find it."""
    receipt = Receipt(facts=1)
    sources: defaultdict[int, set[int]] = defaultdict(set)
    for cited in await facts.citations(tx, fact.id):
        if cited.number != NO_MESSAGE:
            sources[cited.session_id].add(cited.number)
    for session_id, numbers in sources.items():
        numbers |= traces.replies(await erasure.outline(tx, session_id), numbers)
    if len(traces.letters(fact.text)) >= SHORTEST_REPEAT:
        for session_id, number in await erasure.answers_holding(tx, fact.memory_id, fact.text):
            sources[session_id].add(number)
    for session_id, numbers in sources.items():
        if session := await sessions.get(tx, session_id):
            await _hide(tx, session, numbers, receipt)
    editor = await Editor.open(tx, fact.memory_id)
    receipt.revisions = await editor.destroy([fact], "forgotten")
    await editor.save("forgotten", by_person=True)
    await traces.renew(tx, fact.memory_id, "forgetting")
    return receipt


async def _hide(tx: Tx, session: Session, numbers: Collection[int], receipt: Receipt) -> None:
    gone = await erasure.originals(tx, session.id, numbers)
    for session_id, message, _ in await traces.quoted(tx, session.chat_id, gone):
        shown = await log.get(tx, session_id, message.number)
        if shown and not shown.redacted:  # An overlay of its own words withholds the quote.
            await erasure.overlay(tx, session_id, message.number, message.content)
    for message in gone:
        await erasure.overlay(tx, session.id, message.number, "")
    receipt.messages += len(gone)
    receipt.summaries += await traces.reopen_summaries(tx, session.id, numbers)
    for child_id in await tool_texts.forget(tx, session.id, numbers=numbers):
        if child := await sessions.get(tx, child_id):
            await traces.stop_turn(tx, child)
            whole = {message.number for message in await erasure.outline(tx, child_id)}
            await _hide(tx, child, whole, receipt)


async def _unfounded(tx: Tx, session: Session, hidden: Collection[int]) -> list[Fact]:
    """The learnt facts that rested on these messages, and have no source left that is visible."""
    found = []
    for family_id in (session.id, *await sessions.descendants(tx, session.id)):
        for fact in await facts.cited_in(tx, family_id):
            cited = await facts.citations(tx, fact.id)
            affected = family_id != session.id or any(
                one.session_id == session.id and one.number in hidden for one in cited
            )
            if affected and fact.origin == "learnt" and fact.memory_id == session.memory_id:
                sources = [await log.get(tx, one.session_id, one.number) for one in cited]
                if all(source is None or source.redacted for source in sources):
                    found.append(fact)
    return list(dict.fromkeys(found))
