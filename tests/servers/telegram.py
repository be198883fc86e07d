"""A strict stand-in for the Bot API, on loopback.

async with TelegramServer() as server:
    table = server.settings(allow=[11])
    await server.say(11, "Hello")
    await server.say(11, "@keeper_bot hello", group(forum=True), **topic(7))
    server.fail("sendMessage", 429, retry_after=2)
    server.texts(11)
"""

import asyncio
import contextlib
import inspect
import itertools
import json
import re
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from http import HTTPStatus

import aiohttp
from aiohttp import web

TOKEN = "4200042:stand-in_token-for-tests-only"
BOT = {"id": 4200042, "is_bot": True, "first_name": "Keeper", "username": "keeper_bot"}
_NESTABLE = {"bold", "italic", "underline", "strikethrough", "spoiler"}
_ENTITY_TYPES = _NESTABLE | {"code", "pre", "text_link", "blockquote"}
_DETECTED = re.compile(r"(?<![\w/])(?:/\w+(?:@\w+)?|@\w+)")


def person(user_id, name=None):
    return {"id": user_id, "is_bot": False, "first_name": name or f"User{user_id}"}


def group(chat_id=-1001, title="Team", *, forum=False, kind="supergroup"):
    return {"id": chat_id, "type": kind, "title": title} | ({"is_forum": True} if forum else {})


def topic(thread_id):
    """The fields of a message in a forum topic, for `say`."""
    return {"message_thread_id": thread_id, "is_topic_message": True}


def units(text):
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


class Refusal(Exception):
    """Raise it from a hook to answer with an error."""

    def __init__(self, status, description="", **parameters):
        phrase = HTTPStatus(status).phrase
        self.status = status
        self.body = {
            "ok": False,
            "error_code": status,
            "description": f"{phrase}: {description}" if description else phrase,
        } | ({"parameters": parameters} if parameters else {})


class Cut(Exception):
    """Raise it from a hook to drop the connection without an answer."""


@dataclass(slots=True)
class Shown:
    """A message from the bot, as it reads now."""

    id: int
    text: str
    entities: list
    topic: int | None = None
    buttons: dict = field(default_factory=dict)  # label: callback data
    document: tuple | None = None  # name, bytes
    edits: int = 0


def check_text(text, entities, limit=4096):
    """Refuse what Telegram refuses, and also what it would silently drop or change."""
    if re.search("[\ud800-\udfff]", text):
        raise Refusal(400, "text must be encoded in UTF-8")
    length = units(text)
    if length > limit:
        raise Refusal(400, f"message {'is' if limit == 4096 else 'caption is'} too long")
    assert len(entities) <= 100, "entities after the hundredth are dropped"
    spans = [(e["offset"], e["offset"] + e["length"], e["type"]) for e in entities]
    for start, end, kind in spans:
        assert kind in _ENTITY_TYPES, f"unknown entity {kind}"
        assert 0 <= start < end <= length, "an entity lies outside the text"
    for one, other in itertools.combinations(spans, 2):
        if one[0] < other[1] and other[0] < one[1]:
            kinds = {one[2], other[2]}
            assert len(kinds) == 2, f"{kinds} inside itself"
            assert "blockquote" in kinds or not kinds & {"code", "pre"}, f"{kinds} cannot nest"


