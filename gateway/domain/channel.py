"""The contract between the core and a chat platform."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol

from gateway.domain.errors import ChatkeepError
from gateway.domain.findings import Finding
from gateway.domain.keys import SessionKey
from gateway.domain.messages import Quote

if TYPE_CHECKING:
    from aiohttp.web import RouteDef


class SendError(ChatkeepError):
    """A send failed. Channels never retry one: the outbox does."""


class SendLater(SendError):
    """It surely did not arrive: no connection, a 429, a refusal that will pass."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class SendUncertain(SendError):
    """It may have arrived: the request went out, and no clear answer came back.

    After 120 in a row while `Channel.health` is good, the reply counts as undeliverable.
    """


class Undeliverable(SendError):
    """It will never arrive: the bot is blocked, or the chat is gone."""


class ChatMoved(SendError):
    """The chat has a new id."""

    def __init__(self, chat_id: str) -> None:
        super().__init__(f"the chat moved to {chat_id}")
        self.chat_id = chat_id


class DownloadFailed(ChatkeepError):
    """A file could not be fetched. The message tells its sender why: "it is over 20 MB"."""


@dataclass(frozen=True, slots=True)
class Sender:
    id: str
    name: str
    labels: tuple[str, ...] = ()  # words that `allow` may use for them, such as "workspace"
    anonymous: bool = False  # several people share this id, so it proves nothing


@dataclass(frozen=True, slots=True)
class RemoteFile:
    """A file that is still on the platform."""

    kind: Literal["image", "document", "voice"]
    reference: str  # whatever `Channel.download` needs; it is stored, so it holds no secret
    name: str = ""
    mime: str = ""
    size: int = 0  # 0 if unknown


@dataclass(frozen=True, slots=True)
class Incoming:
    key: SessionKey
    id: str  # the platform's own identity for the message, unique in its chat
    sender: Sender
    text: str  # without the mention of the bot; a command reads "/name arguments"
    sent_at: float
    private: bool = True
    addressed: bool = True  # private, a mention, a reply to the bot, or a command for it
    title: str = ""  # the chat's name
    files: tuple[RemoteFile, ...] = ()
    quotes: tuple[Quote, ...] = ()
    unsupported: str = ""  # a kind of content that cannot be read, in the plural: "stickers"
    edit_of: str = ""  # the id of the message that this rewords; `id` then names the edit
    more_follows: bool = False  # part of an album, or a long paste that the platform cut
    album: str = ""  # the same for each part of one album
    # In a thread that the bot joins when it is first addressed there. If the thread's name is this
    # message's id, the message is at the top level, and the answer will open the thread.
    joinable: bool = False


@dataclass(frozen=True, slots=True)
class Button:
    label: str
    command: str  # a press arrives as a message with this text; at most 64 bytes


@dataclass(frozen=True, slots=True)
class Document:
    name: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Outgoing:
    """One part of a reply."""

    key: SessionKey
    id: str  # the same at each attempt
    body: Any  # one of the items that `Channel.split` returned
    created_at: float
    unsure: bool = False  # an earlier attempt may have arrived: look before sending again
    preview: str = ""  # the handle of a preview that this part must replace
    buttons: tuple[Button, ...] = ()
    document: Document | None = None  # `body` is then its caption


@dataclass(frozen=True, slots=True)
class Draft:
    """A reply that is still being written."""

    key: SessionKey
    id: str  # the same when a turn is resumed
    private: bool
    asker: str  # the platform's id of the person who is being answered
    started_at: float
    unsure: bool = False  # an earlier `open_preview` may have worked: look before opening another


@dataclass(frozen=True, slots=True)
class Pace:
    """The least seconds between sends."""

    in_chat: float = 0.0
    overall: float = 0.0
    previews: float = 1.0


@dataclass(frozen=True, slots=True)
class Health:
    ok: bool
    detail: str


class Host(Protocol):
    """The core, as a channel sees it. Its coroutines raise StoreUnavailable on a full disk."""

    @property
    def commands(self) -> Mapping[str, str]:
        """Each chat command's name, without the slash, and its one-line description."""

    async def accept(self, messages: Sequence[Incoming]) -> None:
        """Commit messages, in order. Acknowledge them only after this has returned.

        Hand over every message from a person, addressed or not: the core decides on access and
        ignores repeats. Calls commit in the order in which they were made.
        """

    async def chat_moved(self, old_id: str, new_id: str) -> None: ...

    async def known_sessions(self, active_since: float) -> Mapping[SessionKey, float]:
        """This channel's sessions, each with the `sent_at` of the last message that it took."""

    async def load(self, name: str) -> str | None:
        """Read a value that the channel saved, such as a cursor."""

    async def save(self, name: str, value: str) -> None: ...


class Channel(ABC):
    """A platform. Only `run` and `send` are required.

    Sending must work without `run`: in a cluster, one node may receive while all of them send.
    The methods that write to the platform raise SendError.
    """

    #: True if only one process at a time may call `run`, as with long polling.
    exclusive = False
    #: What people type before a command's name, for /help. The core is still given "/name".
    command_prefix = "/"

    @abstractmethod
    async def run(self, host: Host) -> None:
        """Receive until cancelled, reconnecting for as long as it takes."""

    @abstractmethod
    async def send(self, part: Outgoing) -> str:
        """Make one attempt, and return the platform's id for the new message."""

    def split(self, markdown: str) -> Sequence[Any]:
        """Render a reply as one or more parts that each fit a message; the same ones each time."""
        return [markdown]

    def health(self) -> Health:
        return Health(ok=True, detail="running")

    def pace(self, key: SessionKey) -> Pace:
        return Pace()

    def reaches(self, key: SessionKey) -> bool:
        """False while this process cannot send there, so that replies wait in the outbox."""
        return True

    async def typing(self, key: SessionKey, active: bool) -> None:
        """Show or clear the sign that a reply is coming. It is renewed every four seconds."""
        return

    async def open_preview(self, draft: Draft) -> str:
        """Start a preview that holds none of the reply yet. Return a handle, or "" for none."""
        return ""

    async def update_preview(self, draft: Draft, handle: str, markdown: str) -> None:
        """Show the reply so far, or for "" remove the preview, which no reply will replace.

        After a retry or a restart the text need not extend the last one.
        """
        return

    async def download(self, file: RemoteFile, max_bytes: int) -> bytes:
        raise DownloadFailed("this channel cannot fetch files")

    async def earlier(self, first: Incoming) -> Sequence[Incoming]:
        """People's messages before `first` in a thread that the bot is joining, oldest first."""
        return []

    def webhooks(self, host: Host) -> Sequence["RouteDef"]:
        """Routes for the public listener. Each must authenticate its caller."""
        return []

    def local_routes(self, host: Host) -> Sequence["RouteDef"]:
        """Routes for the control socket, which only the state's owner can reach."""
        return []

    async def check(self) -> list[Finding]:
        """Try the tokens and permissions against the real service."""
        return []

    async def close(self) -> None:
        return
