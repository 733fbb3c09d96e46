"""Verdict rules: pure functions of records."""
