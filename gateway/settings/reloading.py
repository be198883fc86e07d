"""What a running daemon takes over from a changed configuration."""

from gateway.domain.errors import ConfigError
from gateway.settings.root import Settings

_LIVE = ("chat", "limits", "caps", "tools", "profiles")
_LIVE_IN_CHANNELS = ("allow", "admins", "pairing", "streaming")


def reloaded(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """The settings to run with, and the tables and keys whose changes need a restart."""
    models = {
        name: model.model_copy(update={"price": new.models.get(name, model).price})
        for name, model in old.models.items()
    }
    channels = {
        name: table.model_copy(
            update={key: getattr(new.channels.get(name, table), key) for key in _LIVE_IN_CHANNELS}
        )
        for name, table in old.channels.items()
    }
    http = old.http.model_copy(update={"tokens": new.http.tokens, "url": new.http.url})
    live = {name: getattr(new, name) for name in _LIVE}
    live |= {"models": models, "channels": channels, "http": http}
    result = Settings.model_construct(
        **{name: getattr(old, name) for name in Settings.model_fields} | live
    )
    for key, name in result.model_references():
        if name not in models:
            raise ConfigError(f"{key}: the new model {name} needs a restart, not a reload.")
    return result, [
        name for name in Settings.model_fields if getattr(result, name) != getattr(new, name)
    ]
