"""`[memory]`: consolidation."""

from typing import Annotated

from pydantic import AfterValidator, Field

from gateway.domain.cron import check_schedule
from gateway.settings.fields import Section, Words


class MemorySettings(Section):
    models: Words = ()  # left out: the chat's
    schedule: Annotated[str, AfterValidator(check_schedule)] = "0 * * * *"
    tokens: int = Field(default=3000, ge=100)  # the budget of one MEMORY.md
