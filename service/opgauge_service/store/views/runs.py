"""Runs as a list shows them, the queue, and logs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import commits, jobs, runs, workers
from opgauge_service.store.models import ChangeRow, JobRow, LogRow, ReportRow, RunRow, now
from opgauge_service.store.paging import Window, page_of

# They come by the dozen, and would push all others off a short list.
AUXILIARY = ("bisection", "recheck", "repeat", "backfill")
TAIL_CHARACTERS = 30_000
_TAIL_PIECES = 300


class RunLine(NamedTuple):
    run: RunRow
    subject: str
    findings: list[str]
    change: ChangeRow | None
    failure: str


def run_lines(session: Session, window: Window, *where: Any) -> tuple[list[RunLine], str | None]:
    rows, cursor = page_of(session, RunRow, window, *where)
    ids = [run.id for run in rows]
    summaries = defaultdict(list)
    for run_id, summary in session.execute(
        sa.select(ReportRow.run_id, ReportRow.summary).where(ReportRow.run_id.in_(ids))
    ):
        summaries[run_id].append(summary)
    changes = {
        change.run_id: change for change in session.scalars(sa.select(ChangeRow).where(ChangeRow.run_id.in_(ids)))
    }
    lines = []
    for run in rows:
        change = changes.get(run.id)
        subjects = [*(each["subject"] for each in summaries[run.id]), change.title if change else ""]
        if run.purpose == "import" and (commit := commits.get(session, run.project_id, run.head)):
            subjects.append(commit.subject)
        found = dict.fromkeys(finding for each in summaries[run.id] for finding in each["findings"])
        lines.append(RunLine(run, next(filter(None, subjects), ""), list(found), change, runs.cause_of(run)))
    return lines, cursor


def purposes_of(session: Session, project_id: int) -> list[str]:
    return sorted(session.scalars(sa.select(RunRow.purpose).filter_by(project_id=project_id).distinct()))


def names_commit(side: str, revision: str) -> sa.ColumnElement[bool]:
    """Whether a run's base or head was asked for by that name, or turned out to be that commit."""
    measured = sa.select(ReportRow.run_id).where(
        getattr(ReportRow, f"{side}_commit").startswith(revision, autoescape=True)
    )
    named: sa.ColumnElement[bool] = getattr(RunRow, side) == revision
    return named | RunRow.id.in_(measured) if len(revision) >= 6 else named


class QueuedJob(NamedTuple):
    job: JobRow
    run: RunRow
    waiting: str  # why no worker has it


def queue(session: Session, project_id: int | None, limit: int) -> tuple[list[QueuedJob], int]:
    """The first jobs, and how many more there are."""
    count = sa.select(sa.func.count(JobRow.id)).join(RunRow).where(JobRow.state.in_(("queued", "leased")))
    total = session.scalars(count.where(RunRow.project_id == project_id) if project_id else count).one()
    first = []
    for job in jobs.queue(session, project_id=project_id, limit=limit):
        run = session.get_one(RunRow, job.run_id)
        waiting = workers.why_waiting(session, run, workers.demand_of(job), now=now()) if job.state == "queued" else ""
        first.append(QueuedJob(job, run, waiting))
    return first, total - len(first)


def log_text(session: Session, run_id: int, *, tail: bool) -> str:
    """Job by job, since shards write at the same time."""
    query = sa.select(LogRow.job_id, LogRow.text).filter_by(run_id=run_id).order_by(LogRow.id.desc())
    pieces: dict[int, list[str]] = defaultdict(list)
    for job_id, piece in session.execute(query.limit(_TAIL_PIECES if tail else None)):
        if not tail or sum(map(len, pieces[job_id])) < TAIL_CHARACTERS:
            pieces[job_id].append(piece)
    logs = {job_id: "".join(reversed(each)) for job_id, each in sorted(pieces.items())}
    if tail:
        logs = {job_id: log[-TAIL_CHARACTERS // len(logs) :] for job_id, log in logs.items()}
    return "\n".join(f"── job {job_id} ──\n{log}" if len(logs) > 1 else log for job_id, log in logs.items())


def has_open(lines: Sequence[RunLine]) -> bool:
    return any(line.run.finished_at is None for line in lines)
