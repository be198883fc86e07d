"""`chatkeep sessions export` and `chatkeep sessions import`."""

import asyncio
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import typer

from gateway.cli import common, output
from gateway.domain.errors import BadInput
from gateway.domain.keys import SessionKey
from gateway.store import sessions

app = typer.Typer()


@app.command("export")
def export(key: str) -> None:
    """Print a session as JSON Lines."""
    from gateway.transfer import exporting, lines

    async def run() -> None:
        async with common.reader(common.load_config()) as db:
            session = await db.read(sessions.require, SessionKey.parse(key))
            sys.stdout.buffer.write(lines.encode(exporting.header_line(session)))
            async for line in exporting.message_lines(db, session):
                sys.stdout.buffer.write(line)

    asyncio.run(run())


@app.command("import")
def import_(path: Path) -> None:
    """Read a session from JSON Lines."""
    from gateway.admin.operations import transfer
    from gateway.transfer import batches, importing, jsonl, records

    config = common.load_config()
    reading = records.Reading(lambda t: typer.echo(t, err=True), ZoneInfo(config.current.timezone))

    def read() -> records.Records:
        try:
            with common.as_invoker():
                file = path.open("rb")
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
        with file:
            yield from jsonl.read(file, str(path), reading)

    async def run() -> None:
        async with common.writer(config) as writer, common.reader(config) as db:

            async def send(batch: batches.Batch) -> None:
                await writer.call(transfer.store_batch, vars(batch))

            importer = importing.Importer(db, send)
            await importer.run(read)
        for one in importer.outcomes.values():
            output.print_text(f"{one.key}: added {one.added} of {one.messages} messages.")

    asyncio.run(run())
