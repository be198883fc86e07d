"""Turns what the parts report into metrics and into alerts for admins."""

from gateway.admin.services import Services
from gateway.domain.observer import Observer


class Monitor(Observer):
    async def start(self, services: Services) -> None: ...

    async def close(self) -> None: ...
