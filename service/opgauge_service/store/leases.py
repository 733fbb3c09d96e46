"""A worker's side of the lease table: it claims a job, and then can write to that job alone."""

import hmac
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import worker_protocol as wire
from opgauge.api.jobs import JobOptions
from opgauge.api.protocol import MAX_SHARDS, JobState
from opgauge_service.errors import Conflict, Forbidden, Invalid, NotFound
from opgauge_service.store import artifacts, changes, findings, jobs, logs, reports, shards, workers
from opgauge_service.store.models import JobRow, RunRow, TokenRow, WorkerRow
from opgauge_service.store.paging import by_id
from opgauge_service.store.secrets import digest_of

# A heartbeat carries the log, and its reply is how a worker learns that its run was cancelled.
MAX_HEARTBEAT_SECONDS = 2.0

WHY_ENDED: dict[JobState, str] = {
    "done": "its result is stored already",
    "split": "it was split into shards",
    "released": "it was handed back",
    "lost": "its lease ran out",
    "cancelled": "its run was cancelled",
}


class Outrun(Exception):
    """Another replica leased the job first; the next may still be there."""


class Holder(NamedTuple):
    job_id: int
    token_id: int
    lease: str


def claimed_with(
    session: Session, worker: WorkerRow, lease: str, *, term: timedelta, now: datetime
) -> wire.Assignment | None:
    """The job that an earlier claim with this secret got, though its reply may never have arrived."""
    job = session.scalar(sa.select(JobRow).filter_by(lease_digest=digest_of(lease)))
    if job is None:
        return None
    if job.state != "leased" or job.worker_id != worker.id:
        raise Conflict("this lease has been used; claim with a new one")
    job.lease_expires_at = now + term
    return _assignment(session, job, worker, lease, term, now)


def claim_next(
    session: Session, worker_id: int, lease: str, *, term: timedelta, now: datetime
) -> wire.Assignment | None:
    # The worker may have been drained, or its token revoked, while its request was held open.
    worker = session.get_one(WorkerRow, worker_id)
    if not workers.takes_jobs(worker) or session.get_one(TokenRow, worker.token_id).revoked_at:
        return None
    suitable = sa.select(JobRow.id, JobRow.run_id).where(
        JobRow.state == "queued",
        JobRow.hardware.is_(None) | JobRow.hardware.in_(workers.answers_to(worker)),
        JobRow.machine_id.is_(None) | (JobRow.machine_id == worker.hardware_id),
        JobRow.untrusted.in_([False, worker.takes_forks]),
    )
    if (first := session.execute(suitable.order_by(*jobs.QUEUE_ORDER).limit(1)).first()) is None:
        return None
    try:
        run = jobs.locked_run(session, first.run_id)
    except NotFound:  # its project has just been removed
        raise Outrun from None
    job = session.get_one(JobRow, first.id, with_for_update=True)
    if job.state != "queued":
        raise Outrun
    run.status = "running"
    job.state, job.worker_id, job.token_id = "leased", worker.id, worker.token_id
    job.lease_digest, job.claimed_at, job.lease_expires_at = digest_of(lease), now, now + term
    return _assignment(session, job, worker, lease, term, now)


def _assignment(
    session: Session, job: JobRow, worker: WorkerRow, lease: str, term: timedelta, now: datetime
) -> wire.Assignment:
    run = session.get_one(RunRow, job.run_id)
    least = most = 1
    if job.shards == 1 and run.case_ids is None:
        least = run.shards or 1
        most = run.shards or min(1 + workers.idle_like(session, worker, job, now=now), MAX_SHARDS)
    as_of_now = {
        "default_branch": changes.default_branch(session, run.project_id),
        "first_cases": findings.searched_cases(session, run.project_id),
    }
    return wire.Assignment(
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
        case_ids=run.case_ids,
        options=JobOptions.model_validate((run.options or {}) | as_of_now),
        untrusted=run.untrusted,
        shard=job.shard,
        shards=job.shards,
        least_shards=least,
        most_shards=most,
    )


def held(session: Session, holder: Holder, *, also: tuple[JobState, ...] = ()) -> JobRow:
    """The job, locked with its run. `also` are the states that a repeated request finds."""
    job = by_id(session, JobRow, holder.job_id)
    if job is None:
        raise NotFound(f"there is no job {holder.job_id}")
    if job.token_id != holder.token_id or not hmac.compare_digest(job.lease_digest or "", digest_of(holder.lease)):
        raise Forbidden(f"job {job.id} is not leased to this worker")
    if session.get_bind().dialect.name != "sqlite":  # which has one writer at a time
        jobs.locked_run(session, job.run_id)
        session.refresh(job, with_for_update=True)
    if job.state not in ("leased", *also):
        raise Conflict(f"job {job.id} has ended: {WHY_ENDED[job.state]}")
    return job


def renew(session: Session, holder: Holder, beat: wire.Heartbeat, *, term: timedelta, now: datetime) -> None:
    job = held(session, holder)
    job.lease_expires_at = now + term
    if beat.progress:
        job.progress = beat.progress.model_dump()
    logs.append(session, job, beat.log, start=beat.log_start)
    session.execute(sa.update(WorkerRow).filter_by(id=job.worker_id).values(workers.seen(term=term, now=now)))


def pin_commits(session: Session, holder: Holder, found: wire.Commits) -> wire.Commits:
    run = session.get_one(RunRow, held(session, holder).run_id)
    run.head_commit, run.base_commit = run.head_commit or found.head, run.base_commit or found.base
    return wire.Commits(head=run.head_commit, base=run.base_commit)


def split(session: Session, holder: Holder, count: int) -> None:
    job = held(session, holder, also=("split",))
    if job.shards > 1:
        raise Invalid(f"job {job.id} is a shard already")
    jobs.end(session, "split", JobRow.id == job.id, split_into=count)


def complete(session: Session, holder: Holder, delivery: wire.Delivery) -> None:
    job = held(session, holder, also=("done", "cancelled"))
    if job.state == "done":  # the worker missed the reply and sent it again
        return
    if job.state == "cancelled":
        if session.get_one(RunRow, job.run_id).status != "cancelled":
            raise Conflict(f"job {job.id} has ended: another shard of its run was given up")
        shards.keep(session, job, delivery)
        return
    if job.shards > 1:
        shards.keep(session, job, delivery)
    else:
        worker = session.get_one(WorkerRow, job.worker_id)
        reports.store(session, job.run_id, delivery.report, delivery.evidence, workers=[worker], target=job.target)
    if delivery.artifacts:
        artifacts.keep(session, job, delivery.artifacts)
    jobs.end(session, "done", JobRow.id == job.id)


def release(session: Session, holder: Holder, failure: str | None) -> None:
    job = held(session, holder, also=("released", "lost"))
    jobs.end(session, "lost" if failure else "released", JobRow.id == job.id, note=failure)
