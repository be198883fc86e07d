"""`[profiles.NAME]`: other settings for some channels, chats or people."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from pydantic import field_validator, model_validator

from gateway.domain.sessions import Session
from gateway.settings.chat import Caps, ChatSettings, Limits
from gateway.settings.fields import Section, Words
from gateway.settings.tools import ToolSettings

S = TypeVar("S", bound=Section)


class ProfileSettings(ChatSettings):
    channels: Words = ()
    chats: Words = ()
    people: Words = ()
    limits: Limits = Limits()
    caps: Caps = Caps()
    tools: ToolSettings = ToolSettings()

    @field_validator("chats", "people")
    @classmethod
    def _name_their_channel(cls, keys: Sequence[str]) -> Sequence[str]:
        if wrong := [key for key in keys if key.count(":") != 1]:
            raise ValueError(f'write channel:id, such as "telegram:{wrong[0].split(":")[-1]}"')
        return keys

    @model_validator(mode="after")
    def _applies_to_someone(self) -> Self:
        if not (self.channels or self.chats or self.people):
            raise ValueError("it applies to nobody; give it channels, chats or people")
        return self


@dataclass(frozen=True, slots=True)
class Profile:
    """The settings in force for one person in one chat."""

    names: tuple[str, ...]
    chat: ChatSettings
    limits: Limits
    caps: Caps
    tools: ToolSettings

    def models_for(self, session: Session) -> list[str]:
        """The chain of fallback, led by the chat's own choice while that is still on offer."""
        offered = session.model in self.chat.models + self.chat.other_models
        return list(
            dict.fromkeys([session.model, *self.chat.models] if offered else self.chat.models)
        )

    def under(self, name: str, profile: ProfileSettings, *, limits_only: bool) -> "Profile":
        return Profile(
            (*self.names, name),
            self.chat if limits_only else _overlay(self.chat, profile),
            _overlay(self.limits, profile.limits),
            _overlay(self.caps, profile.caps),
            _overlay(self.tools, profile.tools),
        )


def _overlay(base: S, changes: Section) -> S:
    written = changes.model_fields_set.intersection(type(base).model_fields)
    return base.model_copy(update={name: getattr(changes, name) for name in written})
