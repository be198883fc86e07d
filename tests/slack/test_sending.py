import time
import traceback
from dataclasses import replace

import aiohttp
import pytest

from channels.slack import api
from gateway.domain.channel import (
    Button,
    Document,
    Draft,
    Outgoing,
    SendLater,
    SendUncertain,
    Undeliverable,
)
from gateway.domain.keys import SessionKey
from tests.servers.slack import BOT_TOKEN, SlackServer

DIRECT = SessionKey("slack", "D1")
pytestmark = pytest.mark.filterwarnings("ignore:assistant.threads.setStatus is deprecated")


@pytest.fixture
def thread(server):
    return SessionKey("slack", "C1", server.missed("U1", "C1", "root"))


@pytest.fixture(params=["direct", "thread"])
def key(request, thread):
    return DIRECT if request.param == "direct" else thread


def part(key, body="**answer**", id="part-1", **fields):
    return Outgoing(key, id, body, time.time(), **fields)


def draft(key, **fields):
    return Draft(key, "turn-1", key == DIRECT, "U1", time.time(), **fields)


async def test_markdown_goes_natively_to_its_place(server, channel, key):
    text = "# Title\n\nx < y & z, [a](https://a.org)\n\n| a |\n|---|\n| `<b>` |"
    ts = await channel.send(part(key, *channel.split(text)))
    [message] = server.messages(key.chat_id)
    assert message["blocks"] == [{"type": "markdown", "text": text}]
    assert (message["ts"], message["thread_ts"]) == (ts, key.thread or None)
    assert "<" not in server.called("chat.postMessage")[0]["text"]


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        ("ratelimited", SendLater),
        ("token_revoked", SendLater),
        ("5xx", SendUncertain),
        ("internal_error", SendUncertain),
        ("cut before", SendUncertain),
        ("cut after", SendUncertain),
        ("channel_not_found", Undeliverable),
        ("is_archived", Undeliverable),
    ],
)
async def test_a_failure_is_named_and_never_retried_here(server, channel, fault, raised):
    await channel.send(part(DIRECT, id="warms the connection"))
    server.fail("chat.postMessage", fault, retry_after=90)
    with pytest.raises(raised) as caught:
        await channel.send(part(DIRECT))
    assert len(server.called("chat.postMessage")) == 2
    assert getattr(caught.value, "retry_after", 0) == (90 if fault == "ratelimited" else 0)
    assert BOT_TOKEN not in "".join(traceback.format_exception(caught.value))


