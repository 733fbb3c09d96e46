"""What nothing else would notice: silent workers and replicas, runs whose flow never started, and old data."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from opgauge_service.scheduling import run_flows
from opgauge_service.settings import Settings
from opgauge_service.store import builds, jobs, replicas, retention, runs
from opgauge_service.store.database import Database, DatabaseAway
from opgauge_service.store.models import now

MAX_PAUSE_SECONDS = 5.0
THINNING_SECONDS = 3600.0

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, database: Database, settings: Settings, replica: str) -> None:
        self._database, self._settings, self._replica = database, settings, replica
        self._swept_at: datetime | None = None

    def sweep(self, now: datetime) -> None:
        lease = self._settings.lease
        # No heartbeat could be stored while the service or its database was away, and that is nobody's fault.
        was_away = self._swept_at is None or now - self._swept_at > max(lease / 2, timedelta(seconds=1))
        with self._database.writing() as session:
            replicas.check_in(session, self._replica, now=now)
            if was_away:
                jobs.extend_leases(session, until=now + 2 * lease)
            jobs.lose_overdue(session, limit=timedelta(seconds=self._settings.job_seconds), now=now)
            silent = [] if was_away else replicas.silent(session, since=now - lease)
            # A run is committed before its flow starts, and a crash can fall between the two.
            unstarted = runs.without_flow(session)
        self._swept_at = now
        for name in silent:
            log.warning("adopting the flows of a silent replica", extra={"replica": name})
            run_flows.adopt_flows_of(name)
            with self._database.writing() as session:
                replicas.forget_if_silent(session, name, since=now - lease)
        for run in unstarted:
            run_flows.start(run)

    def thin(self, now: datetime) -> None:
        before = now - timedelta(days=self._settings.keep_days)
        while not self._database.wakeups.closed:
            with self._database.writing() as session:
                builds.trim(session, limit=self._settings.builds_gb * 1e9, now=now)
                thinned = retention.thin_some(session, before=before)
            if not thinned + run_flows.forget_some(before=before):
                return


@contextmanager
def sweeping(database: Database, settings: Settings, *, replica: str) -> Iterator[None]:
    sweeper, stop = Sweeper(database, settings, replica), threading.Event()

    def repeat(task: Callable[[datetime], None], first_pause: float, pause: float) -> None:
        while not stop.wait(first_pause):
            first_pause = pause
            try:
                task(now())
            except DatabaseAway as error:
                log.warning("cannot %s: %s", task.__name__, error)
            except Exception:  # were this thread to end, no lease would ever run out
                log.exception("cannot %s", task.__name__)

    sweeper.sweep(now())
    pause = min(settings.lease_seconds / 5, MAX_PAUSE_SECONDS)
    schedule = [(sweeper.sweep, pause, pause), (sweeper.thin, 0, THINNING_SECONDS)]
    threads = [threading.Thread(target=repeat, args=entry, name=entry[0].__name__, daemon=True) for entry in schedule]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        database.wakeups.close()
        for thread in threads:
            thread.join(MAX_PAUSE_SECONDS)  # it may be waiting for a database that is away
