import pytest

from gateway.conversation import asking, delivery, progress, queueing
from gateway.domain import workers
from tests.support.models import Gate


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(asking, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(asking, "LONGEST_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(delivery, "FIRST_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(progress, "TYPING_AFTER", 0.01)
    monkeypatch.setattr(queueing, "HOLD_SECONDS", 0.2)
    monkeypatch.setattr(workers, "STORE_RETRY_SECONDS", 0.02)


@pytest.fixture(autouse=True)
def gate(gateway):
    return Gate(gateway.model)
