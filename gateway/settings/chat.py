"""`[chat]`, `[limits]` and `[caps]`: how chats are served, unless a profile says otherwise."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from gateway.settings.fields import Duration, Section, Timezone, Words

DEFAULT_SYSTEM_PROMPT = "You are a helpful assistant in a chat. Answer plainly and briefly."


class ChatSettings(Section):
    models: Words = ()  # in order of fallback; left out: the only one that is configured
    other_models: Words = ()  # offered by /model, but never fallen back to
    system_prompt: str = DEFAULT_SYSTEM_PROMPT
    history_tokens: int = Field(default=24_000, ge=256)
    groups: Literal["addressed", "always", "listen"] = "addressed"
    timezone: Timezone | None = None  # left out: the daemon's
    tenant: str = ""
    transcription: str | None = None  # the model that turns voice notes into text
    lifetime: Duration | None = None  # a conversation this old begins anew
    idle_lifetime: Duration | None = None  # and so does one that has been idle this long
    retention: Duration | None = None  # messages this old are erased


class Limits(Section):
    messages_per_minute: NonNegativeInt = 30  # per sender; 0: no limit
    message_characters: PositiveInt = 32_000
    queued_messages: PositiveInt = 100  # per session
    file_megabytes: PositiveInt = 20
    image_megapixels: PositiveInt = 50
    document_characters: PositiveInt = 200_000


class Caps(Section):
    """In the currency of the models' prices. Days and months are the daemon's time zone's."""

    person_day: NonNegativeFloat | None = None
    person_month: NonNegativeFloat | None = None
    chat_day: NonNegativeFloat | None = None
    chat_month: NonNegativeFloat | None = None
    overall_day: NonNegativeFloat | None = None
    overall_month: NonNegativeFloat | None = None
