"""Carries out chores as DBOS flows, so that those of a replica that dies are taken over like its runs."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime

import sqlalchemy as sa
from dbos import DBOS, SetWorkflowID

from opgauge_service import flows
from opgauge_service.forges.calls import CallFailed, Unavailable
from opgauge_service.store import runs
from opgauge_service.store.database import Database
from opgauge_service.store.models import now
from opgauge_service.tracking import announcements, answers, chores, following, schedules
from opgauge_service.tracking.models import AutomationRow, ChoreKind, ChoreRow

_LOOK_SECONDS = 1.0
_RESTART_SECONDS = 30
_STOPPING_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 120
_LONGEST_PAUSE_WHEN_REFUSED = 3600

# Each gets the database, the project and the service's address, and says when it is due again.
_CHORES: dict[ChoreKind, Callable[[Database, int, str], datetime | None]] = {
    "follow": lambda database, project_id, _: following.follow_runs(database, project_id),
    "answer": answers.answer_forge,
    "announce": announcements.announce_findings,
    "schedule": lambda database, project_id, _: schedules.keep_schedule(database, project_id),
}

log = logging.getLogger(__name__)

# A flow's arguments are JSON, so its step finds this here. A recovered flow can start before it is set.
_database: Database
_ready = threading.Event()
_in_flight: set[str] = set()


@contextmanager
def tracking(database: Database) -> Iterator[None]:
    global _database
    _database = database
    _ready.set()
    stop = threading.Event()
    thread = threading.Thread(target=_keep_dispatching, args=(database, stop), name="chores", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        database.bell.ring(chores.CHORE_DUE)
        thread.join()
        _await_chores()
        _ready.clear()


def _await_chores() -> None:
    """DBOS does not wait for a flow to record its end. One that takes longer is done again after the restart."""
    deadline = time.monotonic() + _STOPPING_SECONDS
    while _in_flight and time.monotonic() < deadline:
        time.sleep(0.02)


def _keep_dispatching(database: Database, stop: threading.Event) -> None:
    restart_at = 0.0
    with closing(database.bell.moments(chores.CHORE_DUE, pause=_LOOK_SECONDS)) as moments:
        for _ in moments:
            if stop.is_set():
                return
            if restart := time.monotonic() >= restart_at:
                restart_at = time.monotonic() + _RESTART_SECONDS
            try:
                _dispatch(database, restart=restart)
            except Exception as error:  # most likely the database is away, and the thread must outlast that
                log.warning("cannot start chores: %s", error)


def _dispatch(database: Database, *, restart: bool) -> None:
    """A chore is claimed before its flow starts, and a crash can fall between; starting one again does no harm."""
    with database.reading() as session:
        wanted = chores.is_due(now()) | (ChoreRow.flow.is_not(None) if restart else sa.false())
        due = session.scalars(sa.select(ChoreRow).where(wanted)).all()
        launched = runs.without_flow(session)
    for run in launched:  # a step may not start a flow itself
        flows.start(run)
    for chore in due:
        with database.writing() as session:
            flow = chore.flow or chores.claim(session, chore, now())
        if flow:
            if not chore.flow:
                _in_flight.add(flow)  # before its thread has begun
            with SetWorkflowID(flow):
                DBOS.start_workflow(_chore, flow, chore.project_id, chore.kind)


@DBOS.workflow(name="chore", max_recovery_attempts=None)
def _chore(flow: str, project_id: int, kind: ChoreKind) -> None:
    _in_flight.add(flow)
    try:
        _do(flow, project_id, kind)
    finally:
        _in_flight.discard(flow)


@DBOS.step(name="do_chore", **flows.RETRIES)
def _do(flow: str, project_id: int, kind: ChoreKind) -> None:
    if not _ready.wait(_RESTART_SECONDS):
        raise flows.ServiceStopping
    database = _database
    with database.reading() as session:
        state = session.get(AutomationRow, project_id)
    try:
        again_at = _CHORES[kind](database, project_id, (state and state.service_url) or "")
    except Exception as error:
        log.warning("project %d: cannot %s: %s", project_id, kind, error, exc_info=not isinstance(error, CallFailed))
        problem = str(error) if isinstance(error, CallFailed) else "the service failed; its log has the cause"
        wait = error.wait if isinstance(error, Unavailable) else 0
        longest = _LONGEST_PAUSE_WHEN_REFUSED if type(error) is CallFailed else _LONGEST_PAUSE_SECONDS
        with database.writing() as session:
            chores.hold(session, flow, problem, wait=wait, longest=longest)
    else:
        with database.writing() as session:
            chores.finish(session, flow, again_at=again_at)
    if not _ready.is_set():
        raise flows.ServiceStopping
