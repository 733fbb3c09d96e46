"""Runs: asked for once, ended once."""

import logging
import re
import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import protocol
from opgauge.api.jobs import JobOptions
from opgauge.api.protocol import PRIORITIES, Priority
from opgauge.records import Report, Verdict
from opgauge_service.errors import Conflict, Invalid, NotFound
from opgauge_service.store import jobs, projects, reports, shards, tasks, workers
from opgauge_service.store.database import after_commit, upsert, wake_on_commit
from opgauge_service.store.models import (
    OPEN_JOB_STATES,
    EndedRunRow,
    HardwareRow,
    JobRow,
    ProjectRow,
    ReportRow,
    RunRow,
    now,
)
from opgauge_service.store.paging import Window, by_id, page_of
from opgauge_service.store.wakeups import run_changed

WORST_FIRST: tuple[Verdict, ...] = ("error", "regressed", "failed", "passed")
_REQUEST = ("head", "base", "hardware", "checks", "shards", "case_ids", "fingerprint", "untrusted")

log = logging.getLogger(__name__)


def create(
    session: Session,
    new: protocol.NewRun,
    *,
    idempotency_key: str | None,
    priority: Priority | None = None,
    purpose: str = "api",
    untrusted: bool = False,
    case_ids: Sequence[str] | None = None,
    options: JobOptions | None = None,
    fingerprint: str | None = None,
) -> RunRow:
    """`fingerprint` is that of a stored report, and keeps the run to like machines."""
    project = projects.named(session, new.project)
    for revision in filter(None, (new.head, new.base)):
        projects.check_revision(project, revision)
    if fingerprint and not session.scalar(sa.select(HardwareRow.id).filter_by(fingerprint=fingerprint)):
        raise NotFound(f"no hardware has the fingerprint {fingerprint!r}")
    asked = {
        "head": new.head,
        "base": new.base,
        "hardware": [new.hardware] if isinstance(new.hardware, str) else list(dict.fromkeys(new.hardware or ())),
        "checks": new.checks and sorted(set(new.checks)),
        "shards": new.shards,
        "case_ids": None if case_ids is None else list(case_ids),
        "fingerprint": fingerprint,
        "untrusted": untrusted,
    }
    rank = PRIORITIES.index(priority or new.priority)
    how = {"priority": rank, "purpose": purpose, "options": options and options.model_dump()}
    run, is_new = _insert(session, project.id, idempotency_key, asked | how)
    compared = () if is_new or options else asked  # the service's own keys say all that matters
    if differing := [field for field in compared if getattr(run, field) != asked[field]]:
        raise Invalid(f"this Idempotency-Key was used for run {run.id}, which has another {differing[0]}")
    return run


def retry(session: Session, run_id: int) -> RunRow:
    """A new run of the same commits, since an ended run never changes. While one retry is open, it is that one."""
    earlier = jobs.locked_run(session, get(session, run_id).id)
    if earlier.status in protocol.OPEN_STATUSES:
        raise Conflict(f"run {run_id} is still {earlier.status}; cancel it first")
    if earlier.purpose == "import":
        raise Conflict(f"run {run_id} was imported, so no worker can repeat it")
    if pending := session.scalar(sa.select(RunRow).where(RunRow.retry_of == run_id, is_open())):
        return pending
    fields = (*_REQUEST, "priority", "purpose", "options", "head_commit", "base_commit")
    values = {field: getattr(earlier, field) for field in fields}
    return _insert(session, earlier.project_id, None, values | {"retry_of": run_id})[0]


def first_try(session: Session, run: RunRow) -> RunRow:
    return tries(session, run)[0]


def tries(session: Session, run: RunRow) -> list[RunRow]:
    """The runs that it retries, oldest first, and then itself."""
    return [*tries(session, get(session, run.retry_of)), run] if run.retry_of else [run]


def rebase_unclaimed(session: Session, run_id: int, bases: Sequence[str]) -> bool:
    """Gives it other bases to choose from, unless a worker has begun with it."""
    run = jobs.locked_run(session, run_id)
    if run.head_commit or any(job.claimed_at for job in jobs.of_run(session, run_id)):
        return False
    run.base, run.options = next(iter(bases), None), (run.options or {}) | {"other_bases": list(bases[1:])}
    return True


def store_imported(session: Session, project: ProjectRow, report: Report, *, key: str) -> tuple[RunRow, bool]:
    """Another tool's results as an ended run, and whether it is new; a `key` that was seen before stores nothing."""
    commit = report.head and report.head.commit
    values: dict[str, Any] = {"head": commit or "", "head_commit": commit, "hardware": [], "untrusted": False}
    how = {"purpose": "import", "flow_began": True, "priority": len(PRIORITIES) - 1}
    run, is_new = _insert(session, project.id, f"import\n{key}", values | how)
    if is_new:
        reports.store(session, run.id, report, {})
        conclude(session, run.id, now=now())
        session.refresh(run)
    return run, is_new