class TelegramServer:
    """Hooks may be plain or async, and may raise Refusal or Cut.

    `before(method, params)` runs before a call has its effect and `after(method, params)` after it.
    `on_acknowledged(update)` runs when the bot confirms an update, by offset or with a 2xx.
    `on_text(chat_id, text)` runs after each send or edit, and must be plain.
    """

    def __init__(self, token=TOKEN, *, record=True):
        self.token = token
        self.bot = BOT | {"id": int(token.partition(":")[0])}
        self.calls = []  # (method, params); stays empty with record=False, for long runs
        self.counts = Counter()
        self.before = self.after = self.on_acknowledged = self.on_text = None
        self.pending = deque()  # updates that the bot has not acknowledged
        self.polling = asyncio.Event()
        self.conflicts = 0  # polls that another poll ended
        self.webhook = None  # the parameters of setWebhook
        self.webhook_error = ""
        self.menu = []
        self.drafts = defaultdict(list)  # chat id: each text that a draft has shown
        self.has_drafts = True
        self.privacy_mode = False  # only reported by getMe
        self.blocked = set()  # chat ids
        self.files = {}  # file id: bytes
        self.next_update_id = 800_000
        self._record = record
        self._chats = defaultdict(dict)
        self._known_chats = {}
        self._moved = {}
        self._faults = defaultdict(deque)
        self._violations = []
        self._message_ids = defaultdict(lambda: itertools.count(1))
        self._serial = itertools.count(1)
        self._poll = None
        self._courier = None

    async def __aenter__(self):
        app = web.Application(client_max_size=50 << 20)
        app.router.add_post("/bot{token}/{method}", self._handle)
        app.router.add_get("/file/bot{token}/files/{file_id}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        if self._courier:
            self._courier.cancel()
            await asyncio.wait([self._courier])
        await self._runner.cleanup()
        assert not self._violations, self._violations

    def settings(self, **more):
        return {"token": self.token, "api_url": self.url, "allow": ["*"], "pacing": False} | more

    # What the reader sees.

    def messages(self, chat_id):
        return list(self._chats[int(chat_id)].values())

    def texts(self, chat_id):
        return [shown.text for shown in self.messages(chat_id)]

    def called(self, method):
        return [params for name, params in self.calls if name == method]

    def delete(self, chat_id, message_id):
        del self._chats[chat_id][message_id]

    # What people do. Each returns the update, which `deliver` can repeat.

    def deliver(self, update):
        self.pending.append(update)
        self._wake()
        return update

    def push(self, **content):
        self.next_update_id += 1
        return self.deliver({"update_id": self.next_update_id} | content)

    def say_now(self, user_id, text, chat=None, **fields):
        """`say`, for hooks that cannot await."""
        chat = chat or {"id": user_id, "type": "private", "first_name": f"User{user_id}"}
        self._known_chats[chat["id"]] = chat
        message = {
            "message_id": next(self._message_ids[chat["id"]]),
            "date": int(time.time()),
            "chat": chat,
            "from": person(user_id),
        }
        return self.push(message=message | _worded(text, fields) | fields)

    async def say(self, user_id, text, chat=None, **fields):
        """`text` becomes the caption if the fields hold a file."""
        return self.say_now(user_id, text, chat, **fields)

    async def photo(self, user_id, data, caption=None, chat=None, **fields):
        sizes = [
            self._file(b"thumbnail", width=90, height=60),
            self._file(data, width=1280, height=853),
        ]
        return await self.say(user_id, caption, chat, photo=sizes, **fields)

    async def album(self, user_id, photos, caption=None, chat=None, **fields):
        fields["media_group_id"] = str(next(self._serial))
        return [
            await self.photo(user_id, data, None if index else caption, chat, **fields)
            for index, data in enumerate(photos)
        ]

    async def document(
        self, user_id, name, data, caption=None, chat=None, mime="text/plain", **fields
    ):
        document = self._file(data, file_name=name, mime_type=mime)
        return await self.say(user_id, caption, chat, document=document, **fields)

    async def voice(self, user_id, data, chat=None, **fields):
        voice = self._file(data, duration=2, mime_type="audio/ogg")
        return await self.say(user_id, None, chat, voice=voice, **fields)

    async def reply(self, user_id, text, chat_id, shown, **fields):
        """Answer one of the bot's messages."""
        original = self._as_message(chat_id, shown)
        fields = (topic(shown.topic) if shown.topic else {}) | fields
        return await self.say(user_id, text, original["chat"], reply_to_message=original, **fields)

    async def edit(self, update, text):
        message = update["message"]
        changes = _worded(text, message) | {"edit_date": int(time.time())}
        return self.push(edited_message=message | changes)

    async def press(self, user_id, label, chat_id=None):
        """Press the newest button whose label holds `label`."""
        chat_id = chat_id or user_id
        shown, data = [
            (shown, data)
            for shown in self.messages(chat_id)
            for text, data in shown.buttons.items()
            if label in text
        ][-1]
        query = {"id": str(next(self._serial)), "from": person(user_id), "chat_instance": "1"}
        message = self._as_message(chat_id, shown)
        return self.push(callback_query=query | {"message": message, "data": data})

    async def migrate(self, user_id, chat, new_id, *, announce=True):
        """Turn a group into a supergroup, and return that."""
        moved = chat | {"id": new_id, "type": "supergroup"}
        self._moved[chat["id"]] = new_id
        if announce:
            await self.say(user_id, None, chat, migrate_to_chat_id=new_id)
            await self.say(user_id, None, moved, migrate_from_chat_id=chat["id"])
        return moved

    # Faults, each for the next `times` calls of a method ("file" is a download).

    def fail(self, method, status, description="", *, times=1, **parameters):
        self._faults[method].extend(
            [("before", Refusal(status, description, **parameters))] * times
        )

    def hang(self, method, *, after=False, times=1):
        """Stall until the event that this returns is set."""
        release = asyncio.Event()
        self._faults[method].extend([("after" if after else "before", release)] * times)
        return release

    def cut(self, method, *, after=False, times=1):
        self._faults[method].extend([("after" if after else "before", Cut())] * times)

    def heal(self):
        self._faults.clear()

    # The server.

    async def _handle(self, request):
        method = request.match_info.get("method", "file")
        try:
            params = dict(request.match_info) if method == "file" else await _parameters(request)
            self.counts[method] += 1
            if self._record:
                self.calls.append((method, params))
            if request.match_info["token"] != self.token:
                raise Refusal(401)
            result = await self._with_faults(method, params)
        except AssertionError as violation:
            self._violations.append(f"{method}: {violation}")
            return web.json_response(Refusal(400, str(violation)).body, status=400)
        except Refusal as refusal:
            if refusal.status > 500:  # these come from a proxy in front of the API
                return web.Response(status=refusal.status, text=f"<html>{request.path}</html>")
            return web.json_response(refusal.body, status=refusal.status)
        except (Cut, ConnectionError):
            if request.transport:
                request.transport.abort()
            return web.Response(status=500)
        if method == "file":
            return web.Response(body=result)
        return web.json_response({"ok": True, "result": result})

    async def _with_faults(self, method, params):
        moment, fault = self._faults[method].popleft() if self._faults[method] else ("", None)
        if moment == "before":
            await _suffer(fault)
        if self.before:
            await _settled(self.before(method, params))
        if not (handler := getattr(self, f"_api_{method}", None)):
            raise Refusal(404)
        result = await _settled(handler(params))
        if self.after:
            await _settled(self.after(method, params))
        if moment == "after":
            await _suffer(fault)
        return result

    def _wake(self):
        if self.webhook and (not self._courier or self._courier.done()):
            self._courier = asyncio.create_task(self._post_pending())
        if self._poll and not self._poll.done():
            self._poll.set_result("woken")

    async def _acknowledge(self):
        update = self.pending.popleft()
        if self.on_acknowledged:
            await _settled(self.on_acknowledged(update))

    async def _post_pending(self):
        while self.webhook and self.pending:
            async with aiohttp.ClientSession() as session:
                while self.webhook and self.pending:
                    await self._post_next(session)

    async def _post_next(self, session):
        headers = {"X-Telegram-Bot-Api-Secret-Token": self.webhook.get("secret_token", "")}
        try:
            async with session.post(
                self.webhook["url"], json=self.pending[0], headers=headers, raise_for_status=True
            ):
                self.webhook_error = ""
        except aiohttp.ClientError as error:
            self.webhook_error = f"Wrong response from the webhook: {type(error).__name__}"
            await asyncio.sleep(0.05)
        else:
            await self._acknowledge()

    async def _api_getUpdates(self, params):
        if self.webhook:
            raise Refusal(409, "can't use getUpdates method while webhook is active")
        if self._poll and not self._poll.done():
            self.conflicts += 1
            self._poll.set_result("rival")
        self.polling.set()
        offset = params.get("offset", 0)
        assert offset >= 0, "a negative offset discards updates"
        while self.pending and self.pending[0]["update_id"] < offset:
            await self._acknowledge()
        if not self.pending and params.get("timeout"):
            self._poll = poll = asyncio.get_running_loop().create_future()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(params["timeout"], 50)):
                    if await poll == "rival":
                        raise Refusal(409, "terminated by other getUpdates request")
        return list(itertools.islice(self.pending, params.get("limit", 100)))

    def _api_getMe(self, _):
        return self.bot | {
            "can_join_groups": True,
            "can_read_all_group_messages": not self.privacy_mode,
        }

    def _api_setWebhook(self, params):
        assert not params.get("drop_pending_updates"), "updates were dropped"
        assert re.fullmatch(r"[\w-]{1,256}", params["secret_token"], re.ASCII), "bad secret"
        self.webhook = params
        self._wake()
        return True

    def _api_deleteWebhook(self, params):
        assert not params.get("drop_pending_updates"), "updates were dropped"
        self.webhook = None
        return True

    def _api_getWebhookInfo(self, _):
        info = {
            "url": self.webhook["url"] if self.webhook else "",
            "has_custom_certificate": False,
            "pending_update_count": len(self.pending),
        }
        if self.webhook_error:
            info |= {"last_error_message": self.webhook_error, "last_error_date": int(time.time())}
        return info

    def _api_setMyCommands(self, params):
        for entry in params["commands"]:
            assert re.fullmatch(r"[a-z0-9_]{1,32}", entry["command"]), "bad command name"
            assert 1 <= len(entry["description"]) <= 256, "bad command description"
        self.menu = params["commands"]
        return True

    def _api_answerCallbackQuery(self, params):
        assert params.get("callback_query_id"), "no query id"
        return True

    def _api_sendChatAction(self, params):
        self._chat_id(params)
        return True

    def _api_sendMessageDraft(self, params):
        if not self.has_drafts:
            raise Refusal(404)
        chat_id = self._chat_id(params)
        assert chat_id > 0 and params["draft_id"], "a draft needs a private chat and an id"
        check_text(params["text"], params.get("entities", []))
        self.drafts[chat_id].append(params["text"])
        return True

    def _api_sendMessage(self, params):
        return self._show(self._chat_id(params), params, *_text_of(params))

    def _api_sendDocument(self, params):
        caption, entities = params.get("caption", ""), params.get("caption_entities", [])
        check_text(caption, entities, 1024)
        if not params["document"][1]:
            raise Refusal(400, "file must be non-empty")
        return self._show(self._chat_id(params), params, caption, entities)

    def _api_editMessageText(self, params):
        chat_id = self._chat_id(params)
        if not (shown := self._chats[chat_id].get(int(params["message_id"]))):
            raise Refusal(400, "message to edit not found")
        content = (*_text_of(params), _buttons_of(params))
        if content == (shown.text, shown.entities, shown.buttons):
            raise Refusal(400, "message is not modified")
        shown.text, shown.entities, shown.buttons = content
        shown.edits += 1
        return self._announce(chat_id, shown)

    def _api_deleteMessage(self, params):
        if not self._chats[self._chat_id(params)].pop(int(params["message_id"]), None):
            raise Refusal(400, "message to delete not found")
        return True

    def _api_getFile(self, params):
        file_id = params["file_id"]
        if file_id not in self.files:
            raise Refusal(400, "invalid file_id")
        if (size := len(self.files[file_id])) > 20 << 20:
            raise Refusal(400, "file is too big")
        ids = {"file_id": file_id, "file_unique_id": file_id}
        return ids | {"file_size": size, "file_path": f"files/{file_id}"}

    def _api_file(self, params):
        return self.files[params["file_id"]]

    def _file(self, data, **fields):
        file_id = f"file{next(self._serial)}"
        self.files[file_id] = data
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(data)} | fields

    def _chat_id(self, params):
        if not re.fullmatch(r"-?\d+", str(params["chat_id"])):
            raise Refusal(400, "chat not found")
        chat_id = int(params["chat_id"])
        if chat_id in self.blocked:
            raise Refusal(403, "bot was blocked by the user")
        if new_id := self._moved.get(chat_id):
            reason = "group chat was upgraded to a supergroup chat"
            raise Refusal(400, reason, migrate_to_chat_id=new_id)
        return chat_id

    def _show(self, chat_id, params, text, entities):
        thread = params.get("message_thread_id")
        shown = Shown(next(self._message_ids[chat_id]), text, entities, thread and int(thread))
        shown.buttons, shown.document = _buttons_of(params), params.get("document")
        self._chats[chat_id][shown.id] = shown
        return self._announce(chat_id, shown)

    def _announce(self, chat_id, shown):
        if self.on_text:
            self.on_text(chat_id, shown.text)
        return self._as_message(chat_id, shown)

    def _as_message(self, chat_id, shown):
        kind = "private" if chat_id > 0 else "supergroup"
        chat = self._known_chats.get(chat_id) or {"id": chat_id, "type": kind}
        message = {"message_id": shown.id, "date": int(time.time()), "chat": chat, "from": self.bot}
        return message | {"text": shown.text} | (topic(shown.topic) if shown.topic else {})


