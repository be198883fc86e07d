"""Slack, over Socket Mode or the Events API."""

import re
from typing import Self

from pydantic import field_validator, model_validator

from gateway.domain.channel import Channel
from gateway.settings.channels import ChannelPlugin, ChannelSettings
from gateway.settings.fields import Url
from gateway.settings.secrets import Secret

WORKSPACE = "workspace"  # the word in `allow` for full members
_MEMBER_ID = re.compile(r"[UW][A-Z0-9]+")
_CHAT_ID = re.compile(r"[CDG][A-Z0-9]+")
_WHERE_TO_FIND = 'A member id looks like "U012ABCDEF": open the profile and choose Copy member ID'


class SlackSettings(ChannelSettings):
    bot_token: Secret
    app_token: Secret | None = None  # for Socket Mode
    signing_secret: Secret | None = None  # for the Events API
    api_url: Url = "https://slack.com/api"

    @field_validator("allow")
    @classmethod
    def _allow_can_match(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            is_id = _MEMBER_ID.fullmatch(word) or _CHAT_ID.fullmatch(word)
            if not is_id and word not in ("*", WORKSPACE):
                raise ValueError(
                    f'{word[:40]!r} is not a member id, a channel id, "{WORKSPACE}" or "*". '
                    f"{_WHERE_TO_FIND}"
                )
        return words

    @field_validator("admins")
    @classmethod
    def _admins_are_members(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        for word in words:
            if not _MEMBER_ID.fullmatch(word):
                raise ValueError(f"{word[:40]!r} is not a member id. {_WHERE_TO_FIND}")
        return words

    @model_validator(mode="after")
    def _one_way_to_receive(self) -> Self:
        if (self.app_token is None) == (self.signing_secret is None):
            raise ValueError(
                "set exactly one of app_token (Socket Mode) and signing_secret (the Events API)"
            )
        return self


def create(settings: SlackSettings) -> Channel:
    from channels.slack.channel import SlackChannel

    return SlackChannel(settings)


plugin = ChannelPlugin(settings=SlackSettings, create=create)
