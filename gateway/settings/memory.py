"""`[memory]`: consolidation."""

from pydantic import Field

from gateway.settings.fields import Schedule, Section, Words


class MemorySettings(Section):
    models: Words = ()  # left out: the chat's
    schedule: Schedule = "0 * * * *"
    tokens: int = Field(default=3000, ge=100)  # the budget of one MEMORY.md
    parallel_runs: int = Field(default=3, ge=1, le=100)
