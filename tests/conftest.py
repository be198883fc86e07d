import pytest

from gateway.conversation import pipeline
from gateway.store.sqlite import SqliteDatabase
from tests.support.gateway import Gateway


@pytest.fixture
async def db(tmp_path):
    """An empty store."""
    database = await SqliteDatabase.open(tmp_path / "chatkeep.db")
    yield database
    await database.close()


@pytest.fixture
async def gateway(tmp_path, monkeypatch):
    """A configured chatkeep that has not been started, and its stand-in servers."""
    monkeypatch.setattr(pipeline, "DRAIN_TURNS_SECONDS", 0.2)
    monkeypatch.setattr(pipeline, "DRAIN_DELIVERY_SECONDS", 1)
    async with Gateway(tmp_path) as instance:
        yield instance
