"""`[recall]`: search."""

from pydantic import NonNegativeInt

from gateway.settings.fields import Section


class RecallSettings(Section):
    tokens: NonNegativeInt = 600  # the most that is added to a turn unasked; 0: nothing is
    embeddings: str | None = None  # the name of a model
