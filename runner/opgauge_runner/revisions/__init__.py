"""Checking out, building and caching revisions."""
