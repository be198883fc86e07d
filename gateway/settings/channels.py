"""What every channel's table holds, and how a channel makes itself known."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from gateway.domain.channel import Channel
from gateway.settings.fields import Section, Words

ENTRY_POINT_GROUP = "chatkeep.channels"


class ChannelSettings(Section):
    allow: Words = ()  # a user id: anywhere; a chat id: its members, there; "*": everyone
    admins: Words = ()
    pairing: bool = True  # a stranger who writes privately gets a code for an admin to approve
    pacing: bool = True
    streaming: bool = True


@dataclass(frozen=True, slots=True)
class ChannelPlugin:
    """What a `chatkeep.channels` entry point names. The entry point's name is the table's.

    Every command loads this to check the configuration, so import client libraries in `create`.
    """

    settings: type[ChannelSettings]
    create: Callable[[Any], Channel]  # takes an instance of `settings`
    always_on: bool = False  # it runs even without a table


def installed_channels() -> dict[str, ChannelPlugin]:
    return {point.name: point.load() for point in entry_points(group=ENTRY_POINT_GROUP)}
