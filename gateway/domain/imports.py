"""Keeping what a library imports on the off chance out of the daemon's memory."""

import importlib
import sys


def import_without(library: str, *optional: str) -> None:
    """Import it as if those packages were missing. Anything else can still import them later."""
    hidden = [name for name in optional if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(library)
    finally:
        for name in hidden:
            del sys.modules[name]
