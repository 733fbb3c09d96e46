"""Timings that another tool made, kept in the same history."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import Report
from opgauge_service.errors import Conflict, Invalid
from opgauge_service.store import automation, commits, removal, reports, runs
from opgauge_service.store.database import upsert
from opgauge_service.store.models import CommitRow, ProjectRow, ReportRow, RunRow, now, results


class Place(NamedTuple):
    """What an importer says of its commit. It counts only as long as no worker has seen that commit."""

    date: datetime | None = None
    position: int | None = None
    side_branch: bool = False
    subject: str | None = None


def full_hash(session: Session, project_id: int, sha: str) -> str:
    """The longest form in which the project knows the commit."""
    alike = sa.select(CommitRow.sha).where(CommitRow.project_id == project_id, CommitRow.sha.between(sha, f"{sha}g"))
    longer = [each for each in session.scalars(alike) if each.startswith(sha)]
    longest = max(longer, key=len, default=sha)
    if not all(map(longest.startswith, longer)):
        raise Invalid(f"{sha} is the start of several commits' hashes; give more of it")
    return longest


def place(session: Session, project_id: int, sha: str, given: Place, *, file_date: datetime | None) -> list[str]:
    """Puts the commit in the history, or keeps it out. Returns remarks on what was not done as asked."""
    facts = {"parents": [], "subject": "", "author": "", "committed_at": file_date or now()}
    is_new = session.scalar(
        upsert(session, CommitRow)
        .values(project_id=project_id, sha=sha, **facts)
        .on_conflict_do_nothing()
        .returning(CommitRow.sha)
    )
    if is_new:
        commits.merge_abbreviations(session, project_id, [sha])
    row = session.get_one(CommitRow, (project_id, sha), populate_existing=True)
    from_git, remarks = bool(row.parents or row.author), []
    if given.subject and not from_git:
        row.subject = given.subject
    if given.date and not from_git:
        row.committed_at = given.date
    elif given.date and given.date != row.committed_at:
        remarks.append(f"The date was not changed: git gives {row.committed_at:%Y-%m-%d %H:%M} UTC for this commit.")
    # A position is news: the branch may have got the commit since a worker last looked.
    seen_aside = from_git and not (given.position or row.imported) and commits.is_dropped(session, project_id, sha)
    aside = row.position is None and (given.side_branch or seen_aside)
    row.imported, row.claimed_position = not aside, None if aside else given.position or row.claimed_position
    if aside:
        remarks.append("The commit is not on the default branch, so its results stay out of that branch's history.")
    return remarks


def store(session: Session, project: ProjectRow, report: Report, key_for: Callable[[str], str]) -> tuple[RunRow, bool]:
    """The report as an ended run, and whether it is new. `key_for` identifies its results under a form of its hash."""
    assert report.head and report.head.commit
    earlier = sa.select(RunRow.idempotency_key, ReportRow.header).join(ReportRow)
    earlier = earlier.where(ReportRow.head_commit == report.head.commit, RunRow.project_id == project.id)
    stored = {key: header["head"]["name"] for key, header in session.execute(earlier.where(RunRow.purpose == "import"))}
    keys = {key_for(name) for name in set(stored.values())}
    known = next((key for key in keys if f"import\n{key}" in stored), None)
    return runs.store_imported(session, project, report, key=known or key_for(report.head.commit))


def overlaps(session: Session, run: RunRow) -> list[str]:
    """Remarks on other imports of the same benchmarks, commit and machine. The history shows the latest."""
    (report,) = reports.of_run(session, run.id)
    own = sa.select(results.c.case_id).filter_by(report_id=report.id).correlate(None)
    shares = sa.exists().where(results.c.report_id == ReportRow.id, results.c.case_id.in_(own))
    alike = sa.select(ReportRow.run_id).filter_by(head_commit=report.head_commit, hardware_id=report.hardware_id)
    latest = alike.where(ReportRow.project_id == run.project_id, ReportRow.id != report.id, shares)
    if (other := session.scalar(latest.order_by(ReportRow.id.desc()).limit(1))) is None:
        return []
    old, new = sorted((other, run.id))
    return [
        f"The times of run {new} replace those of run {old} for this commit. To undo that: opgauge runs remove {new}"
    ]


def remove(session: Session, run_id: int) -> None:
    """The history is then as if it had never been sent."""
    run = runs.get(session, run_id)
    if run.purpose != "import":
        raise Conflict(f"run {run_id} was measured, not imported, so it stays")
    project_id, sha = run.project_id, run.head
    automation.locked(session, project_id)
    removal.remove_rows(session, RunRow, run_id)
    commit = commits.get(session, project_id, sha)
    if commit and not runs.with_purpose(session, project_id, "import", RunRow.head == sha, limit=1):
        commit.imported, commit.claimed_position = False, None
        if not (commit.parents or commit.author):
            session.delete(commit)
