"""The terminal: `chatkeep chat` talks to this channel through the control socket."""

from gateway.domain.channel import Channel
from gateway.settings.channels import ChannelPlugin, ChannelSettings
from gateway.settings.fields import Words

__all__ = ["plugin"]

USER = "local"


class TerminalSettings(ChannelSettings):
    admins: Words = (USER,)  # Whoever can open the socket owns the state anyway.
    pairing: bool = False


def _create(_: TerminalSettings) -> Channel:
    from channels.terminal.channel import TerminalChannel

    return TerminalChannel(USER)


plugin = ChannelPlugin(TerminalSettings, _create, always_on=True)
