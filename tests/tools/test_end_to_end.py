import asyncio

import pytest

from gateway.admin import control
from gateway.domain.messages import ToolCall
from tests.servers import mcp_server
from tests.servers.model import Answer
from tests.support.acting import do, obedient, shown
from tests.support.gateway import ADMIN, MEMBER, OTHER, SLACK_MEMBER
from tests.support.waiting import until

LIST = ("reminders", {"action": "list"})


@pytest.fixture(autouse=True)
def _obedient(gateway):
    gateway.model.answer = obedient
    yield
    assert not gateway.model.refused


@pytest.mark.parametrize("api", ["openai", "openai-responses", "anthropic"])
async def test_the_loop_works_on_every_api_and_ends_at_the_step_limit(gateway, api):
    await gateway.start(models={"main": {"api": api}}, tools={"steps": 3})
    answer = await gateway.ask(do(("remember", {"text": "The boat is called Petrel."}), LIST))
    assert answer == "Results: Remembered as fact 1. | There are no reminders or tasks."
    assert gateway.telegram.texts(MEMBER)[0] == "Using remember, reminders…"
    assert "Petrel" in await gateway.ask(do(("search_memory", {"query": "boat"})))

    twice = ToolCall("same", "reminders", '{"action": "list"}')
    gateway.model.answer = lambda _: Answer(tool_calls=[twice, twice, ("shell", {})])
    assert "3" in await gateway.ask("Go on for ever")
    states = await gateway.rows("SELECT state FROM tool_runs ORDER BY id")
    assert [state for (state,) in states[3:]] == ["done", "refused", "refused"] * 3


async def test_calls_approvals_and_subagents_survive_a_kill(gateway, tmp_path):
    notes, slack_dm = tmp_path, f"D{SLACK_MEMBER[1:]}"
    gateway.add_slack()
    await gateway.spawn(
        mcp={"notes": {"command": mcp_server.command(notes)}},
        tools={"allow": ["notes__look", "delegate"], "admins": {"allow": ["notes__write"]}},
        models={"main": {"price": {"input": 1, "output": 1}}},
    )
    writing = ("notes__write", {"text": "half done", "until": "never"})
    reading = ("notes__look", {"text": "long ", "until": "restarted", "times": 60_000})
    await gateway.telegram.say(ADMIN, do(writing, reading))
    await gateway.telegram.say(MEMBER, do(("notes__write", {"text": "approved"})))
    await gateway.slack.say(SLACK_MEMBER, slack_dm, do(("notes__write", {"text": "denied"})))
    task = do(("notes__look", {"text": "the child's", "until": "restarted"}))
    await gateway.telegram.say(OTHER, do(("delegate", {"task": task, "description": "Look"})))
    await until(lambda: len(mcp_server.notes(notes)) == 3)
    await shown(gateway, "May I run notes__write?", MEMBER)
    await until(lambda: gateway.slack.texts(slack_dm))

    await gateway.kill()
    (notes / "restarted").touch()
    await gateway.spawn()

    assert "interrupted" in await shown(gateway, "Results:", ADMIN)
    await shown(gateway, "notes__write was interrupted", ADMIN)
    logged = await gateway.messages(f"telegram:{ADMIN}")
    assert logged[3].content == "long " * 60_000
    assert max(len(seen.raw) for seen in gateway.model.requests) < 150_000
    assert "notes__write: interrupted" in await gateway.ask("/tools", ADMIN)

    await gateway.telegram.press(MEMBER, "Approve")
    await shown(gateway, "Results: wrote approved", MEMBER)
    await gateway.telegram.press(MEMBER, "Approve")
    await shown(gateway, "No such request", MEMBER)
    await gateway.slack.press(SLACK_MEMBER, slack_dm, "Deny")
    await until(lambda: "Results: The person denied" in gateway.slack.texts(slack_dm)[-1])
    written = [note for note in mcp_server.notes(notes) if not note.startswith("looked")]
    assert written == ["half done", "approved"]

    await shown(gateway, "Results: Results: the child's", OTHER)
    assert not any(text.startswith("Results: the child") for text in gateway.telegram.texts(OTHER))
    parent = await gateway.session(f"telegram:{OTHER}")
    ((state, cost),) = await gateway.rows("SELECT state, cost FROM sessions WHERE parent_id > 0")
    ((own,),) = await gateway.rows("SELECT SUM(cost) FROM calls WHERE session_id = ?", parent.id)
    assert state == "completed" and cost > 0 and parent.cost == pytest.approx(own + cost)
    assert await gateway.stop() == 0


