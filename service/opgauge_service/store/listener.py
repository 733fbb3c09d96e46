"""Passes on the wake-ups of other replicas, through PostgreSQL's LISTEN."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from opgauge_service.store.database import CHANNEL, Database

PAUSE_SECONDS = 0.5


@contextmanager
def listening_to_replicas(database: Database) -> Iterator[None]:
    stop = threading.Event()
    if database.is_shared:
        threading.Thread(target=_listen, args=(database, stop), name="listener", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _listen(database: Database, stop: threading.Event) -> None:
    import psycopg

    _, address = database.engine.dialect.create_connect_args(database.engine.url)
    while not stop.is_set():
        try:
            with psycopg.connect(**{**address, "autocommit": True}) as connection:
                connection.execute(f"LISTEN {CHANNEL}")
                database.wakeups.wake(None)  # for whatever happened while nobody listened
                while not stop.is_set():
                    for notice in connection.notifies(timeout=PAUSE_SECONDS):
                        sender, _, topic = notice.payload.partition(" ")
                        if sender != database.sender:
                            database.wakeups.wake(topic)
        except psycopg.Error:
            stop.wait(PAUSE_SECONDS)
