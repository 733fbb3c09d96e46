"""Draws the consequences of a project's runs, in the order in which they ended."""

import logging

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import Report
from opgauge_service.findings import bisections
from opgauge_service.findings.review import Review
from opgauge_service.history import renames
from opgauge_service.scheduling.launching import launch_change
from opgauge_service.store import automation, changes, commits, reports, tasks
from opgauge_service.store.database import Database
from opgauge_service.store.models import ChangeRow, EndedRunRow, FindingRow, HardwareRow, RunRow

log = logging.getLogger(__name__)

_Loaded = list[tuple[int, Report]]  # by the id of their hardware


def follow_runs(database: Database, project_id: int) -> None:
    pending = sa.select(EndedRunRow.id, RunRow).join(RunRow).where(RunRow.project_id == project_id)
    while True:
        with database.reading() as session:  # a large report is loaded with no lock held
            row = session.execute(pending.order_by(EndedRunRow.id).limit(1)).first()
            if row is None:
                return
            ended_id, run_id, loaded = row[0], row[1].id, _reports_to_review(session, row[1])
        with database.writing() as session:
            automation.locked(session, project_id)
            if session.scalar(sa.delete(EndedRunRow).filter_by(id=ended_id).returning(EndedRunRow.id)):
                _follow_or_log(session, session.get_one(RunRow, run_id), loaded)
                tasks.request_statuses(session, project_id, ChangeRow.run_id == run_id)


def _reports_to_review(session: Session, run: RunRow) -> _Loaded:
    change = changes.of_run(session, run)
    if run.status == "cancelled" or run.purpose in ("bisection", "backfill", "import"):
        return []
    if change and not (change.pull_request or changes.is_on_default_branch(session, change)):
        return []
    return [
        (row.hardware_id, reports.load(session, row))
        for row in reports.of_run(session, run.id)
        if row.hardware_id and row.verdict != "error" and row.base_commit and row.head_commit
        if change or _goes_along_default_branch(session, run, row.base_commit, row.head_commit)
    ]


def _goes_along_default_branch(session: Session, run: RunRow, base: str, head: str) -> bool:
    first, last = (commits.position(session, run.project_id, sha) for sha in (base, head))
    # A release's tag often lies on a branch of its own.
    return not run.untrusted and last is not None and (first < last if first else run.purpose == "schedule")


def _follow_or_log(session: Session, run: RunRow, loaded: _Loaded) -> None:
    try:
        with session.begin_nested():
            _follow(session, run, loaded)
    except sa.exc.OperationalError:
        raise
    except Exception:  # one run that cannot be followed must not hold up the project's others
        log.exception("cannot follow up run %d", run.id)


def _follow(session: Session, run: RunRow, loaded: _Loaded) -> None:
    if bisections.step_ended(session, run.id):
        return
    change = changes.of_run(session, run)
    if change and change.run_id and change.run_id < run.id and run.status != "cancelled":
        session.execute(sa.update(FindingRow).filter_by(run_id=change.run_id).values(run_id=run.id))
        change.run = run  # a retry answers in place of the run before
    if change and run.status == "failed" and _bridge_broken_push(session, change):
        return
    for hardware_id, report in loaded:
        assert report.base and report.base.commit and report.head and report.head.commit
        hardware = session.get_one(HardwareRow, hardware_id)
        review = Review(session, run, hardware, report, report.base.commit, report.head.commit)
        if change is None or change.pull_request is None:
            review.on_default_branch()
            renames.note(session, run.project_id, report)
        elif change is changes.latest_of(session, run.project_id, change.pull_request):
            review.of_pull_request(change.pull_request)


def _bridge_broken_push(session: Session, change: ChangeRow) -> bool:
    """A push onto a commit that could not be judged goes back to that one's base, or a regression could slip by."""
    query = sa.select(ChangeRow).filter_by(project_id=change.project_id, kind="push", branch=change.branch)
    before = session.scalar(query.where(ChangeRow.head == change.base, ChangeRow.id < change.id).limit(1))
    if change.kind != "push" or not (before and before.base and before.run and before.run.status == "failed"):
        return False
    change.base = before.base
    launch_change(session, change)
    return True
