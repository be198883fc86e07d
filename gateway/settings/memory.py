"""`[memory]`: consolidation."""

from typing import Annotated

from pydantic import AfterValidator, Field

from gateway.domain.cron import check_schedule
from gateway.settings.fields import Section, Words


def _schedule_or_off(text: str) -> str:
    return "" if text.strip().lower() in ("", "off") else check_schedule(text)


class MemorySettings(Section):
    models: Words = ()  # left out: the chat's
    schedule: Annotated[str, AfterValidator(_schedule_or_off)] = "0 * * * *"
    tokens: int = Field(default=3000, ge=100)  # the budget of one MEMORY.md
