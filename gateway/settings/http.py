"""`[http]`: the two listeners."""

from gateway.settings.fields import Address, Section


class HttpSettings(Section):
    listen: Address = "127.0.0.1:8470"  # health, metrics, the API and the console
    webhooks: Address = "127.0.0.1:8471"  # nothing but webhooks; open only if a channel has one
