"""Finds runs that nothing drives: those of a replica that died for good, and those whose flow never started."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

import sqlalchemy as sa

from opgauge_service import flows
from opgauge_service.store import runs
from opgauge_service.store.database import Database, upsert
from opgauge_service.store.models import ReplicaRow, now

log = logging.getLogger(__name__)


@contextmanager
def sweeping(database: Database, *, replica: str, lease: timedelta) -> Iterator[None]:
    stop = threading.Event()

    def keep_sweeping() -> None:
        while not stop.wait(lease.total_seconds() / 3):
            try:
                sweep(database, replica=replica, lease=lease, now=now())
            except sa.exc.SQLAlchemyError as error:
                log.warning("cannot sweep for stranded runs: %s", error)

    sweep(database, replica=replica, lease=lease, now=now())
    thread = threading.Thread(target=keep_sweeping, name="sweeper", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def sweep(database: Database, *, replica: str, lease: timedelta, now: datetime) -> None:
    is_silent = ReplicaRow.last_seen_at < now - lease
    with database.writing() as session:
        alive = upsert(session, ReplicaRow).values(name=replica, last_seen_at=now)
        session.execute(alive.on_conflict_do_update(index_elements=["name"], set_={"last_seen_at": now}))
        silent = session.scalars(sa.select(ReplicaRow.name).where(is_silent)).all()
        # A run is committed before its flow starts, and a crash can fall between the two.
        unstarted = runs.never_offered(session)
    for name in silent:
        flows.adopt_flows_of(name)
        with database.writing() as session:
            session.execute(sa.delete(ReplicaRow).where(ReplicaRow.name == name, is_silent))
    for run in unstarted:
        flows.start(run)
