import pytest

from gateway.domain.channel import Button, DownloadFailed, Outgoing, RemoteFile, Sender
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Quote
from tests.servers.telegram import BOT, group, person, topic
from tests.support.waiting import until


async def test_a_private_message_is_addressed_and_named_by_bot_chat_and_number(server, received):
    await server.say(11, "Hello")
    [message] = await received()
    assert (str(message.key), message.id) == ("telegram:11", f"{BOT['id']}:11:1")
    assert (message.sender, message.text) == (Sender("11", "User11"), "Hello")
    assert message.private and message.addressed and not message.more_follows


@pytest.mark.parametrize(
    ("said", "text", "addressed"),
    [
        ("just chatting", "just chatting", False),
        ("@keeper_bot_fan hi", "@keeper_bot_fan hi", False),
        ("🎉 @Keeper_Bot hi @ann_b", "🎉 hi @ann_b", True),
        ("@keeper_bot, hi", "hi", True),
        ("@keeper_bot", "@keeper_bot", True),
        ("@keeper_bot /new", "/new", True),
        ("/new@Keeper_bot now", "/new now", True),
        ("/new", "/new", True),
        ("/roll 6", "/roll 6", False),
        ("/new/path", "/new/path", False),
    ],
)
async def test_addressing_in_a_group(server, received, said, text, addressed):
    await server.say(11, said, group())
    [message] = await received()
    assert (message.text, message.addressed, message.title) == (text, addressed, "Team")


async def test_service_messages_bots_and_their_commands_are_passed_over(server, received):
    await server.say(11, "/new@other_bot", group())
    await server.say(11, None, group(), new_chat_members=[person(12)])
    await server.say(11, "beep", group(), **{"from": person(5) | {"is_bot": True}})
    server.push(my_chat_member={})
    assert await received() == []


async def test_only_a_real_topic_has_a_session_of_its_own(server, received):
    opening = {"from": BOT, "forum_topic_created": {"name": "Plans"}}
    await server.say(11, "a", group(forum=True), reply_to_message=opening, **topic(7))
    await server.say(11, "b", group(forum=True))
    await server.say(11, "c", group(), message_thread_id=9)
    messages = await received()
    assert [m.key.thread for m in messages] == ["7", "", ""]
    assert not messages[0].addressed and not messages[0].quotes


async def test_anonymous_senders_are_marked(server, received):
    shared = {"from": person(1087968824) | {"is_bot": True}}
    await server.say(11, "@keeper_bot hi", group(), sender_chat=group(), **shared)
    await server.say(777000, "@keeper_bot news", group(), is_automatic_forward=True)
    admin, post = await received()
    assert admin.sender == Sender("-1001", "Team", anonymous=True) and admin.addressed
    assert post.sender.anonymous and not post.addressed


async def test_replies_quotes_and_hidden_links_are_kept(server, received):
    await server.say(11, "why?", group(), reply_to_message={"from": BOT, "text": "Take the train"})
    whole = {"from": person(12), "text": "one two"}
    await server.say(11, "this", reply_to_message=whole, quote={"text": "two"})
    origin = {"type": "hidden_user", "sender_user_name": "Oak"}
    await server.say(11, "look", external_reply={"origin": origin, "photo": []})
    link = {"type": "text_link", "offset": 3, "length": 4, "url": "https://e.org"}
    await server.say(11, "🎉 here!", entities=[link])
    *quoting, linked = await received()
    assert quoting[0].addressed and linked.text == "🎉 here (https://e.org)!"
    assert [m.quotes for m in quoting] == [
        (Quote("reply", "Keeper", "Take the train"),),
        (Quote("reply", "User12", "two"),),
        (Quote("reply", "Oak", "[photo]"),),
    ]


async def test_a_forward_is_someone_elses_words_and_never_a_command(server, received):
    origin = {"type": "user", "sender_user": person(12)}
    await server.say(11, "/new @keeper_bot", group(), forward_origin=origin)
    [message] = await received()
    assert message.quotes == (Quote("forward", "User12", "/new @keeper_bot"),)
    assert not message.text and not message.addressed


