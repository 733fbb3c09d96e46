"""A run as a DBOS flow: offer a job, wait for its end, try again or conclude.

DBOS replays a flow from its recorded steps after a restart, and a step that was cut short runs again,
so each step is safe to repeat.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import count
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID

from opgauge_service.bell import job_ended
from opgauge_service.store import jobs, runs
from opgauge_service.store.database import Database
from opgauge_service.store.models import OPEN_JOB_STATES, JobRow, JobState, RunRow, now

MAX_LOSSES = 3
# DBOS resumes only flows of its own version, so this stays as it is from release to release.
# Put any change to a flow's sequence of steps behind `DBOS.patch`.
FLOW_VERSION = "1"
MAX_PAUSE_SECONDS = 5.0
# Steps outlast a database that is away for hours.
RETRIES: dict[str, Any] = {"retries_allowed": True, "max_attempts": 10_000, "max_interval_seconds": 5}

# DBOS is one instance for each process, and a flow's arguments are JSON, so the steps find these here.
_database: Database
_pause: float


class ServiceStopping(BaseException):
    """Frees a waiting flow's thread. DBOS records only an `Exception` as a failure, so the flow stays pending."""


@contextmanager
def running_flows(database: Database, *, url: sa.URL, replica: str, lease: timedelta) -> Iterator[None]:
    global _database, _pause
    _database, _pause = database, min(lease.total_seconds() / 4, MAX_PAUSE_SECONDS)
    DBOS(
        config={
            "name": "opgauge",
            "system_database_url": url.render_as_string(hide_password=False),
            "application_version": FLOW_VERSION,
            "executor_id": replica,
            "serializer": DBOSPortableJSONSerializer(),
            "log_level": "WARNING",
            # DBOS sleeps this long before it stops. With no flow awaiting a message, a poll costs no query.
            "notification_listener_polling_interval_sec": 0.2,
        }
    )
    try:
        DBOS.launch()
        yield
    finally:
        database.bell.close()
        DBOS.destroy()


def start(run: RunRow) -> None:
    """Starts the run's flow, unless it was started before."""
    with SetWorkflowID(run.flow):
        DBOS.start_workflow(_carry_out, run.id)


def adopt_flows_of(replica: str) -> None:
    DBOS.recover_workflows([replica])


@DBOS.workflow(name="run", max_recovery_attempts=None)
def _carry_out(run_id: int) -> None:
    losses = 0
    for attempt in count(1):
        job_id = _offer(run_id, attempt)
        state = "cancelled" if job_id is None else _await_end(job_id)
        if state == "cancelled":
            return
        if state == "done":
            _conclude(run_id)
            return
        if state == "lost" and (losses := losses + 1) == MAX_LOSSES:
            _give_up(run_id)
            return


@DBOS.step(name="offer", **RETRIES)
def _offer(run_id: int, attempt: int) -> int | None:
    with _database.writing() as session:
        return jobs.offer(session, run_id, part=0, attempt=attempt)


@DBOS.step(name="await_end", **RETRIES)
def _await_end(job_id: int) -> JobState:
    # The job's row is the message: `DBOS.recv` would be a second write that a crash could part from it.
    database = _database
    with closing(database.bell.moments(job_ended(job_id), pause=_pause)) as moments:
        for _ in moments:
            with database.reading() as session:
                job = session.get_one(JobRow, job_id)
            if job.state not in OPEN_JOB_STATES:
                return job.state
            if job.lease_expires_at and job.lease_expires_at <= now():
                with database.writing() as session:
                    jobs.lose_if_expired(session, job_id, now=now())
    raise ServiceStopping


@DBOS.step(name="conclude", **RETRIES)
def _conclude(run_id: int) -> None:
    with _database.writing() as session:
        runs.conclude(session, run_id, now=now())


@DBOS.step(name="give_up", **RETRIES)
def _give_up(run_id: int) -> None:
    with _database.writing() as session:
        lost = [job.worker.name for job in jobs.of_run(session, run_id) if job.state == "lost" and job.worker]
        message = f"the job lost its worker {len(lost)} times ({', '.join(lost)}); it may be what kills them"
        runs.fail(session, run_id, message, now=now())
