"""Findings as people deal with them: listed, accepted, muted."""

from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as tracking
from opgauge.api.findings import FindingState
from opgauge.records import Check
from opgauge_service.refusals import Conflict, Invalid, NotFound
from opgauge_service.store import projects
from opgauge_service.store.models import now
from opgauge_service.store.paging import Window, by_id, page_of
from opgauge_service.tracking import automation, chores, commits
from opgauge_service.tracking.models import ChangeRow, FindingRow, SearchStepRow


def get(session: Session, finding_id: int) -> FindingRow:
    finding = by_id(session, FindingRow, finding_id)
    if finding is None:
        raise NotFound(f"there is no finding {finding_id}")
    return finding


def newest(
    session: Session,
    window: Window,
    *,
    project: str | None,
    state: FindingState | None = None,
    kind: Check | None = None,
    pull_request: int | None = None,
) -> tuple[list[tracking.Finding], str | None]:
    """Those of the default branch, or of one pull request."""
    where = [FindingRow.pull_request == pull_request]
    where += [FindingRow.project_id == projects.named(session, project).id] if project else []
    where += [FindingRow.state == state] if state else []
    where += [FindingRow.kind == kind] if kind else []
    rows, cursor = page_of(session, FindingRow, window, *where)
    return [describe(session, row) for row in rows], cursor


def of_run(session: Session, run_id: int) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(run_id=run_id).order_by(FindingRow.id)))


def is_muted(finding: FindingRow) -> bool:
    return finding.muted_until is not None and finding.muted_until > now()


def is_bisecting(finding: FindingRow) -> bool:
    return finding.search is not None and finding.search.ended_at is None


def accept(session: Session, finding_id: int, note: str) -> FindingRow:
    finding = _unfixed(session, finding_id)
    finding.state, finding.note, finding.closed_at = "accepted", note, now()
    changed(session, finding)
    return finding


def reopen(session: Session, finding_id: int) -> FindingRow:
    """Takes an acceptance back."""
    finding = _unfixed(session, finding_id)
    finding.state, finding.note, finding.closed_at = "open", None, None
    changed(session, finding)
    return finding


def mute(session: Session, finding_id: int, until: datetime | None) -> FindingRow:
    _check_future(until)
    finding = _unfixed(session, finding_id)
    finding.muted_until = until
    changed(session, finding)
    return finding


def mute_all(session: Session, muting: tracking.BulkMuting) -> list[FindingRow]:
    _check_future(muting.until)
    query = sa.select(FindingRow).filter_by(project_id=projects.named(session, muting.project).id)
    if muting.ids is None:
        rows = list(session.scalars(query.filter_by(pull_request=None)))
    else:
        rows = list(session.scalars(query.where(FindingRow.id.in_(muting.ids))))
        if unknown := set(muting.ids) - {row.id for row in rows}:
            raise NotFound(f"the project {muting.project!r} has no finding {min(unknown)}")
    return [
        mute(session, row.id, muting.until)
        for row in rows
        if row.state == "open" and muting.kind in (None, row.kind) and fnmatchcase(row.op, muting.op or "*")
    ]


def changed(session: Session, finding: FindingRow) -> None:
    chores.request_answer(session, finding.project_id, ChangeRow.run_id == finding.run_id)
    chores.request(session, finding.project_id, "announce")


def describe(session: Session, finding: FindingRow) -> tracking.Finding:
    return tracking.Finding(**_fields(session, finding))


def detail(session: Session, finding: FindingRow) -> tracking.FindingDetail:
    query = sa.select(SearchStepRow).filter_by(search_id=finding.search_id).order_by(SearchStepRow.run_id)
    steps = [step.run for step in session.scalars(query) if set(step.run.case_ids or ()) & set(finding.cases)]
    return tracking.FindingDetail(
        **_fields(session, finding),
        suspects=finding.suspects,
        reproducer=finding.reproducer,
        builds=finding.search.builds if finding.search else 2,
        steps=[
            tracking.SearchStep(run=run.id, base=run.base or "", head=run.head, status=run.status, verdict=run.verdict)
            for run in steps
        ],
    )


def _fields(session: Session, finding: FindingRow) -> dict[str, Any]:
    culprit = commits.get(session, finding.project_id, finding.culprit)
    derived = {
        "project": finding.project.name,
        "culprit_commit": culprit and tracking.CommitFacts.model_validate(culprit),
        "hardware": finding.hardware.fingerprint,
        "run": finding.run_id,
        "bisecting": is_bisecting(finding),
        "muted_until": finding.muted_until if is_muted(finding) else None,
    }
    return {name: getattr(finding, name) for name in tracking.Finding.model_fields if name not in derived} | derived


def _unfixed(session: Session, finding_id: int) -> FindingRow:
    finding = get(session, finding_id)
    automation.locked(session, finding.project_id)
    session.refresh(finding)
    if finding.state == "fixed":
        raise Conflict(f"finding {finding_id} was fixed by {(finding.fixed_by or '')[:8]}")
    return finding


def _check_future(until: datetime | None) -> None:
    if until and until <= now():
        raise Invalid(f"until: {until:%Y-%m-%d %H:%M} UTC has passed")
