"""What a Telegram message holds: who wrote it, its words, files and quotes."""

from channels.telegram.settings import SHARED_USER_IDS
from gateway.domain.channel import RemoteFile, Sender
from gateway.domain.messages import Json, Quote

_UNSUPPORTED = {
    "sticker": "stickers",
    "animation": "GIFs",
    "video": "videos",
    "video_note": "video messages",
    "venue": "places",
    "location": "locations",
    "contact": "contacts",
    "poll": "polls",
    "checklist": "checklists",
    "dice": "dice",
    "game": "games",
    "story": "stories",
    "paid_media": "paid media",
    "invoice": "invoices",
    "giveaway": "giveaways",
    "rich_message": "rich messages",
}


def sender_of(message: Json) -> Sender:
    if chat := message.get("sender_chat"):
        return Sender(str(chat["id"]), _name(chat), anonymous=True)
    user_id = str(message["from"]["id"])
    return Sender(user_id, _name(message["from"]), anonymous=user_id in SHARED_USER_IDS)


def wording_of(message: Json, bot: Json | None = None) -> tuple[str, bool]:
    """The text or caption with hidden links spelt out, and whether `bot` was mentioned in it."""
    text: str = message.get("text") or message.get("caption") or ""
    entities = message.get("entities") or message.get("caption_entities")
    if not entities:
        return text.strip(), False
    data, mentioned = text.encode("utf-16-le", "surrogatepass"), False
    # From the end, so that a change moves nothing that is still to come.
    for entity in sorted(entities, key=lambda entity: -entity["offset"]):
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        if entity["type"] == "text_link":
            data = data[:end] + f" ({entity['url']})".encode("utf-16-le", "replace") + data[end:]
        elif bot and _mentions(bot, entity, data[start:end].decode("utf-16-le", "replace")):
            data, mentioned = data[:start] + data[end:].removeprefix(b" \0"), True
    wording = data.decode("utf-16-le", "replace").strip()
    if mentioned:
        wording = wording.removeprefix(", ").removeprefix(": ")
    return wording or text.strip(), mentioned  # a mention alone is still a call


def files_of(message: Json) -> tuple[RemoteFile, ...]:
    if sizes := message.get("photo"):
        photo = max(sizes, key=lambda size: size["width"] * size["height"])
        size = photo.get("file_size", 0)
        return (RemoteFile("image", photo["file_id"], "photo.jpg", "image/jpeg", size),)
    file = message.get("document") or message.get("voice") or message.get("audio")
    if not file or "animation" in message:  # a GIF comes as a document too
        return ()
    name, mime, size = file.get("file_name"), file.get("mime_type", ""), file.get("file_size", 0)
    if "document" not in message:
        name = name or ("voice.ogg" if "voice" in message else "audio.mp3")
        return (RemoteFile("voice", file["file_id"], name, mime, size),)
    picture = mime.startswith("image/") and mime != "image/svg+xml"
    return (
        RemoteFile("image" if picture else "document", file["file_id"], name or "file", mime, size),
    )


def unsupported_in(message: Json) -> str:
    if _UNSUPPORTED.keys().isdisjoint(message):
        return ""
    return next(plural for field, plural in _UNSUPPORTED.items() if field in message)


def quotes_of(message: Json) -> tuple[Quote, ...]:
    if origin := message.get("forward_origin"):
        return (Quote("forward", _author(origin), _gist(message)),)
    excerpt = message.get("quote", {}).get("text")
    if outside := message.get("external_reply"):
        return (Quote("reply", _author(outside["origin"]), excerpt or _gist(outside)),)
    original = message.get("reply_to_message")
    # Each message in a topic "replies" to the notice of the topic's creation, which says nothing.
    if original and (text := excerpt or _gist(original)):
        origin = original.get("forward_origin")
        author = original.get("sender_chat") or original.get("from", {})
        return (Quote("reply", _author(origin) if origin else _name(author), text),)
    return ()


def _gist(message: Json) -> str:
    kinds = ("photo", "voice", "audio", *_UNSUPPORTED, "document")
    kind = next((f"[{kind.replace('_', ' ')}]" for kind in kinds if kind in message), "")
    return wording_of(message)[0] or kind


def _mentions(bot: Json, entity: Json, words: str) -> bool:
    if entity["type"] == "text_mention":
        return bool(entity["user"]["id"] == bot["id"])
    return entity["type"] == "mention" and words.lower() == f"@{bot['username']}".lower()


def _author(origin: Json) -> str:
    known = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return origin.get("sender_user_name") or _name(known)


def _name(who: Json) -> str:
    full = f"{who.get('first_name', '')} {who.get('last_name', '')}".strip()
    return who.get("title") or full or who.get("username") or "Someone"
