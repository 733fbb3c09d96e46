"""The lease table, through which flows offer jobs to workers. Retries and fan-out are the flow's business.

A transaction that changes both a run and a job locks the run first, so that two never deadlock.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import protocol
from opgauge.api.protocol import JobState
from opgauge_service.errors import NotFound
from opgauge_service.store.database import wake_on_commit
from opgauge_service.store.models import (
    DELIVERED_BY,
    OPEN_JOB_STATES,
    HardwareRow,
    JobRow,
    ReportRow,
    RunRow,
    WorkerRow,
    now,
)
from opgauge_service.store.wakeups import JOB_OFFERED, job_ended_in
from opgauge_service.store.workers import Demand

QUEUE_ORDER = (JobRow.priority, JobRow.run_id, JobRow.id)


class Part(NamedTuple):
    """What one worker measures of a run: one kind of hardware, and one shard there."""

    target: int
    shards: int = 1
    shard: int = 0


def offer(session: Session, run_id: int, part: Part, attempt: int) -> int | None:
    """The attempt's job, made if this is the first call for it; None where nothing is left to measure."""
    run = locked_run(session, run_id)
    if known := session.scalar(sa.select(JobRow.id).filter_by(run_id=run_id, attempt=attempt, **part._asdict())):
        return known
    reported = session.scalar(sa.select(ReportRow.id).filter_by(run_id=run_id, target=part.target))
    if reported or run.status not in protocol.OPEN_STATUSES:
        return None
    job = JobRow(
        run_id=run_id,
        attempt=attempt,
        priority=run.priority,
        hardware=run.hardware[part.target] if run.hardware else None,
        machine_id=_machine_for(session, run, part),
        untrusted=run.untrusted,
        state="queued",
        **part._asdict(),
    )
    if not session.scalar(sa.select(JobRow.id).filter_by(run_id=run_id, state="leased").limit(1)):
        run.status = "queued"
    session.add(job)
    session.flush()
    wake_on_commit(session, JOB_OFFERED)
    return job.id


def _machine_for(session: Session, run: RunRow, part: Part) -> int | None:
    machines = sa.select(WorkerRow.hardware_id)
    if part.shards > 1:  # one report, so one fingerprint: that of the worker which split it
        splitter = machines.join(JobRow).filter_by(run_id=run.id, target=part.target, state="split")
        return session.scalars(splitter).one()
    if run.fingerprint is None:
        return None
    # A report's fingerprint has only the accelerator that its suite used, so it may differ from its worker's.
    kind = session.scalars(sa.select(HardwareRow.id).filter_by(fingerprint=run.fingerprint)).one()
    reporters = machines.join(JobRow).join(ReportRow, DELIVERED_BY)
    reporters = reporters.where(ReportRow.project_id == run.project_id, ReportRow.hardware_id == kind)
    return session.scalar(reporters.order_by(ReportRow.id.desc()).limit(1)) or kind


def demands(session: Session) -> list[Demand]:
    asked = sa.select(JobRow.hardware, JobRow.machine_id, JobRow.untrusted).where(JobRow.state == "queued")
    return [Demand(*row) for row in session.execute(asked.distinct())]


def first_ended(session: Session, job_ids: list[int]) -> tuple[int, JobState, int | None] | None:
    """Its id, its state and how many shards it was split into. A job that went with its project counts as cancelled."""
    known = {job.id: job for job in session.scalars(sa.select(JobRow).where(JobRow.id.in_(job_ids)))}
    for job_id in sorted(job_ids):
        if (job := known.get(job_id)) is None:
            return job_id, "cancelled", None
        if job.state not in OPEN_JOB_STATES:
            return job_id, job.state, job.split_into
    return None


def lose_overdue(session: Session, *, limit: timedelta, now: datetime) -> None:
    end(session, "lost", JobRow.state == "leased", JobRow.lease_expires_at <= now, note="it went silent")
    too_long = f"the job took over {limit.total_seconds():g} s (OPGAUGE_JOB_SECONDS)"
    end(session, "lost", JobRow.state == "leased", JobRow.claimed_at <= now - limit, note=too_long)


def extend_leases(session: Session, *, until: datetime) -> None:
    leased = sa.update(JobRow).where(JobRow.state == "leased", JobRow.lease_expires_at < until)
    session.execute(leased.values(lease_expires_at=until))


def of_run(session: Session, run_id: int) -> list[JobRow]:
    return list(session.scalars(sa.select(JobRow).filter_by(run_id=run_id).order_by(JobRow.id)))


def queue(session: Session, *, project_id: int | None = None, limit: int = 100) -> list[JobRow]:
    """The jobs being measured, then those that wait, in the order in which they are handed out."""
    query = sa.select(JobRow).where(JobRow.state.in_(OPEN_JOB_STATES))
    if project_id is not None:
        query = query.join(RunRow).where(RunRow.project_id == project_id)
    return list(session.scalars(query.order_by(JobRow.state == "queued", *QUEUE_ORDER).limit(limit)))


def describe(job: JobRow) -> protocol.Attempt:
    same = {field: getattr(job, field) for field in protocol.Attempt.model_fields.keys() - {"run", "worker"}}
    return protocol.Attempt(run=job.run_id, worker=job.worker.name if job.worker else None, **same)


def locked_run(session: Session, run_id: int) -> RunRow:
    # FOR NO KEY UPDATE, which lets a report that refers to the run be stored meanwhile.
    query = sa.select(RunRow).filter_by(id=run_id).with_for_update(of=RunRow, key_share=True)
    if (run := session.scalar(query.execution_options(populate_existing=True))) is None:
        raise NotFound(f"there is no run {run_id}")
    return run


def end(session: Session, state: JobState, *where: Any, **values: object) -> None:
    ending = sa.update(JobRow).where(JobRow.state.in_(OPEN_JOB_STATES), *where)
    for run_id in set(session.scalars(ending.values(state=state, ended_at=now(), **values).returning(JobRow.run_id))):
        wake_on_commit(session, job_ended_in(run_id))