def _insert(session: Session, project_id: int, key: str | None, values: dict[str, Any]) -> tuple[RunRow, bool]:
    identity = {"project_id": project_id, "idempotency_key": key}
    insert = upsert(session, RunRow).values(**values, **identity, status="queued", flow=new_flow_id())
    if run_id := session.scalar(insert.on_conflict_do_nothing().returning(RunRow.id)):
        return get(session, run_id), True
    return session.scalars(sa.select(RunRow).filter_by(**identity)).one(), False


def new_flow_id() -> str:
    return f"run-{uuid.uuid4()}"


def is_open() -> sa.ColumnElement[bool]:
    return RunRow.status.in_(protocol.OPEN_STATUSES)


def get(session: Session, run_id: int) -> RunRow:
    run = by_id(session, RunRow, run_id)
    if run is None:
        raise NotFound(f"there is no run {run_id}")
    return run


def newest(
    session: Session, window: Window, *, project: str | None, purpose: str | None = None, status: str | None = None
) -> tuple[list[RunRow], str | None]:
    where = [RunRow.project_id == projects.named(session, project).id] if project else []
    where += [column == value for column, value in ((RunRow.purpose, purpose), (RunRow.status, status)) if value]
    return page_of(session, RunRow, window, *where)


def with_purpose(
    session: Session, project_id: int, purpose: str, *where: Any, limit: int | None = None
) -> list[RunRow]:
    """Newest first."""
    query = sa.select(RunRow).filter_by(project_id=project_id, purpose=purpose).where(*where)
    return list(session.scalars(query.order_by(RunRow.id.desc()).limit(limit)))


def unfinished(session: Session, project_id: int, purpose: str) -> list[RunRow]:
    """Those that are open, were cancelled or failed, and that no later run retries."""
    retries = sa.select(RunRow.retry_of).filter_by(project_id=project_id, purpose=purpose).correlate(None)
    is_retried = RunRow.id.in_(retries.where(RunRow.retry_of.is_not(None)))
    return with_purpose(session, project_id, purpose, RunRow.status != "finished", ~is_retried)


def latest_of(session: Session, project_id: int, sha: str) -> RunRow | None:
    """The last that was to judge the commit."""
    query = sa.select(RunRow).filter_by(project_id=project_id, untrusted=False).where(RunRow.case_ids.is_(None))
    reported = sa.select(ReportRow.run_id).filter_by(head_commit=sha)
    of_commit = (sa.func.coalesce(RunRow.head_commit, RunRow.head) == sha) | RunRow.id.in_(reported)
    return session.scalar(query.where(of_commit, RunRow.purpose != "import").order_by(RunRow.id.desc()).limit(1))


def unfollowed(
    session: Session, project_id: int, *, failed: bool, limit: int | None = None
) -> list[tuple[EndedRunRow, RunRow]]:
    """The ended runs whose consequences have not been drawn, in the order in which they ended."""
    query = sa.select(EndedRunRow, RunRow).join(RunRow).where(RunRow.project_id == project_id)
    query = query.where(EndedRunRow.failed == failed).order_by(EndedRunRow.id).limit(limit)
    return [(ended, run) for ended, run in session.execute(query)]


def mark_followed(session: Session, run_id: int) -> None:
    """And its earlier tries, whose consequences may have failed to be drawn."""
    ids = [run.id for run in tries(session, get(session, run_id))]
    session.execute(sa.delete(EndedRunRow).where(EndedRunRow.run_id.in_(ids)))


def is_unfollowed(session: Session, run_id: int) -> bool:
    return session.scalar(sa.select(EndedRunRow.id).filter_by(run_id=run_id, failed=False)) is not None


def without_flow(session: Session) -> list[RunRow]:
    return list(session.scalars(sa.select(RunRow).where(is_open(), ~RunRow.flow_began).order_by(RunRow.id)))


def cancel(session: Session, run_id: int, *, now: datetime) -> RunRow:
    run = get(session, run_id)
    if _end(session, run_id, "cancelled", now=now):
        jobs.end(session, "cancelled", JobRow.run_id == run_id)
    session.refresh(run)
    if run.status != "cancelled":
        raise Conflict(f"run {run_id} has {run.status} already")
    return run


def report_of(session: Session, run: RunRow, hardware: str | None) -> Report:
    """Of a cancelled run, what its workers had judged by then."""
    if run.status == "cancelled":
        parts = shards.judged_so_far(session, run.id)
        if hardware in run.hardware and (part := parts.get(run.hardware.index(hardware))):
            return part
        if len(parts) == 1 and not hardware:
            return next(iter(parts.values()))
    return reports.load(session, reports.choose(session, run, hardware))


