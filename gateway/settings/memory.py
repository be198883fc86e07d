"""`[memory]`: consolidation."""

from gateway.settings.fields import Section, Words


class MemorySettings(Section):
    models: Words = ()  # left out: the chat's
    schedule: str = "0 * * * *"
