"""`[models.NAME]`: one model, and what it costs."""

from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveInt

from gateway.domain.usage import Usage
from gateway.settings.fields import Duration, Section, Url
from gateway.settings.secrets import Secret


class Price(Section):
    """Per million tokens, in the currency of the spending caps."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None  # left out: as `input`
    cache_write: NonNegativeFloat | None = None

    def of(self, usage: Usage) -> float:
        fresh = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        cached = self.input if self.cached is None else self.cached
        written = self.input if self.cache_write is None else self.cache_write
        return (
            fresh * self.input
            + usage.cached_tokens * cached
            + usage.cache_write_tokens * written
            + usage.output_tokens * self.output
        ) / 1_000_000


class ModelSettings(Section):
    api: str = "openai"
    model: str = ""
    base_url: Url | None = None
    api_key: Secret | None = None
    context_tokens: PositiveInt = 32_000
    max_output_tokens: PositiveInt = 4096
    vision: bool = False
    timeout: Duration = 600.0  # for a whole call
    idle_timeout: Duration = 120.0  # for the next piece of a stream
    cache_ttl: Literal["5m", "1h", "off"] = "5m"
    price: Price | None = None
    options: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies it

    @property
    def output_tokens(self) -> int:
        """The output limit to ask for, which leaves a small context room for a prompt."""
        return min(self.max_output_tokens, self.context_tokens // 4)

    @property
    def prompt_tokens(self) -> int:
        return self.context_tokens - self.output_tokens

    def cost(self, usage: Usage) -> float:
        return self.price.of(usage) if self.price else usage.reported_cost or 0.0
