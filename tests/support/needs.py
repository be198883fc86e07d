"""Tests that need more than Python."""

import os

import pytest


def missing(reason):
    """Skip on a developer's machine, but never in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)
