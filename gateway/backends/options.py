"""`[models.NAME.options]`: the keys that only one kind of backend has."""

from typing import TypeVar

from pydantic import ValidationError

from gateway.domain.errors import ConfigError
from gateway.settings.fields import Section
from gateway.settings.models import ModelSettings

S = TypeVar("S", bound=Section)


def read_options(kind: type[S], settings: ModelSettings) -> S:
    try:
        return kind.model_validate(settings.options)
    except ValidationError as invalid:
        error = invalid.errors(include_input=False)[0]
    key = ".".join(map(str, error["loc"][:2]))
    known = kind.model_fields.get(str(error["loc"][0]))
    fix = f"write {known.description}" if known else f"choose from {', '.join(kind.model_fields)}"
    raise ConfigError(f'options.{key} is wrong for api = "{settings.api}": {fix}.')
