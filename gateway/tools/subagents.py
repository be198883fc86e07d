"""Child sessions: the `delegate` tool, and what follows when a child's turn ends."""

import time

from gateway.domain.backend import ToolSpec
from gateway.domain.errors import BadInput
from gateway.domain.sessions import Ending, Session, SessionState, Turn
from gateway.domain.text import literal, shorten
from gateway.settings.tools import ToolSettings
from gateway.store import children, inbox, sessions, tool_runs, turns
from gateway.store.children import Brief
from gateway.store.database import Tx
from gateway.store.tool_runs import State
from gateway.tools.base import Tool, Use, schema
from gateway.tools.execution import interrupt
from gateway.tools.permissions import GENERAL, agent_type

SILENCE = "NOTHING_TO_REPORT"
LONGEST_DESCRIPTION = 100

_FINAL_STATES: dict[Ending, SessionState] = {
    "answered": "completed",
    "failed": "failed",
    "stopped": "cancelled",
}


async def _delegate(tx: Tx, use: Use) -> None:
    scope, task = use.scope, use.arguments["task"]
    kind, settings = use.arguments.get("type") or GENERAL, scope.profile.tools
    if not agent_type(settings, kind):
        raise BadInput(f"There is no such type. Use: {', '.join([GENERAL, *settings.agents])}.")
    description = shorten(use.arguments.get("description") or task, LONGEST_DESCRIPTION)
    turn, person_id = scope.turn, scope.turn.person.id if scope.turn.person else None
    brief = Brief(kind, description, use.lead_turn_id, person_id, turn.first_number, use.number)
    child = await children.create(tx, scope.session, brief)
    await inbox.add_own(
        tx, child, inbox.Kind.TASK, f"task {child.id}", task, person_id=person_id, admin=turn.admin
    )
    await tool_runs.hand_over(tx, use.run_id, child.id)


DELEGATE = Tool.in_store(
    ToolSpec(
        "delegate",
        "Have a subagent do a task and return its report. It sees nothing of this conversation, "
        "so put all that it needs in the task. Several calls in one message run at once.",
        schema(
            ["task"],
            task={"type": "string", "pattern": r"\S", "maxLength": 32_000},
            description={"type": "string", "description": "A few words"},
            type={"type": "string", "description": f"Default: {GENERAL}"},
        ),
    ),
    _delegate,
    default="deny",
)


def describe_types(settings: ToolSettings) -> str:
    lines = [f"- {name}: {kind.description}" for name, kind in settings.agents.items()]
    return "\n".join(["Types of subagent for delegate:", *lines]) if lines else ""


def instructions_for(brief: Brief, settings: ToolSettings) -> str:
    if brief.lead_turn_id is None:
        return (
            "The message is a task that was scheduled earlier and is due now. Do it; do not "
            "schedule it. Your answer is posted in the chat. If there is nothing worth saying, "
            f"answer only {SILENCE}."
        )
    kind = agent_type(settings, brief.type)
    return (
        "You are a subagent. Do the task that you are given, and answer with a complete report. "
        f"It goes to another assistant, and nobody can answer questions. "
        f"{kind.instructions if kind else ''}"
    ).strip()


async def report(tx: Tx, child: Session, turn: Turn, ending: Ending, text: str) -> None:
    """Pass the end of a child's turn on to its parent."""
    await sessions.set_state(tx, child.id, _FINAL_STATES[ending])
    brief = await children.brief_of(tx, child.id)
    parent = await sessions.get(tx, child.parent_id or 0)
    if brief is None or parent is None:
        return
    if brief.lead_turn_id is None:
        await _post_outcome(tx, parent, brief, turn, ending, text)
        return
    for run in await tool_runs.unfinished(tx, parent.id):
        if run.child_id != child.id:
            continue
        if ending == "answered":
            await tool_runs.finish(tx, run.id, State.DONE, text)
        else:
            state = State.CANCELLED if ending == "stopped" else State.FAILED
            await tool_runs.finish(tx, run.id, state, f"The subagent {ending}. {text}".strip())
        await turns.resume(tx, parent.id)


async def _post_outcome(
    tx: Tx, parent: Session, brief: Brief, turn: Turn, ending: Ending, text: str
) -> None:
    if ending == "failed":  # A task that fails every minute says so once a day.
        name = f"task {turn.session_id} failed {int(time.time() // 86400)}"
        await inbox.post(
            tx, parent, name, f"The task “{literal(brief.description)}” failed. {text}"
        )
    elif ending == "answered" and not is_silence(text):
        said = text.replace(SILENCE, "nothing to report")
        await inbox.post(tx, parent, f"task answer {turn.id}", said)


def is_silence(text: str) -> bool:
    """Models dress the marker up, or explain themselves on the lines before or after it."""
    lines = [line.strip(" *_`\"'.![]") for line in text.strip().splitlines()] or [SILENCE]
    plain = len(lines) == 1 and lines[0].upper().replace(" ", "_") == SILENCE
    return plain or SILENCE in (lines[0], lines[-1])


async def drop_calls(tx: Tx, session_id: int) -> None:
    """Close what an ended turn left open, so that no approval or subagent outlives it."""
    for run in await tool_runs.unfinished(tx, session_id):
        if run.state is State.RUNNING and not run.repeatable:
            await interrupt(tx, session_id, run.id, run.tool, "Its turn ended first.")
        else:
            await tool_runs.finish(tx, run.id, State.CANCELLED, "Its turn ended first.")
        if run.child_id:
            await stop(tx, run.child_id)


async def release_parents(tx: Tx) -> None:
    """Wake the turns that wait for a subagent which an erasure or a redaction has ended."""
    for run in await tool_runs.abandoned(tx):
        await tool_runs.finish(tx, run.id, State.CANCELLED, "The subagent was removed.")
        await turns.resume(tx, run.session_id)


async def stop(tx: Tx, child_id: int) -> None:
    """End whatever a child is doing or is about to do."""
    child = await sessions.get(tx, child_id)
    if child is None or child.state not in ("active", "waiting"):
        return
    await inbox.cancel(tx, await inbox.waiting(tx, child))
    if turn := await turns.current(tx, child_id):
        await turns.finish(tx, turn.id, "stopped")
        await turns.interrupt(tx, child_id)
    await drop_calls(tx, child_id)
    await sessions.set_state(tx, child_id, "cancelled")
