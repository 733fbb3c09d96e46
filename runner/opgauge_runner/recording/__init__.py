"""Existing tests as cases."""
