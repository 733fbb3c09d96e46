"""Carries out chores as DBOS flows."""

from collections.abc import Iterator
from contextlib import contextmanager

from opgauge_service.store.database import Database


@contextmanager
def tracking(database: Database) -> Iterator[None]:
    yield
