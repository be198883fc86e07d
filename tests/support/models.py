"""Ways for the stand-in model to behave."""

import asyncio
import re

from tests.support.waiting import until


def words(seen):
    """The newest user message, without its headings and recalled passages."""
    text = re.sub(r"<recalled>.*?</recalled>\n", "", seen.last_user_text, flags=re.DOTALL)
    return " ".join(line for line in text.splitlines() if line and not line.startswith("["))


def repeat(seen):
    return f"re: {words(seen)}"


class Gate:
    """Repeats what was said, but holds any request that says "slow" until it is opened."""

    def __init__(self, server):
        self.waiting = 0
        self._open = asyncio.Event()
        server.answer = self._answer

    async def _answer(self, seen):
        if "slow" in words(seen):
            self.waiting += 1
            await self._open.wait()
        return repeat(seen)

    async def reached(self, times=1):
        await until(lambda: self.waiting >= times)

    def open(self):
        self._open.set()
