"""`[recall]`: search."""

from gateway.settings.fields import Section


class RecallSettings(Section):
    embeddings: str | None = None  # the name of a model
