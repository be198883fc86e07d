"""What the daemon and the model's server tell each other at its start."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Launch:
    path: str
    key: str
    context: int
    threads: int
    spare_bytes: int


@dataclass(frozen=True, slots=True)
class Ready:
    url: str
    tools: bool  # whether the model's chat template knows them
