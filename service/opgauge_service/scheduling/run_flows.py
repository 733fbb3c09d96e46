"""A run as a DBOS flow: offer a job for each kind of hardware, fan out into shards, try again, conclude.

DBOS replays a flow from its recorded steps after a restart, and a step that was cut short runs again,
so each step is safe to repeat.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Any, NamedTuple

from dbos import DBOS, DBOSPortableJSONSerializer, SetWorkflowID
from sqlalchemy.orm import Session

from opgauge_service.errors import NotFound
from opgauge_service.store import jobs, runs
from opgauge_service.store.database import Database
from opgauge_service.store.jobs import Part
from opgauge_service.store.models import RunRow, now
from opgauge_service.store.wakeups import job_ended_in

MAX_LOSSES = 3
# DBOS resumes only flows of its own version, so this stays as it is from release to release.
# Put any change to a flow's sequence of steps behind `DBOS.patch`.
FLOW_VERSION = "1"
RECHECK_SECONDS = 30.0  # for a wake-up that got lost
STOPPING_SECONDS = 6
# Steps outlast a database that is away for hours.
RETRIES: dict[str, Any] = {"retries_allowed": True, "max_attempts": 10_000, "max_interval_seconds": 5}

# DBOS is one instance for each process, and a flow's arguments are JSON, so the steps find this here.
_database: Database


class ServiceStopping(BaseException):
    """Frees a waiting flow's thread. DBOS records only an `Exception` as a failure, so the flow stays pending."""


class _Attempt(NamedTuple):
    part: Part
    number: int = 1
    losses: int = 0  # before this one


@contextmanager
def running_flows(database: Database, *, url: str, replica: str) -> Iterator[None]:
    global _database
    _database = database
    DBOS(
        config={
            "name": "opgauge",
            "system_database_url": url,
            "sys_db_pool_size": 5,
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
        database.wakeups.close()
        DBOS.destroy(workflow_completion_timeout_sec=STOPPING_SECONDS)  # a flow may be recording a step


def start(run: RunRow) -> None:
    """Starts the run's flow, unless it was started before."""
    with SetWorkflowID(run.flow):
        DBOS.start_workflow(_carry_out, run.id)


def adopt_flows_of(replica: str) -> None:
    DBOS.recover_workflows([replica])


def forget_some(*, before: datetime) -> int:
    """Drops the recorded steps of a few flows that are long done."""
    done = DBOS.list_workflows(
        status="SUCCESS", end_time=before.isoformat(), limit=200, load_input=False, load_output=False
    )
    if done:
        DBOS.delete_workflows([flow.workflow_id for flow in done])
    return len(done)


@DBOS.workflow(name="run", max_recovery_attempts=None)
def _carry_out(run_id: int) -> None:
    awaited: dict[int, _Attempt] = {}

    def offer(attempt: _Attempt) -> None:
        if job_id := _offer(run_id, list(attempt.part), attempt.number):
            awaited[job_id] = attempt

    for target in range(_begin(run_id)):
        offer(_Attempt(Part(target)))
    while awaited:
        job_id, state, split_into = _await_any(run_id, list(awaited))
        part, number, losses = awaited.pop(job_id)
        if state == "split":
            for shard in range(split_into):
                offer(_Attempt(Part(part.target, split_into, shard)))
        elif state == "lost" and losses + 1 == MAX_LOSSES:
            _give_up(job_id)
        elif state in ("lost", "released"):
            offer(_Attempt(part, number + 1, losses + (state == "lost")))
    _conclude(run_id)


@contextmanager
def _writing() -> Iterator[Session]:
    """A step does nothing where its run is gone, as it is once its project was removed."""
    if _database.wakeups.closed:  # or a step that keeps failing would keep the process from ending
        raise ServiceStopping
    with suppress(NotFound), _database.writing() as session:
        yield session


@DBOS.step(name="begin", **RETRIES)
def _begin(run_id: int) -> int:
    """How many reports the run is to have."""
    with _writing() as session:
        run = jobs.locked_run(session, run_id)
        run.flow_began = True
        return len(run.hardware) or 1
    return 0


@DBOS.step(name="offer", **RETRIES)
def _offer(run_id: int, part: list[int], attempt: int) -> int | None:
    with _writing() as session:
        return jobs.offer(session, run_id, Part(*part), attempt)
    return None


@DBOS.step(name="await_any", **RETRIES)
def _await_any(run_id: int, job_ids: list[int]) -> list[Any]:
    """The id and state of a job that has ended, and the number of shards if it was split."""
    # The job's row is the message: `DBOS.recv` would be a second write that a crash could part from it.
    database = _database
    with closing(database.wakeups.moments(job_ended_in(run_id), pause=RECHECK_SECONDS)) as moments:
        for _ in moments:
            with database.reading() as session:
                if ended := jobs.first_ended(session, job_ids):
                    return list(ended)
    raise ServiceStopping


@DBOS.step(name="give_up", **RETRIES)
def _give_up(job_id: int) -> None:
    with _writing() as session:
        runs.give_up(session, job_id)


@DBOS.step(name="conclude", **RETRIES)
def _conclude(run_id: int) -> None:
    with _writing() as session:
        runs.conclude(session, run_id, now=now())
