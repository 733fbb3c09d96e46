"""Runs: asked for once, ended once."""

import uuid
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge import protocol
from opgauge.records import Report, Verdict
from opgauge_service.bell import run_ended
from opgauge_service.refusals import Conflict, Invalid, NotFound
from opgauge_service.store import jobs, projects, reports
from opgauge_service.store.database import announce, upsert
from opgauge_service.store.models import JobRow, RunRow
from opgauge_service.store.paging import Window, by_id, page_of

WORST_FIRST: tuple[Verdict, ...] = ("error", "regressed", "failed", "passed")


def create(session: Session, new: protocol.NewRun, *, idempotency_key: str | None) -> RunRow:
    project = projects.named(session, new.project)
    for revision in filter(None, (new.head, new.base)):
        projects.check_revision(project, revision)
    asked = {
        "head": new.head,
        "base": new.base,
        "hardware": [new.hardware] if new.hardware else [],
        "checks": new.checks and sorted(set(new.checks)),
    }
    key = {"project_id": project.id, "idempotency_key": idempotency_key}
    insert = upsert(session, RunRow).values(**asked, **key, status="queued", flow=f"run-{uuid.uuid4()}")
    if run_id := session.scalar(insert.on_conflict_do_nothing().returning(RunRow.id)):
        return get(session, run_id)
    earlier = session.scalars(sa.select(RunRow).filter_by(**key)).one()
    if differing := [field for field, value in asked.items() if getattr(earlier, field) != value]:
        raise Invalid(f"this Idempotency-Key was used for run {earlier.id}, which has another {differing[0]}")
    return earlier


def get(session: Session, run_id: int) -> RunRow:
    run = by_id(session, RunRow, run_id)
    if run is None:
        raise NotFound(f"there is no run {run_id}")
    return run


def newest(session: Session, window: Window, *, project: str | None) -> tuple[list[RunRow], str | None]:
    where = [RunRow.project_id == projects.named(session, project).id] if project else []
    return page_of(session, RunRow, window, *where)


def never_offered(session: Session) -> list[RunRow]:
    has_job = sa.exists().where(JobRow.run_id == RunRow.id)
    return list(session.scalars(sa.select(RunRow).where(RunRow.status == "queued", ~has_job).order_by(RunRow.id)))


def cancel(session: Session, run_id: int, *, now: datetime) -> RunRow:
    run = get(session, run_id)
    if _end(session, run_id, "cancelled", now=now):
        jobs.cancel_all(session, run_id)
    session.refresh(run)
    if run.status != "cancelled":
        raise Conflict(f"run {run_id} has {run.status} already")
    return run


def conclude(session: Session, run_id: int, *, now: datetime) -> None:
    """Ends the run with the worst verdict of its reports."""
    worst = min(reports.of_run(session, run_id), key=lambda report: WORST_FIRST.index(report.verdict))
    if worst.verdict == "error":
        _end(session, run_id, "failed", verdict="error", message=worst.header["reason"], now=now)
    else:
        _end(session, run_id, "finished", verdict=worst.verdict, now=now)


def fail(session: Session, run_id: int, message: str, *, now: datetime) -> None:
    """Ends a run that no worker reported on, with an error report in place of theirs."""
    if _end(session, run_id, "failed", verdict="error", message=message, now=now):
        reports.store(session, run_id, Report(verdict="error", reason=message), {}, worker=None)


def describe(session: Session, run: RunRow, *, service_url: str) -> protocol.Run:
    leased = sa.select(JobRow.progress).filter_by(run_id=run.id, state="leased")
    progress = session.scalar(leased) if run.status == "running" else None
    return protocol.Run(
        id=run.id,
        url=f"{service_url.rstrip('/')}/runs/{run.id}",
        project=run.project.name,
        base=run.base,
        head=run.head,
        hardware=run.hardware[0] if run.hardware else None,
        checks=run.checks,
        status=run.status,
        verdict=run.verdict,
        message=run.message,
        progress=protocol.JobProgress.model_validate(progress) if progress else None,
        created_at=run.created_at,
        finished_at=run.finished_at,
    )


def _end(
    session: Session,
    run_id: int,
    status: protocol.RunStatus,
    *,
    now: datetime,
    verdict: Verdict | None = None,
    message: str | None = None,
) -> bool:
    """False where the run had ended before, which leaves it as it was."""
    # A build's log may hold NUL, which PostgreSQL's text cannot.
    message = message and message.replace("\0", "\ufffd")
    ending = sa.update(RunRow).where(RunRow.id == run_id, RunRow.status.in_(protocol.OPEN_STATUSES))
    ending = ending.values(status=status, verdict=verdict, message=message, finished_at=now)
    announce(session, run_ended(run_id))
    return session.scalar(ending.returning(RunRow.id)) is not None
