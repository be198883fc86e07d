"""Filling a store from a backup or from SQLite. The caller holds the state's lock."""

import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from gateway.domain.errors import BadInput, ChatkeepError
from gateway.settings.root import Settings
from gateway.store import tables
from gateway.store.database import Database, Tx
from gateway.store.opening import open_database
from gateway.store.sqlite import FILE_NAME, SqliteDatabase
from gateway.transfer.archive import Archive, Manifest, OnRows, dump, load
from gateway.transfer.places import sync_folder

_FOLDERS = ("memory", "agents")
# The write-ahead log goes last: a database that is left without it has lost rows.
_DATABASE = (FILE_NAME, f"{FILE_NAME}-shm", f"{FILE_NAME}-wal")


async def restore(settings: Settings, archive: Archive, on_rows: OnRows) -> Path | None:
    """Return the folder that holds what was replaced. The memory files are then to be written."""
    with _scratch(settings) as scratch:
        async with _upgraded(archive, scratch) as current:
            if settings.store.url:
                async with open_database(settings) as db:
                    await db.write(_load_when_stopped, current, on_rows)
                return _set_aside(settings.state_dir, _FOLDERS)
            # The present database is not even opened, since it may be the reason for the restore.
            async with _sqlite(scratch / FILE_NAME) as db:
                await db.write(load, current, on_rows)
        aside = _set_aside(settings.state_dir, _FOLDERS + _DATABASE)
        (scratch / FILE_NAME).rename(settings.state_dir / FILE_NAME)
        sync_folder(settings.state_dir)
        return aside


async def migrate(settings: Settings, on_rows: OnRows) -> Manifest:
    """Copy the state's SQLite database, which stays as it is, into the configured PostgreSQL."""
    source = settings.state_dir / FILE_NAME
    if not settings.store.url:
        raise BadInput("Set url under [store] to the PostgreSQL database first.")
    if not source.exists():
        raise BadInput(f"There is no {source} to move.")
    async with open_database(settings) as db:
        if not await db.read(tables.is_unused):
            raise BadInput("The PostgreSQL database already holds chats. Use an empty one.")
        with _scratch(settings) as scratch:
            async with _dumped(source, scratch, on_rows) as archive:
                await db.write(_load_when_stopped, archive, on_rows)
    return archive.manifest


async def _load_when_stopped(tx: Tx, archive: Archive, on_rows: OnRows) -> None:
    if await tables.has_live_node(tx):
        raise BadInput("A daemon is using this database. Stop chatkeep on every node first.")
    await load(tx, archive, on_rows)


@asynccontextmanager
async def _upgraded(archive: Archive, scratch: Path) -> AsyncIterator[Archive]:
    """An older backup is loaded under its own schema, and then migrated as any store would be."""
    if archive.is_current:
        yield archive
        return
    old, path = archive.manifest, scratch / "older.db"
    tables.build_older(path, old.migrations, old.tables, archive.batches, old.counters)
    async with _dumped(path, scratch, int) as current:
        yield current


@asynccontextmanager
async def _dumped(path: Path, scratch: Path, on_rows: OnRows) -> AsyncIterator[Archive]:
    with tempfile.TemporaryFile(dir=scratch) as file:
        async with _sqlite(path) as db:
            await db.read(dump, file, on_rows)
        yield Archive(file, f"The copy of {path}")


@asynccontextmanager
async def _sqlite(path: Path) -> AsyncIterator[Database]:
    db = await SqliteDatabase.open(path)
    try:
        yield db
    finally:
        await db.close()


@contextmanager
def _scratch(settings: Settings) -> Iterator[Path]:
    folder = settings.state_dir / "copying"
    shutil.rmtree(folder, ignore_errors=True)  # left by a run that was killed
    try:
        folder.mkdir(0o700)
        yield folder
    except OSError as error:
        raise ChatkeepError(f"Cannot write in {settings.state_dir}: {error.strerror}.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _set_aside(state_dir: Path, names: tuple[str, ...]) -> Path | None:
    present = [state_dir / name for name in names if (state_dir / name).exists()]
    if not present:
        return None
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("before-restore-%Y%m%d-"), dir=state_dir))
    for path in present:
        path.rename(aside / path.name)
    return aside
