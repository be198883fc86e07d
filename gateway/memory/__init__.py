"""Consolidation, the two files, recall and erasure."""
