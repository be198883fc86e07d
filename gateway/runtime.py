"""What every part of a running chatkeep is given."""

from dataclasses import dataclass

from gateway.backends.registry import Backends
from gateway.domain.observer import Observer
from gateway.settings.root import Config, Settings
from gateway.store.database import Database


@dataclass(frozen=True, slots=True)
class Runtime:
    config: Config
    db: Database
    backends: Backends
    observer: Observer
    node: str  # this process's name in claims

    @property
    def settings(self) -> Settings:
        return self.config.current
