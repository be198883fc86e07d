"""An agent behind the whole daemon."""

import pytest

from tests.agents.replay import Agent, resumed, running
from tests.support.gateway import MEMBER
from tests.support.waiting import until

ANSWER = "Hello there, Ada."


@pytest.mark.parametrize("api", ["claude-code", "opencode"])
async def test_a_session_survives_a_kill_and_ends_with_new_and_with_erasure(gateway, api):
    agent = Agent(api, gateway.folder / "program")
    agent.plays("first", "hang", "second", "hang", "first")
    gateway.configure(models={"agent": agent.settings()})
    await gateway.spawn(chat={"models": ["agent"]}, memory={"models": ["main"]})
    assert await gateway.ask("I am Ada.") == ANSWER

    await gateway.telegram.say(MEMBER, "Are you there?")
    _, cut_off = await until(lambda: len(agent.calls) == 2 and agent.calls)
    await gateway.kill()
    await until(lambda: not any(map(running, cut_off["pids"])))
    await gateway.spawn()
    await until(lambda: gateway.telegram.texts(MEMBER) == [ANSWER, ANSWER])
    again = agent.calls[2]
    assert resumed(again) and resumed(again) == resumed(cut_off)
    assert "Are you there?" in again["given"] and "I am Ada." not in again["given"]

    await gateway.telegram.say(MEMBER, "Take your time.")
    await until(lambda: len(agent.calls) == 4)
    await gateway.ask("/stop")
    await until(lambda: not any(map(running, agent.calls[3]["pids"])))

    await gateway.ask("/new")
    assert await gateway.ask("Good morning.") == ANSWER
    assert resumed(agent.calls[4]) is None and "Are you there?" not in agent.calls[4]["given"]

    assert any(gateway.state_dir.rglob("work"))
    erased = await gateway.cli("sessions", "erase", f"telegram:{MEMBER}", "--yes")
    assert erased.code == 0, erased.err
    assert not any(gateway.state_dir.rglob("work"))