def give_up(session: Session, job_id: int) -> None:
    """Puts an error in place of the report that this job was part of. Other hardware goes on."""
    if (job := session.get(JobRow, job_id)) is None:
        return
    run = jobs.locked_run(session, job.run_id)
    reported = [report.target for report in reports.of_run(session, run.id)]
    if run.status not in protocol.OPEN_STATUSES or job.target in reported:
        return
    attempts = sa.select(JobRow).filter_by(run_id=run.id, target=job.target, shards=job.shards, shard=job.shard)
    lost = session.scalars(attempts.filter_by(state="lost").order_by(JobRow.attempt))
    losses = [f"{each.worker.name}: {each.note}" for each in lost if each.worker]
    reason = f"the job lost its worker {len(losses)} times, and may be the cause ({'; '.join(losses)})"
    reports.store(session, run.id, Report(verdict="error", reason=reason), {}, target=job.target)
    jobs.end(session, "cancelled", JobRow.run_id == run.id, JobRow.target == job.target)


def conclude(session: Session, run_id: int, *, now: datetime) -> None:
    """Ends the run with the worst verdict of its reports."""
    run = jobs.locked_run(session, run_id)
    if run.status not in protocol.OPEN_STATUSES:
        return
    shards.merge(session, run_id)
    worst = min(reports.of_run(session, run_id), key=lambda report: WORST_FIRST.index(report.verdict))
    if worst.verdict == "error":
        where = f"on {run.hardware[worst.target]}: " if len(run.hardware) > 1 else ""
        _end(session, run_id, "failed", verdict="error", message=where + worst.header["reason"], now=now)
    else:
        _end(session, run_id, "finished", verdict=worst.verdict, now=now)


def describe(session: Session, run: RunRow, *, service_url: str) -> protocol.Run:
    still_open = run.status in protocol.OPEN_STATUSES
    of_run = sa.select(JobRow).where(JobRow.run_id == run.id, JobRow.state.in_(OPEN_JOB_STATES)).order_by(JobRow.id)
    open_jobs = session.scalars(of_run).all() if still_open else []
    demands = [workers.demand_of(job) for job in open_jobs if job.state == "queued"]
    if run.status == "queued" and not demands:  # its flow is about to offer them
        demands = [workers.Demand(hardware or None, None, run.untrusted) for hardware in run.hardware or [""]]
    reasons = [workers.why_waiting(session, run, demand, now=now()) for demand in dict.fromkeys(demands)]
    return protocol.Run(
        id=run.id,
        url=f"{service_url.rstrip('/')}/runs/{run.id}",
        project=run.project.name,
        base=run.base,
        head=run.head,
        hardware=run.hardware,
        checks=run.checks,
        purpose=run.purpose,
        priority=PRIORITIES[run.priority],
        retry_of=run.retry_of,
        status=run.status,
        verdict=run.verdict,
        message=run.message,
        waiting=". ".join(reasons) or None,
        progress=_progress([job.progress for job in open_jobs if job.progress]),
        reports=[
            protocol.RunReport(
                hardware=run.hardware[report.target] if run.hardware else None,
                fingerprint=report.hardware.fingerprint if report.hardware else None,
                verdict=report.verdict,
                workers=[worker.name for worker in reports.workers_of(session, report)],
            )
            for report in (reports.of_run(session, run.id) if run.verdict else ())
        ],
        created_at=run.created_at,
        finished_at=run.finished_at,
    )


def cause_of(run: RunRow) -> str:
    """Why it failed, in one line. Git and ssh say what they are doing before they say what went wrong."""
    message = re.sub(r"(Cloning into|Warning: Permanently added) .*\n", "", run.message or "")
    return message.partition("\n")[0].partition(" Its log")[0].removesuffix(".")


def _progress(of_jobs: list[dict[str, Any]]) -> protocol.JobProgress | None:
    if not of_jobs:
        return None
    alike = [each for each in of_jobs if each["stage"] == of_jobs[0]["stage"]]
    done, total = (min(sum(each[key] for each in alike), 2**62) for key in ("done", "total"))
    return protocol.JobProgress(stage=alike[0]["stage"], done=done, total=total)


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
    ending = sa.update(RunRow).where(RunRow.id == run_id, is_open())
    ending = ending.values(status=status, verdict=verdict, message=message, finished_at=now)
    if session.scalar(ending.returning(RunRow.id)) is None:
        return False
    if status != "cancelled":
        shards.discard(session, RunRow.id == run_id)
    session.add(EndedRunRow(run_id=run_id))
    tasks.request(session, get(session, run_id).project_id, "follow")
    wake_on_commit(session, run_changed(run_id))
    after_commit(session, lambda: log.info("run ended", extra={"run": run_id, "status": status, "verdict": verdict}))
    return True
