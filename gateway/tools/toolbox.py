"""Tools, as a turn sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.domain.backend import ToolSpec
from gateway.domain.messages import Message, ToolCall
from gateway.domain.sessions import Ending, Session, Turn
from gateway.memory.recall import Recall
from gateway.memory.service import Memory
from gateway.runtime import Runtime
from gateway.settings.profiles import Profile
from gateway.store.claims import Claim
from gateway.store.database import Tx


@dataclass(frozen=True, slots=True)
class Scope:
    """The turn on whose behalf a tool runs."""

    session: Session
    turn: Turn
    claim: Claim  # every write checks it
    profile: Profile


@dataclass(frozen=True, slots=True)
class Offer:
    tools: tuple[ToolSpec, ...] = ()
    instructions: str = ""  # added to the system prompt, so nothing from a chat belongs here


class Toolbox:
    def __init__(self, runtime: Runtime, memory: Memory, recall: Recall) -> None:
        self._runtime = runtime

    async def start(self) -> None:
        """Start the MCP servers, without waiting for them."""

    async def close(self) -> None: ...

    async def offer(self, scope: Scope) -> Offer:
        """What the next model call is offered. Any change in it costs the cached prefix."""
        return Offer()

    async def run(
        self, scope: Scope, number: int, calls: Sequence[ToolCall]
    ) -> Sequence[Message] | None:
        """Return a result for each call of message `number`, or park the turn and return None.

        After a crash, or when a parked turn is resumed, this is called again with the same calls.
        """
        return [Message("tool", "No such tool.", tool_call_id=c.id, failed=True) for c in calls]

    async def turn_ended(
        self, tx: Tx, session: Session, turn: Turn, ending: Ending, text: str
    ) -> None:
        """Called in the transaction that ends a turn. A subagent's `text` is sent nowhere else."""
