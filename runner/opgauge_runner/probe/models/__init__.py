"""Whole torch models inside a probe."""
