"""A working `[models.NAME]` table for each well-known provider, for people who have none yet."""

import os
from dataclasses import dataclass

from gateway.domain.messages import Json

EMBEDDED: Json = {"api": "local", "context_tokens": 8192}


@dataclass(frozen=True, slots=True)
class Provider:
    key_variable: str  # where its users keep their key
    table: Json  # without the key


def _hosted(variable: str, model: str, **table: object) -> Provider:
    return Provider(variable, {"model": model, "context_tokens": 128_000, "vision": True} | table)


PROVIDERS = {
    "anthropic": _hosted("ANTHROPIC_API_KEY", "claude-sonnet-5-5", api="anthropic"),
    "openai": _hosted("OPENAI_API_KEY", "gpt-5.6-terra", api="openai-responses"),
    "gemini": _hosted("GEMINI_API_KEY", "gemini-flash-latest", preset="gemini"),
    "deepseek": _hosted("DEEPSEEK_API_KEY", "deepseek-flash", preset="deepseek", vision=False),
    "openrouter": _hosted("OPENROUTER_API_KEY", "openrouter/auto", preset="openrouter"),
}


def model_from_environment() -> tuple[str, Json]:
    """The first provider whose key is set, or else the embedded model: its name and its table."""
    for name, provider in PROVIDERS.items():
        if os.environ.get(provider.key_variable, "").strip():
            table = provider.table | {"api_key": f"env:{provider.key_variable}"}
            return name, table | ({"base_url": url} if (url := _proxy_of(name)) else {})
    return "local", EMBEDDED


def _proxy_of(name: str) -> str:
    """A key that is meant for a proxy must go to that proxy."""
    # Google's SDK has a name of its own for it, and takes the root of the whole API.
    if name == "gemini" and (root := os.environ.get("GOOGLE_GEMINI_BASE_URL", "").strip()):
        return f"{root.rstrip('/')}/v1beta/openai"
    return os.environ.get(f"{name.upper()}_BASE_URL", "").strip()
