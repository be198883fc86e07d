"""Telegram, through the Bot API."""

from channels.telegram.settings import TelegramSettings
from gateway.domain.channel import Channel
from gateway.domain.imports import import_without
from gateway.settings.channels import ChannelPlugin

__all__ = ["TelegramSettings", "plugin"]


def _create(settings: TelegramSettings) -> Channel:
    import_without("telegram", "cryptography", "click", "rich")  # for Passport and httpx's command
    from channels.telegram.channel import TelegramChannel

    return TelegramChannel(settings)


plugin = ChannelPlugin(TelegramSettings, _create)