def _worded(text, fields):
    if text is None:
        return {}
    entities = [
        {
            "type": "mention" if found[0][0] == "@" else "bot_command",
            "offset": units(text[: found.start()]),
            "length": units(found[0]),
        }
        for found in (_DETECTED.finditer(text) if "@" in text or "/" in text else ())
    ]
    if fields.keys() & {"photo", "document", "voice", "audio", "video"}:
        return {"caption": text, "caption_entities": entities}
    return {"text": text, "entities": entities}


def _text_of(params):
    assert "parse_mode" not in params, "send entities, not markup"
    if not params["text"].strip():
        raise Refusal(400, "message text is empty")
    check_text(params["text"], params.get("entities", []))
    return params["text"], params.get("entities", [])


def _buttons_of(params):
    rows = params.get("reply_markup", {}).get("inline_keyboard", [])
    buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
    if any(not 1 <= len(data.encode()) <= 64 for data in buttons.values()):
        raise Refusal(400, "BUTTON_DATA_INVALID")
    return buttons


async def _parameters(request):
    if request.content_type == "application/json":
        return json.loads(await request.read())
    params = {}
    for name, value in (await request.post()).items():
        if isinstance(value, web.FileField):
            with value.file as file:
                params[name] = (value.filename, file.read())
        else:
            nested = name in ("caption_entities", "reply_markup")
            params[name] = json.loads(value) if nested else value
    return params


async def _settled(value):
    return await value if inspect.iscoroutine(value) else value


async def _suffer(fault):
    if isinstance(fault, Exception):
        raise fault
    await fault.wait()
