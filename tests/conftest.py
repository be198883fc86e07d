import pytest

from gateway.store.sqlite import SqliteDatabase


@pytest.fixture
async def db(tmp_path):
    """An empty store."""
    database = await SqliteDatabase.open(tmp_path / "chatkeep.db")
    yield database
    await database.close()
