"""The parts that the control socket and the HTTP API act on."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.domain.channel import Channel
from gateway.memory.recall import Recall
from gateway.memory.service import Memory
from gateway.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Services:
    runtime: Runtime
    memory: Memory
    recall: Recall
    channels: Mapping[str, Channel]  # empty when a command runs without the daemon
    started_at: float | None = None  # None without the daemon
