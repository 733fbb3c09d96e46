"""What people do with findings: accept, reopen, mute."""

from datetime import datetime
from fnmatch import fnmatchcase

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.errors import Conflict, Invalid, NotFound
from opgauge_service.store import automation, findings, projects
from opgauge_service.store.models import FindingRow, now


def accept(session: Session, finding_id: int, note: str) -> FindingRow:
    finding = _unfixed(session, finding_id)
    finding.state, finding.note, finding.closed_at = "accepted", note, now()
    findings.changed(session, finding)
    return finding


def reopen(session: Session, finding_id: int) -> FindingRow:
    """Takes an acceptance back."""
    finding = _unfixed(session, finding_id)
    finding.state, finding.note, finding.closed_at = "open", None, None
    findings.changed(session, finding)
    return finding


def mute(session: Session, finding_id: int, until: datetime | None) -> FindingRow:
    _check_future(until)
    finding = _unfixed(session, finding_id)
    finding.muted_until = until
    findings.changed(session, finding)
    return finding


def mute_all(session: Session, muting: bodies.BulkMuting) -> list[FindingRow]:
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


def _unfixed(session: Session, finding_id: int) -> FindingRow:
    finding = findings.get(session, finding_id)
    automation.locked(session, finding.project_id)
    session.refresh(finding)
    if finding.state == "fixed":
        raise Conflict(f"finding {finding_id} was fixed by {(finding.fixed_by or '')[:8]}")
    return finding


def _check_future(until: datetime | None) -> None:
    if until and until <= now():
        raise Invalid(f"until: {until:%Y-%m-%d %H:%M} UTC has passed")
