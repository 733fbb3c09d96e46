"""The lease table, through which flows offer jobs and workers take them. Retries are the flow's business.

A transaction that changes both a run and a job changes the run first, so that two never deadlock.
"""

import hmac
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge import protocol
from opgauge_service.bell import JOB_OFFERED, job_ended
from opgauge_service.refusals import Conflict, Forbidden, NotFound
from opgauge_service.store import reports, workers
from opgauge_service.store.database import announce
from opgauge_service.store.models import MAX_ID, OPEN_JOB_STATES, JobRow, JobState, RunRow, WorkerRow
from opgauge_service.store.secrets import digest_of, new_secret

# A heartbeat's reply is also how a worker learns that its run was cancelled.
MAX_HEARTBEAT_SECONDS = 3.0

WHY_ENDED: dict[JobState, str] = {
    "done": "its result is stored already",
    "released": "it was handed back",
    "lost": "its lease ran out",
    "cancelled": "its run was cancelled",
}


def offer(session: Session, run_id: int, *, part: int, attempt: int) -> int | None:
    """The attempt's job, made if this is the first call for it; None where the run has ended."""
    run = _locked_run(session, run_id)
    job = session.scalar(sa.select(JobRow).filter_by(run_id=run_id, part=part, attempt=attempt))
    if job is None:
        if run.status not in protocol.OPEN_STATUSES:
            return None
        hardware = run.hardware[part] if run.hardware else None
        job = JobRow(run_id=run_id, part=part, attempt=attempt, hardware=hardware, state="queued")
        run.status = "queued"
        session.add(job)
        session.flush()
        announce(session, JOB_OFFERED)
    return job.id


def next_for(session: Session, worker: WorkerRow) -> JobRow | None:
    suits = JobRow.hardware.is_(None) | JobRow.hardware.in_(workers.answers_to(worker))
    return session.scalar(sa.select(JobRow).where(JobRow.state == "queued", suits).order_by(JobRow.run_id).limit(1))


def claim(
    session: Session, offered: JobRow, worker: WorkerRow, *, token_id: int, term: timedelta, now: datetime
) -> protocol.Assignment | None:
    """Leases the job to the worker; None where another was quicker."""
    run = _locked_run(session, offered.run_id)
    job = session.get_one(JobRow, offered.id, with_for_update=True)
    if job.state != "queued":
        return None
    lease = new_secret()
    run.status = "running"
    job.state, job.worker_id, job.token_id = "leased", worker.id, token_id
    job.lease_digest, job.claimed_at, job.lease_expires_at = digest_of(lease), now, now + term
    return protocol.Assignment(
        job=job.id,
        lease=lease,
        heartbeat_seconds=min(term.total_seconds() / 4, MAX_HEARTBEAT_SECONDS),
        run=run.id,
        attempt=job.attempt,
        project=run.project.name,
        repository=run.project.repository,
        head=run.head,
        base=run.base,
        suite_path=run.project.suite_path,
        suite_text=run.project.suite_text,
        checks=run.checks,
    )


def renew(session: Session, job_id: int, beat: protocol.Heartbeat, *, term: timedelta, now: datetime) -> None:
    job = _held(session, job_id, beat.lease)
    job.lease_expires_at = now + term
    if beat.progress:
        job.progress = beat.progress.model_dump()
    session.execute(sa.update(WorkerRow).where(WorkerRow.id == job.worker_id).values(last_seen_at=now))


def complete(session: Session, job_id: int, delivery: protocol.Delivery) -> None:
    job = _held(session, job_id, delivery.lease, also="done")
    if job.state == "done":  # the worker missed the reply and sent it again
        return
    reports.store(session, job.run_id, delivery.report, delivery.evidence, worker=job.worker)
    _end(session, "done", JobRow.id == job_id)


def release(session: Session, job_id: int, lease: str) -> None:
    _held(session, job_id, lease, also="released")
    _end(session, "released", JobRow.id == job_id)


def lose_if_expired(session: Session, job_id: int, *, now: datetime) -> None:
    _end(session, "lost", JobRow.id == job_id, JobRow.lease_expires_at <= now)


def lose_leases_of(session: Session, *, token_id: int) -> None:
    _end(session, "lost", JobRow.token_id == token_id)


def cancel_all(session: Session, run_id: int) -> None:
    _end(session, "cancelled", JobRow.run_id == run_id)


def extend_leases(session: Session, *, until: datetime) -> None:
    leased = sa.update(JobRow).where(JobRow.state == "leased", JobRow.lease_expires_at < until)
    session.execute(leased.values(lease_expires_at=until))


def of_run(session: Session, run_id: int) -> list[JobRow]:
    return list(session.scalars(sa.select(JobRow).filter_by(run_id=run_id).order_by(JobRow.id)))


def _locked_run(session: Session, run_id: int) -> RunRow:
    # FOR NO KEY UPDATE, which lets a report that refers to the run be stored meanwhile.
    query = sa.select(RunRow).filter_by(id=run_id).with_for_update(of=RunRow, key_share=True)
    return session.scalars(query).one()


def _held(session: Session, job_id: int, lease: str, *, also: JobState | None = None) -> JobRow:
    job = session.get(JobRow, job_id, with_for_update=True) if job_id <= MAX_ID else None
    if job is None:
        raise NotFound(f"there is no job {job_id}")
    if not hmac.compare_digest(job.lease_digest or "", digest_of(lease)):
        raise Forbidden(f"job {job_id} is not leased to this worker")
    if job.state not in ("leased", also):
        raise Conflict(f"job {job_id} has ended: {WHY_ENDED[job.state]}")
    return job


def _end(session: Session, state: JobState, *where: Any) -> None:
    ending = sa.update(JobRow).where(JobRow.state.in_(OPEN_JOB_STATES), *where).values(state=state)
    for job_id in session.scalars(ending.returning(JobRow.id)).all():
        announce(session, job_ended(job_id))
