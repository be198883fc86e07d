"""The channel under the real core."""

import asyncio

from aiohttp.test_utils import unused_port

from gateway.conversation import progress
from tests.servers.model import Answer
from tests.servers.telegram import group, topic
from tests.support.gateway import MEMBER, STRANGER
from tests.support.waiting import until


async def test_a_replayed_webhook_is_answered_once(gateway):
    address = f"127.0.0.1:{unused_port()}"
    await gateway.start(
        http={"webhooks": address}, telegram={"webhook_url": f"http://{address}/telegram"}
    )
    server = gateway.telegram
    server.deliver(await server.say(MEMBER, "Hello"))
    await until(lambda: server.texts(MEMBER) and not server.pending)
    await gateway.settled()
    assert len(server.texts(MEMBER)) == len(gateway.model.requests) == 1
    assert [message.role for message in await gateway.messages()] == ["user", "assistant"]


async def test_a_streamed_reply_in_a_topic_ends_as_one_message(gateway, monkeypatch):
    monkeypatch.setattr(progress, "PREVIEW_AFTER", 0)
    rest = asyncio.Event()
    gateway.model.answer = lambda _: Answer("One two three four five **six**", hold=rest)
    await gateway.start()
    server = gateway.telegram
    await server.say(MEMBER, "@keeper_bot count", group(forum=True), **topic(7))
    await until(lambda: "One" in "".join(server.texts(-1001)))
    rest.set()
    await gateway.settled("telegram:-1001:7")
    assert [(m.text, m.topic) for m in server.messages(-1001)] == [
        ("One two three four five six", 7)
    ]


async def test_a_supergroup_keeps_history_and_access_though_its_numbers_restart(gateway):
    await gateway.start(telegram={"allow": [-5]})
    small = group(-5, kind="group")
    await gateway.ask("@keeper_bot the door is green", STRANGER, small)
    large = await gateway.telegram.migrate(STRANGER, small, -1005)
    await gateway.ask("@keeper_bot which colour?", STRANGER, large, message_id=1)
    assert "the door is green" in gateway.model.requests[-1].text