async def test_an_edit_is_new_only_if_the_words_changed(server, received):
    update = await server.say(11, "Tuesday")
    await server.edit(update, "Tuesday")
    await server.edit(update, "Friday")
    await server.edit(update, "Friday")
    original, unchanged, edit, repeat = await received()
    assert original.id == unchanged.id != edit.id == repeat.id
    assert (edit.text, edit.edit_of) == ("Friday", original.id)


async def test_all_of_an_album_or_a_long_paste_follows_its_mention(server, received):
    await server.album(11, [b"1", b"2"], "@keeper_bot which?", group(), date=100)
    await server.say(11, "@keeper_bot " + "x" * 4000, group(), date=110)
    await server.say(12, "someone else", group(), date=110)
    await server.say(11, "the rest", group(), date=110)
    await server.say(11, "something else", group(), date=111)
    messages = await received()
    assert messages[0].text == "which?" and messages[0].album == messages[1].album != ""
    assert [m.addressed for m in messages] == [True, True, True, False, True, False]
    assert [m.more_follows for m in messages] == [True, True, True, False, False, False]


async def test_files_arrive_with_their_caption_and_can_be_fetched(server, channel, received):
    await server.photo(11, b"large photo", "Look")
    await server.document(11, "notes.txt", b"words")
    await server.document(11, "scan.png", b"pixels", mime="image/png")
    await server.voice(11, b"sound")
    messages = await received()
    files = [message.files[0] for message in messages]
    assert messages[0].text == "Look"
    assert [(file.kind, file.name, await channel.download(file, 100)) for file in files] == [
        ("image", "photo.jpg", b"large photo"),
        ("document", "notes.txt", b"words"),
        ("image", "scan.png", b"pixels"),
        ("voice", "voice.ogg", b"sound"),
    ]


async def test_unsupported_content_is_named_and_its_caption_kept(server, received):
    await server.say(11, None, sticker={})
    await server.say(11, "ha", animation={}, document={"file_id": "f"})
    assert [(m.unsupported, m.text, m.files) for m in await received()] == [
        ("stickers", "", ()),
        ("GIFs", "ha", ()),
    ]


@pytest.mark.parametrize(
    ("size", "declared", "limit", "words"),
    [(0, 30 << 20, 99 << 20, "20"), (21 << 20, 0, 99 << 20, "20"), (1 << 20, 0, 1 << 19, "0.5")],
)
async def test_a_file_over_the_limit_is_refused(server, channel, size, declared, limit, words):
    server.files["f"] = bytes(size)
    with pytest.raises(DownloadFailed, match=f"it is over {words} MB"):
        await channel.download(RemoteFile("document", "f", size=declared), limit)


async def test_a_download_survives_a_brief_fault_and_explains_a_lasting_one(server, channel):
    server.files["f"] = b"data"
    server.fail("getFile", 502)
    server.fail("file", 404)
    assert await channel.download(RemoteFile("document", "f"), 100) == b"data"
    server.cut("file", times=9)
    with pytest.raises(DownloadFailed, match="send it again"):
        await channel.download(RemoteFile("document", "f"), 100)
    with pytest.raises(DownloadFailed, match="no longer"):
        await channel.download(RemoteFile("document", "gone"), 100)


async def test_a_migration_is_reported_between_the_messages_around_it(server, received):
    small = group(-5, kind="group")
    await server.say(11, "before", small)
    await server.say(11, "after", await server.migrate(11, small, -1005))
    before, *moves, after = await received()
    assert (before.key.chat_id, after.key.chat_id) == ("-5", "-1005")
    assert set(moves) == {("-5", "-1005")}


async def test_a_button_press_is_its_command_from_whoever_pressed(server, channel, received):
    key, buttons = SessionKey("telegram", "-1001", "7"), (Button("Yes", "/approve 3"),)
    await channel.send(Outgoing(key, "1", channel.split("May I?")[0], 0, buttons=buttons))
    await server.press(12, "Yes", -1001)
    [press] = await received()
    assert (press.key, press.sender.id, press.text) == (key, "12", "/approve 3")
    assert press.addressed and not press.private
    await until(lambda: server.called("answerCallbackQuery"))
