"""The embedded model: llama.cpp in a child process."""

from gateway.backends.local.backend import LocalBackend

__all__ = ["LocalBackend"]
