"""Carries out tasks as DBOS flows, so that those of a replica that dies are taken over like its runs."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime

from dbos import DBOS, SetWorkflowID

from opgauge_service.forges.calls import CallFailed, Unavailable
from opgauge_service.scheduling import run_flows
from opgauge_service.store import runs, tasks
from opgauge_service.store.database import Database
from opgauge_service.store.models import AutomationRow, ProjectRow, TaskKind, now

_LOOK_SECONDS = 1.0
_RESTART_SECONDS = 30
_STOPPING_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 120
_LONGEST_PAUSE_WHEN_REFUSED = 3600

# Gets the database, the project and the service's address, and says when it is due again.
Handler = Callable[[Database, int, str], datetime | None]

log = logging.getLogger(__name__)

# A flow's arguments are JSON, so its step finds these here. A recovered flow can start before they are set.
_database: Database
_handlers: Mapping[TaskKind, Handler]
_ready = threading.Event()
_in_flight: set[str] = set()


@contextmanager
def running_tasks(database: Database, handlers: Mapping[TaskKind, Handler]) -> Iterator[None]:
    global _database, _handlers
    _database, _handlers = database, handlers
    _ready.set()
    stop = threading.Event()
    thread = threading.Thread(target=_keep_dispatching, args=(database, stop), name="tasks", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        database.wakeups.wake(tasks.TASK_DUE)
        thread.join()
        _await_tasks()
        _ready.clear()


def _await_tasks() -> None:
    """DBOS does not wait for a flow to record its end. One that takes longer is done again after the restart."""
    deadline = time.monotonic() + _STOPPING_SECONDS
    while _in_flight and time.monotonic() < deadline:
        time.sleep(0.02)


def _keep_dispatching(database: Database, stop: threading.Event) -> None:
    restart_at = 0.0
    with closing(database.wakeups.moments(tasks.TASK_DUE, pause=_LOOK_SECONDS)) as moments:
        for _ in moments:
            if stop.is_set():
                return
            if restart := time.monotonic() >= restart_at:
                restart_at = time.monotonic() + _RESTART_SECONDS
            try:
                _dispatch(database, restart=restart)
            except Exception as error:  # most likely the database is away, and the thread must outlast that
                log.warning("cannot start tasks: %s", error)


def _dispatch(database: Database, *, restart: bool) -> None:
    """A task is claimed before its flow starts, and a crash can fall between; starting one again does no harm."""
    with database.reading() as session:
        due = tasks.due(session, also_claimed=restart)
        launched = runs.without_flow(session)
    for run in launched:  # a step may not start a flow itself
        run_flows.start(run)
    for task in due:
        with database.writing() as session:
            flow = task.flow or tasks.claim(session, task, now())
        if flow:
            if not task.flow:
                _in_flight.add(flow)  # before its thread has begun
            with SetWorkflowID(flow):
                DBOS.start_workflow(_task, flow, task.project_id, task.kind)


@DBOS.workflow(name="chore", max_recovery_attempts=None)
def _task(flow: str, project_id: int, kind: TaskKind) -> None:
    _in_flight.add(flow)
    try:
        _do(flow, project_id, kind)
    finally:
        _in_flight.discard(flow)


@DBOS.step(name="do_chore", **run_flows.RETRIES)
def _do(flow: str, project_id: int, kind: TaskKind) -> None:
    if not _ready.wait(_RESTART_SECONDS):
        raise run_flows.ServiceStopping
    database = _database
    with database.reading() as session:
        if session.get(ProjectRow, project_id) is None:  # it was removed
            return
        state = session.get(AutomationRow, project_id)
    try:
        again_at = _handlers[kind](database, project_id, (state and state.service_url) or "")
    except Exception as error:
        log.warning("project %d: cannot %s: %s", project_id, kind, error, exc_info=not isinstance(error, CallFailed))
        problem = str(error) if isinstance(error, CallFailed) else "the service failed; its log has the cause"
        wait = error.wait if isinstance(error, Unavailable) else 0
        longest = _LONGEST_PAUSE_WHEN_REFUSED if type(error) is CallFailed else _LONGEST_PAUSE_SECONDS
        with database.writing() as session:
            tasks.hold(session, flow, problem, wait=wait, longest=longest)
    else:
        with database.writing() as session:
            tasks.finish(session, flow, again_at=again_at)
    if not _ready.is_set():
        raise run_flows.ServiceStopping
