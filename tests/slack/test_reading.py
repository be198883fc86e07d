import pytest
from yarl import URL

from channels.slack import directory
from channels.slack.files import may_see_token
from gateway.domain.channel import DownloadFailed
from gateway.domain.messages import Quote
from tests.servers.slack import BOT_USER, SlackServer

BOT = f"<@{BOT_USER}>"


async def test_each_message_gets_the_session_of_its_place(server, running):
    direct = await server.say("U1", "D1", "hello")
    await server.say("U1", "D1", "aside", direct)
    await running.settled()
    await server.say("U1", "C1", "chatter")
    root = await server.say("U1", "C1", f"{BOT} plan it")
    await server.say("U2", "C1", "me too", root)
    taken = await running.settled()
    assert [(str(m.key), m.text, m.private, m.addressed, m.joinable) for m in taken] == [
        ("slack:D1", "hello", True, True, False),
        (f"slack:D1:{direct}", "aside", True, True, False),
        ("slack:C1", "chatter", False, False, False),
        (f"slack:C1:{root}", "plan it", False, True, True),
        (f"slack:C1:{root}", "me too", False, False, True),
    ]
    assert (taken[-1].sender.name, taken[-1].title) == ("NameU2", "#room-c1")


async def test_one_post_is_one_message_whatever_slack_announces(server, running):
    ts = await server.say("U1", "C1", f"{BOT} see <https://example.org>")
    server.announce("C1", server.history["C1"][ts])
    await server.unfurl("C1", ts)
    await server.say("U9", "C1", "a bot", bot_id="B9")
    await server.say("U2", "C1", "has joined", subtype="channel_join")
    server.emit({"type": "message", "subtype": "message_deleted", "channel": "C1"})
    server.emit({"type": "app_home_opened", "user": "U1"})
    assert [m.id for m in await running.settled()] == [ts]


async def test_an_edit_names_the_message_that_it_rewords(server, running):
    ts = await server.say("U1", "D1", "teh plan")
    await server.say("U1", "D1", "a reply, which makes it a root", ts)
    await server.edit("D1", ts, "the plan")
    await server.unfurl("D1", ts)
    first, _, edit = await running.settled()
    assert (edit.text, edit.edit_of, edit.key) == ("the plan", ts, first.key)


async def test_markup_becomes_plain_text(server, running, host):
    typed = {
        "ask <@U2> in <#C7|ops> or <#C8>": "ask @NameU2 in #ops or #room-c8",
        "<!here> <!subteam^S1|@devs> <!date^1^{date}|1 May>": "@here @devs 1 May",
        "<https://a.org/?x=1&amp;y|docs> <http://b.org|b.org>": "docs (https://a.org/?x=1&y) b.org",
        "<mailto:a@b.org|a@b.org> <https://c.org>": "a@b.org https://c.org",
        "a &lt; b &amp;&amp; &lt;@U2&gt; &amp;lt;": "a < b && <@U2> &lt;",
    }
    for text in typed:
        await server.say("U1", "D1", text)
    await running.settled()
    assert host.texts() == list(typed.values())


async def test_every_form_of_a_command_reads_the_same(server, running):
    root = server.missed("U1", "C1", "root")
    await server.slash("U1", "C1", "model  fast one")
    await server.slash("U1", "C1", "")
    await server.slash("U1", "C1", "what now?")
    await server.say("U1", "C1", f"{BOT} !stop", root)
    await server.say("U1", "C1", "!New", root)
    await server.say("U1", "C1", "!important news", root)
    assert [(m.text, m.key.thread, m.addressed) for m in await running.settled()] == [
        ("/model fast one", "", True),
        ("/help", "", True),
        ("what now?", "", True),
        ("/stop", root, True),
        ("/new", root, True),
        ("!important news", root, False),
    ]


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({}, ("workspace",)),
        ({"team_id": "T2", "enterprise_user": {"teams": ["T2", "T0HOME"]}}, ("workspace",)),
        ({"is_restricted": True}, ()),
        ({"is_ultra_restricted": True}, ()),
        ({"team_id": "T0ELSEWHERE"}, ()),
    ],
)
async def test_only_full_members_belong_to_the_workspace(server, running, fields, labels):
    server.users["U1"] = fields
    await server.say("U1", "D1", "hi")
    assert [m.sender.labels for m in await running.settled()] == [labels]


