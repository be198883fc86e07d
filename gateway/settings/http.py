"""`[http]`: the two listeners, and who may use the API."""

from typing import Literal

from pydantic import Field

from gateway.settings.fields import Address, Section, Url
from gateway.settings.secrets import Secret

Scope = Literal["read", "write", "post", "metrics"]
EVERY_SCOPE: tuple[Scope, ...] = ("read", "write", "post", "metrics")


class TokenSettings(Section):
    secret: Secret
    tenant: str | None = Field(default=None, min_length=1)  # left out: all of them
    scopes: tuple[Scope, ...] = EVERY_SCOPE


class HttpSettings(Section):
    listen: Address = "127.0.0.1:8470"  # health, metrics, the API and the console
    webhooks: Address = "127.0.0.1:8471"  # nothing but webhooks; open only if a channel has one
    url: Url | None = None  # where browsers reach `listen`, if that is through a proxy
    tokens: dict[str, TokenSettings] = Field(default_factory=dict)
