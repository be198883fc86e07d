"""Tokens, as every provider's report is normalised."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # the whole prompt, including the two counts below
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0  # including reasoning
    reported_cost: float | None = None  # the provider's own figure, used if no price is set