async def test_no_answer_is_uncertain(server, channel, monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    server.fail("chat.postMessage", "hang")
    with pytest.raises(SendUncertain):
        await channel.send(part(DIRECT))


async def test_no_connection_is_surely_not_sent(bot):
    async with SlackServer() as stopped:
        channel = bot.create(api_url=stopped.url)
    with pytest.raises(SendLater):
        await channel.send(part(DIRECT))


@pytest.mark.parametrize("fault", ["cut before", "cut after"])
@pytest.mark.parametrize("document", [None, Document("log.jsonl", b"{}")])
async def test_an_unsure_send_is_never_doubled(server, channel, key, fault, document):
    server.page_size = 2
    await channel.send(part(key, "same", id="earlier", document=document))
    server.fail("files.completeUploadExternal" if document else "chat.postMessage", fault)
    with pytest.raises(SendUncertain):
        await channel.send(reply := part(key, "same", document=document))
    for _ in range(4):
        server.missed("U2", key.chat_id, "chatter", key.thread)
    await channel.send(replace(reply, unsure=True))
    assert server.texts(key.chat_id) == ["same", "same"]
    assert server.documents(key.chat_id) == [("log.jsonl", b"{}")] * (2 if document else 0)


@pytest.mark.parametrize("fault", ["5xx", "ratelimited", "cut before", "missing_scope"])
async def test_a_failed_lookup_waits_rather_than_guesses(server, channel, fault):
    server.fail("conversations.history", fault)
    with pytest.raises(SendLater if fault == "ratelimited" else SendUncertain):
        await channel.send(part(DIRECT, unsure=True))
    assert server.texts("D1") == []


@pytest.mark.parametrize("buttons", [(), (Button("Yes", "/approve 1"),)])
async def test_what_slack_cannot_render_goes_as_plain_text(server, channel, buttons):
    server.fail("chat.postMessage", "msg_blocks_too_long")
    await channel.send(part(DIRECT, "a < b & *c", buttons=buttons))
    [message] = server.messages("D1")
    assert (message["text"], len(message["buttons"])) == ("a < b & *c", len(buttons))


async def test_a_press_comes_back_as_the_buttons_command(server, running, key):
    buttons = (Button("Approve", "/approve 7"), Button("Deny " * 30, "/deny 7"))
    await running.channel.send(part(key, buttons=buttons))
    await server.press("U2", key.chat_id, "Approve")
    [press] = await running.settled()
    assert (press.key, press.text, press.sender.id) == (key, "/approve 7", "U2")


async def test_a_thread_is_streamed_and_a_direct_chat_is_edited(server, channel, key):
    handle = await channel.open_preview(draft(key))
    for text in ("One", "One", "One two"):
        await channel.update_preview(draft(key), handle, text)
        assert server.texts(key.chat_id) == [text]
    appended = [call["markdown_text"] for call in server.called("chat.appendStream")]
    assert appended == (["One", " two"] if key.thread else [])


@pytest.mark.parametrize(
    "mishap",
    ["none", "no streaming", "expired", "restart", "rewritten", "lost answer", "deleted", "frozen"],
)
async def test_the_reply_replaces_its_preview_in_any_state(server, bot, channel, thread, mishap):
    if mishap == "no streaming":
        server.fail("chat.startStream", "channel_type_not_supported")
    handle = await channel.open_preview(draft(thread))
    await channel.update_preview(draft(thread), handle, "Else" if mishap == "rewritten" else "Ha")
    if mishap == "expired":
        server.expire_streams()
    elif mishap == "restart":
        await bot.stop()
        channel = bot.create()
    elif mishap == "lost answer":
        server.fail("chat.appendStream", "cut after")
        with pytest.raises(SendUncertain):
            await channel.update_preview(draft(thread), handle, "Hal")
    await channel.update_preview(draft(thread), handle, "Half")
    assert server.texts("C1") == ["Half"]
    if mishap == "deleted":
        server.history["C1"].popitem()
    elif mishap == "frozen":
        server.fail("chat.update", "edit_window_closed", times=2)
    for unsure in (False, True):
        await channel.send(part(thread, "Final", preview=handle, unsure=unsure))
        [message] = server.messages("C1")
        assert (message["text"], message["thread_ts"]) == ("Final", thread.thread)
        assert message.get("streaming_state") != "in_progress"


async def test_a_preview_is_found_again_after_a_crash(server, bot, channel, key):
    finished = await channel.open_preview(replace(draft(key), id="turn-0"))
    await channel.send(part(key, "Earlier", id="part-0", preview=finished))
    server.fail("chat.startStream" if key.thread else "chat.postMessage", "cut after")
    with pytest.raises(SendUncertain):
        await channel.open_preview(draft(key))
    await bot.stop()
    channel = bot.create()
    handle = await channel.open_preview(draft(key, unsure=True))
    await channel.send(part(key, "Final", preview=handle))
    assert server.texts(key.chat_id) == ["Earlier", "Final"]


async def test_a_ping_cannot_be_streamed_in_pieces(server, channel, thread):
    shown, text = [], "Hi <!channel> and <@U2>!"
    server.on_text = lambda _, text: shown.append(text)
    handle = await channel.open_preview(draft(thread))
    for end in range(1, len(text) + 1):
        await channel.update_preview(draft(thread), handle, text[:end])
    assert shown[-1].replace("\u2060", "") == text
    assert not [text for text in shown if "<!channel>" in text or "<@U2>" in text]


async def test_the_status_line_is_set_once_and_cleared(server, channel, thread):
    for key in (thread, thread, DIRECT):
        await channel.typing(key, True)
    assert server.statuses == {("C1", thread.thread): "is thinking…"}
    await channel.typing(thread, False)
    assert [c["status"] for c in server.called("assistant.threads.setStatus")][1:] == [""]


async def test_an_agent_session_shows_the_status_where_the_line_is_refused(server, channel, thread):
    server.fail("assistant.threads.setStatus", "method_deprecated", times=2)
    for active, status in ((True, "processing"), (False, "active")):
        await channel.typing(thread, active)
        assert server.statuses == {("C1", thread.thread): status}


async def test_a_preview_of_nothing_is_removed(server, channel, key):
    handle = await channel.open_preview(draft(key))
    for text in ("Half a", ""):
        await channel.update_preview(draft(key), handle, text)
    assert server.texts(key.chat_id) == []