async def test_a_plan_to_dos_and_a_sessions_rules_survive_a_kill(gateway):
    await gateway.spawn(tools={"allow": ["plan", "todos"]})
    step = do(("todos", {"items": [{"text": "Pack *all* bags", "state": "in_progress"}]}))
    await gateway.ask(step, OTHER)
    await gateway.ask("/tools deny reminders", OTHER)
    await gateway.ask("/plan " + do(("plan", {"text": step})))
    await shown(gateway, "Results:", MEMBER)
    assert gateway.model.requests[-1].tools == ["search_memory", "plan"]

    await gateway.kill()
    await gateway.spawn()

    await gateway.settled(f"telegram:{OTHER}")
    assert "Pack *all* bags (in progress)" in await gateway.ask("/todos", OTHER)
    assert "not allowed here" in await gateway.ask(do(LIST), OTHER)
    await gateway.settled()
    assert "until the plan is approved" in await gateway.ask(step)
    await gateway.telegram.press(MEMBER, "Approve")
    await shown(gateway, "Results: in_progress", MEMBER)
    assert "executing" in await gateway.ask("/plan")
    await gateway.ask(do(("todos", {"items": [{"text": "Pack", "state": "done"}]})))
    assert await gateway.rows("SELECT state FROM plans") == [("completed",)]


async def test_an_unanswered_request_expires_by_itself(gateway):
    await gateway.start(tools={"ask": "reminders", "approval_timeout": 0.05})
    await gateway.telegram.say(MEMBER, do(LIST))
    await shown(gateway, "expired", MEMBER)
    await shown(gateway, "Results: Nobody approved", MEMBER)


async def test_stop_reaches_a_subagent_and_other_chats_go_on_meanwhile(gateway):
    working, cut_off = asyncio.Event(), asyncio.Event()

    async def answer(seen):
        if "subagent. Do the task" not in seen.system:
            return obedient(seen)
        working.set()
        try:
            await asyncio.Event().wait()
        finally:
            cut_off.set()

    gateway.model.answer = answer
    await gateway.start(tools={"allow": "delegate"})
    await gateway.telegram.say(MEMBER, do(("delegate", {"task": "Think"})))
    await working.wait()
    assert await gateway.ask("Hello", OTHER) == "Nothing to do."
    await gateway.ask("/stop")
    await cut_off.wait()
    assert "Think (general, cancelled)" in await gateway.ask("/tools")
    assert await gateway.ask("Hello") == "Nothing to do."


async def test_an_approval_and_a_task_work_from_the_terminal(gateway):
    await gateway.start(tools={"ask": "reminders"})
    async with (
        control.connect(gateway.state_dir) as http,
        http.ws_connect(f"{control.URL}/terminal?key=terminal:main") as terminal,
    ):

        async def reply_with(text):
            while True:
                frame = await terminal.receive_json()
                await terminal.send_json({"shown": frame.get("id", "")})
                if text in frame.get("reply", ""):
                    return frame

        task = {"action": "add", "text": "Tidy up", "task": True, "in_minutes": 0.001}
        await terminal.send_json({"say": do(("reminders", task)), "name": "Ann"})
        (_, approve), _ = (await reply_with("May I run"))["buttons"]
        await terminal.send_json({"say": approve, "name": "Ann"})
        await reply_with("Nothing to do.")
