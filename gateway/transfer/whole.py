"""Sessions with all that belongs to them, as a folder that an import reads."""

from dataclasses import asdict

from gateway.domain.paths import file_name
from gateway.domain.sessions import SHARED_MEMORY_ID, Session
from gateway.store import belongings, media, revisions, sessions, transfer
from gateway.store.database import Database
from gateway.transfer import memories
from gateway.transfer.exporting import header_line, message_lines
from gateway.transfer.lines import encode
from gateway.transfer.places import Place


async def export_session(db: Database, session: Session, place: Place) -> None:
    for digest in await db.read(transfer.media_of, session.id):
        if found := await db.read(media.get, digest):
            with place.write(f"media/{digest}") as file:
                file.write(found[1])
    ancestors = [session]
    while (above := ancestors[-1].parent_id) and (parent := await db.read(sessions.get, above)):
        ancestors.append(parent)
    header = header_line(
        session,
        parent=str(ancestors[1].key) if ancestors[1:] else "",
        belongings=asdict(await db.read(belongings.load, session)),
    )
    folder = "sessions/" + "subagents/" * len(ancestors[1:])
    with place.write(f"{folder}{file_name(str(session.key))}.jsonl") as file:
        file.write(encode(header))
        async for line in message_lines(db, session, originals=True):
            file.write(line)


async def export_memory(db: Database, session: Session, place: Place) -> None:
    memory = await db.read(memories.load, session)
    if memory.content or memory.facts:
        with place.write(f"memory/chats/{file_name(session.key.chat)}.json") as file:
            file.write(encode(asdict(memory)))


async def export_shared_memory(db: Database, place: Place) -> None:
    """Like another program's global memory, it is imported only where the admin says."""
    if content := (await db.read(revisions.current, SHARED_MEMORY_ID)).content:
        with place.write("memory/MEMORY.md") as file:
            file.write(content.encode())
