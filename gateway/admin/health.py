"""Whether the daemon is doing its job."""

import asyncio
import math
import time

from gateway.admin.services import Services
from gateway.domain.channel import Health
from gateway.domain.errors import StoreUnavailable
from gateway.store import values
from gateway.store.database import Database

PROBE_PATIENCE_SECONDS = 3.0
PROBE_FRESH_SECONDS = 1.0  # Anyone may ask, so asking must not be a way to keep the disk busy.


def channel_health(services: Services) -> dict[str, Health]:
    standing_by = Health(ok=True, detail="standing by while another node receives")
    return {
        name: standing_by if name in services.node.standing_by else channel.health()
        for name, channel in services.channels.items()
    }


class StoreProbe:
    """Commits a write, because a store on a full disk still answers reads."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._lock = asyncio.Lock()
        self._tried_at = -math.inf
        self._ok = False

    async def is_writable(self) -> bool:
        async with self._lock:
            if time.monotonic() - self._tried_at >= PROBE_FRESH_SECONDS:
                try:
                    async with asyncio.timeout(PROBE_PATIENCE_SECONDS):
                        await self._db.write(values.save, "readiness probe", str(time.time()))
                    self._ok = True
                except (StoreUnavailable, TimeoutError):
                    self._ok = False
                self._tried_at = time.monotonic()
            return self._ok
