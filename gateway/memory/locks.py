"""A lock for each subject, kept only while someone holds it or waits for it."""

import asyncio
from weakref import WeakValueDictionary


class Locks:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, subject: int) -> asyncio.Lock:
        return self._locks.setdefault(subject, asyncio.Lock())