async def test_names_are_remembered_within_a_bound(server, running, monkeypatch):
    monkeypatch.setattr(directory, "MAX_REMEMBERED", 3)
    for user in ("U1", "U1", "U2", "U1", "U3", "U4", "U1"):
        await server.say(user, "D1", "hi")
        await running.settled()
    assert [call["user"] for call in server.called("users.info")] == ["U1", "U2", "U3", "U4", "U1"]


async def test_a_shared_message_is_a_quote_and_a_link_preview_is_not(server, running):
    shared = {"is_share": True, "author_name": "Ada", "text": "ship it, <@U2>"}
    await server.say("U1", "D1", "agree?", attachments=[shared, {"text": "a page"}])
    [message] = await running.settled()
    assert message.quotes == (Quote("forward", "Ada", "ship it, @NameU2"),)


async def test_joining_a_thread_reads_its_root_and_latest_replies(server, running, monkeypatch):
    monkeypatch.setattr("channels.slack.channel.MAX_EARLIER", 2)
    server.page_size = 2
    root = server.missed("U1", "C1", "root")
    for text in ("one", "two", "three"):
        server.missed("U2", "C1", text, root)
    server.missed("U9", "C1", "a bot", root, bot_id="B9")
    await server.say("U1", "C1", f"{BOT} sum up", root)
    server.missed("U2", "C1", "later", root)
    [first] = await running.settled()
    earlier = await running.channel.earlier(first)
    assert [m.text for m in earlier] == ["root", "two", "three"]
    assert {m.key for m in earlier} == {first.key}


async def upload(server, bot, *files):
    await server.say("U1", "D1", "caption", files=list(files))
    return (await bot.settled())[-1]


async def test_uploads_keep_their_caption_and_are_fetched_only_on_request(server, running):
    kinds = {"a.png": "image/png", "b.html": "text/html", "c.m4a": "audio/mp4", "d": "video/mp4"}
    files = [server.file(name, name.encode(), mime) for name, mime in kinds.items()]
    message = await upload(server, running, *files)
    assert (message.text, message.unsupported, server.downloads) == ("caption", "videos", [])
    assert [(f.kind, await running.channel.download(f, 99)) for f in message.files] == [
        ("image", b"a.png"),
        ("document", b"b.html"),
        ("voice", b"c.m4a"),
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"login_page": True}, "login page"),
        ({"login_page": True, "mime": "text/html"}, "login page"),
        ({"size": 30 << 20}, "over 1 MB"),
        ({"size": 1, "data": bytes(2 << 20)}, "over 1 MB"),
    ],
)
async def test_a_failed_download_says_why(server, running, fields, reason):
    message = await upload(server, running, server.file("a.txt", **{"data": b"x"} | fields))
    with pytest.raises(DownloadFailed, match=reason):
        await running.channel.download(message.files[0], 1 << 20)


@pytest.mark.parametrize("field", ["url_private", "moved_to"])
async def test_a_file_on_another_host_is_never_requested(server, running, field):
    async with SlackServer() as other:
        elsewhere = other.file("a.txt", b"x")["url_private"]
        message = await upload(server, running, server.file("a.txt", b"x", **{field: elsewhere}))
        with pytest.raises(DownloadFailed, match="not stored in Slack"):
            await running.channel.download(message.files[0], 99)
        assert other.downloads == []


def test_slacks_hosts_are_told_from_lookalikes():
    addresses = {
        "https://files.slack.com/a": True,
        "http://files.slack.com/a": False,
        "https://slack.com.example/a": False,
        "https://slack.com@files.example/a": False,
        "": False,
    }
    assert {a: may_see_token(URL(a), "https://slack.com/api") for a in addresses} == addresses
