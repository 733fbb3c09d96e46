"""Draws the consequences of a project's runs, in the order in which they ended."""

import logging

from sqlalchemy.orm import Session

from opgauge.records import Report
from opgauge_service.findings import bisections, rechecks, repeats
from opgauge_service.findings.review import Review
from opgauge_service.history import renames
from opgauge_service.scheduling.changes import Pushes, close_gaps
from opgauge_service.store import automation, changes, commits, findings, reports, runs, tasks
from opgauge_service.store.database import Database, DatabaseAway
from opgauge_service.store.models import ChangeRow, EndedRunRow, ReportRow, RunRow

log = logging.getLogger(__name__)

_Loaded = list[tuple[int, Report]]  # by their ids


def follow_runs(database: Database, project_id: int) -> None:
    while True:
        with database.reading() as session:  # a large report is loaded with no lock held
            pending = runs.unfollowed(session, project_id, failed=False, limit=1)
            if not pending:
                return
            ((ended, run),) = pending
            ended_id, run_id, loaded = ended.id, run.id, _reports_to_review(session, run)
        with database.writing() as session:
            automation.locked(session, project_id)
            # If its run was removed meanwhile, another's row may have that id.
            if (row := session.get(EndedRunRow, ended_id)) and row.run_id == run_id:
                _follow_or_note(session, row, loaded)
                tasks.request_statuses(session, project_id, ChangeRow.run_id == row.run_id)


def _reports_to_review(session: Session, run: RunRow) -> _Loaded:
    change = changes.of_run(session, run)
    if run.status == "cancelled" or run.purpose in ("bisection", "repeat", "backfill", "import"):
        return []
    if change and not (change.pull_request or changes.is_on_default_branch(session, change)):
        return []
    return [
        (row.id, reports.load(session, row))
        for row in reports.of_run(session, run.id)
        if row.hardware_id and row.verdict != "error" and row.base_commit and row.head_commit
        if change or _goes_along_default_branch(session, run, row.base_commit, row.head_commit)
    ]


def _goes_along_default_branch(session: Session, run: RunRow, base: str, head: str) -> bool:
    first, last = (commits.position(session, run.project_id, sha) for sha in (base, head))
    # A release's tag often lies on a branch of its own.
    aside = run.purpose in ("schedule", "recheck")
    return not run.untrusted and last is not None and (first < last if first else aside)


def _follow_or_note(session: Session, ended: EndedRunRow, loaded: _Loaded) -> None:
    try:
        with session.begin_nested():
            _follow(session, runs.get(session, ended.run_id), loaded)
    except DatabaseAway:
        raise
    except Exception:  # one run must not hold up the project's others; its health tells of it
        log.exception("cannot follow up run %d", ended.run_id)
        ended.failed = True
    else:
        runs.mark_followed(session, ended.run_id)


def _follow(session: Session, run: RunRow, loaded: _Loaded) -> None:
    if run.purpose == "bisection":
        bisections.step_ended(session, run)
        return
    if run.status != "cancelled":
        bisections.resume(session, run)
        repeats.weigh(session, run)
    change = changes.of_run(session, run) or _push_judged_by(session, run, loaded)
    if change and change.run and change.run is not run and _replaces(session, run, change.run):
        for finding in findings.of_run(session, change.run.id):
            finding.run_id = run.id
        change.run = run
    if change and change.pull_request:
        if change.run is run and change is changes.latest_of(session, run.project_id, change.pull_request):
            for review in _reviews(session, run, loaded):
                review.of_pull_request(change.pull_request)
        return
    if change and loaded and Pushes(session, run.project_id, change.branch).was_dropped(change):
        change.state = "superseded"
    elif loaded:
        for review in _reviews(session, run, loaded):
            review.on_default_branch()
            renames.note(session, run.project_id, review.report)
        if run.case_ids is None:
            rechecks.retry_outstanding(session, run.project_id, commits.Branch(session, run.project_id))
    if change and change.kind == "push":
        close_gaps(session, change)


def _reviews(session: Session, run: RunRow, loaded: _Loaded) -> list[Review]:
    return [
        Review(session, run, session.get_one(ReportRow, report_id), report, report.base.commit, report.head.commit)
        for report_id, report in loaded
        if report.base and report.base.commit and report.head and report.head.commit
    ]


def _replaces(session: Session, retry: RunRow, earlier: RunRow) -> bool:
    """Whether it answers for the commit in place of the run before. A pass alone clears no finding."""
    if earlier.status != "finished":
        return retry.status != "cancelled" and earlier.finished_at is not None
    found = findings.of_run(session, earlier.id)
    return retry.status == "finished" and retry.id > earlier.id and not (found and retry.verdict == "passed")


def _push_judged_by(session: Session, run: RunRow, loaded: _Loaded) -> ChangeRow | None:
    """A comparison that was submitted or scheduled answers for a push with no verdict, if it covers as much."""
    wanted = set(automation.settings_of(session, run.project_id).hardware)
    if not (loaded and run.status == "finished" and wanted <= set(run.hardware)) or run.checks or run.case_ids:
        return None
    branch = commits.Branch(session, run.project_id)
    pushes = Pushes(session, run.project_id, changes.default_branch(session, run.project_id))
    base, head = (side.commit if side else None for side in (loaded[0][1].base, loaded[0][1].head))
    for push in pushes.all:
        bases = pushes.bases_for(push) if push.head == head and not changes.stands(push) else []
        if bases and 0 < branch.position(base) <= branch.position(bases[0]):
            push.state, push.compared_with = "approved", bases[0]
            return push
    return None
