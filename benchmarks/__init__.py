"""Measurements of a real `chatkeep serve` between the tests' stand-in servers. Linux only."""
