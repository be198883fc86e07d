import asyncio
import time
from dataclasses import replace

import pytest

from channels.telegram import channel as telegram_channel
from gateway.conversation import progress
from gateway.domain.channel import Pace
from tests.servers.model import Answer
from tests.servers.telegram import Refusal, group
from tests.support.gateway import MEMBER, OTHER
from tests.support.waiting import until

PARTS = [letter * 4000 for letter in "abc"]


def on_send(gateway, hook):
    gateway.telegram.before = lambda method, params: (
        hook(params) if method.lower() == "sendmessage" else None
    )


async def test_a_part_that_was_sent_is_not_sent_again_after_a_restart(gateway):
    refused = []

    def refuse_the_second(params):
        if params["text"].startswith("b"):
            refused.append(params)
            raise Refusal(502, "Bad Gateway")

    on_send(gateway, refuse_the_second)
    gateway.model.answer = lambda seen: "\n\n".join(PARTS)
    await gateway.start()
    await gateway.telegram.say(MEMBER, "long")
    await until(lambda: len(refused) >= 2)
    await gateway.stop()
    gateway.telegram.before = None
    await gateway.start()
    await gateway.settled()
    assert gateway.telegram.texts(MEMBER) == PARTS


async def test_a_429_holds_back_its_own_chat_and_no_other(gateway):
    gateway.telegram.fail("sendMessage", 429, retry_after=90)
    await gateway.start()
    for text in ("held", "/whoami"):
        await gateway.telegram.say(MEMBER, text)
    await until(lambda: gateway.rows("SELECT 1 FROM outbox WHERE error != ''"))
    assert await gateway.ask("free", OTHER) == "re: free"
    assert not gateway.telegram.texts(MEMBER)
    [(wait,)] = await gateway.rows(
        "SELECT quiet_until - quiet_since FROM chats WHERE address = '11'"
    )
    assert wait == pytest.approx(90)


async def test_a_blocked_chat_is_given_up_at_once_and_the_queue_moves_on(gateway):
    gateway.telegram.blocked.add(MEMBER)
    await gateway.start()
    await gateway.telegram.say(MEMBER, "lost")
    await until(
        lambda: gateway.rows("SELECT 1 FROM outbox WHERE state = 'failed' AND attempts = 1")
    )
    gateway.telegram.blocked.clear()
    assert await gateway.ask("back") == "re: back"
    assert gateway.telegram.texts(MEMBER) == ["re: back"]


async def test_pacing_spaces_the_parts(gateway, monkeypatch):
    monkeypatch.setattr(telegram_channel, "PRIVATE_PACE", Pace(in_chat=0.1, overall=0.01))
    times = []
    on_send(gateway, lambda _: times.append(time.time()))
    gateway.model.answer = lambda seen: "\n\n".join(PARTS)
    await gateway.start(telegram={"pacing": True})
    await gateway.ask("long")
    assert times[2] - times[0] >= 0.2


async def test_a_quick_reply_is_sent_once_with_no_preview(gateway, monkeypatch):
    monkeypatch.setattr(progress, "PREVIEW_AFTER", 600)
    await gateway.start()
    await gateway.ask("@keeper_bot quick", chat=group())
    assert [(shown.text, shown.edits) for shown in gateway.telegram.messages(-1001)] == [
        ("re: quick", 0)
    ]


@pytest.mark.parametrize("ending", ["finishes", "is stopped"])
async def test_a_preview_shows_no_reasoning_and_is_replaced(gateway, monkeypatch, ending):
    monkeypatch.setattr(progress, "PREVIEW_AFTER", 0)
    monkeypatch.setattr(progress, "SHORTEST_PREVIEW_PAUSE", 0.01)
    monkeypatch.setattr(telegram_channel, "Pace", lambda: Pace(previews=0))
    whole, shown = "word " * 100 + "end", []
    answer = Answer(f"<think>secret</think>{whole}", hold=asyncio.Event())
    gateway.model.answer = lambda seen: replace(answer)
    gateway.telegram.on_text = lambda chat, text: shown.append(text)
    await gateway.start()
    await gateway.telegram.say(MEMBER, "@keeper_bot go", group())
    await until(lambda: any("word" in text for text in shown))
    if ending == "finishes":
        answer.hold.set()
    else:
        await gateway.telegram.say(MEMBER, "/stop@keeper_bot", group())
    await gateway.settled("telegram:-1001")
    assert gateway.telegram.texts(-1001) == [whole if ending == "finishes" else "Stopped."]
    assert "secret" not in "".join(shown)
