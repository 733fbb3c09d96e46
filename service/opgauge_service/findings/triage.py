"""What people do with findings: accept, reopen, mute."""

from datetime import datetime
from fnmatch import fnmatchcase

from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.errors import Conflict, Invalid, NotFound
from opgauge_service.store import automation, findings, projects
from opgauge_service.store.models import FindingRow, now


def accept(session: Session, finding_id: int, note: str, *, by: str | None = None) -> FindingRow:
    finding = _unfixed(session, finding_id)
    if finding.state != "accepted":
        finding.state, finding.note, finding.closed_at, finding.muted_until = "accepted", note, now(), None
        _triaged(session, finding, by)
    elif finding.note != note:
        raise Conflict(f"finding {finding_id} is accepted already, as {finding.note!r}; reopen it to give another note")
    return finding


def reopen(session: Session, finding_id: int, *, by: str | None = None) -> FindingRow:
    """Takes an acceptance or a mute back, so that it alarms again."""
    finding = _unfixed(session, finding_id)
    finding.state, finding.note, finding.closed_at, finding.muted_until = "open", None, None, None
    _triaged(session, finding, by)
    return finding


def mute(session: Session, finding_id: int, until: datetime | None, *, by: str | None = None) -> FindingRow:
    _check_future(until)
    finding = _unfixed(session, finding_id)
    if until and finding.state == "accepted":
        raise Conflict(f"finding {finding_id} is accepted, so it does not alarm; reopen it first")
    finding.muted_until = until
    _triaged(session, finding, by)
    return finding


def mute_all(session: Session, muting: bodies.BulkMuting, *, by: str | None = None) -> list[FindingRow]:
    _check_future(muting.until)
    project_id = projects.named(session, muting.project).id
    if muting.ids is None:
        rows = findings.of_project(session, project_id)
    else:
        rows = findings.with_ids(session, project_id, muting.ids)
        if unknown := set(muting.ids) - {row.id for row in rows}:
            raise NotFound(f"the project {muting.project!r} has no finding {min(unknown)}")
    return [
        mute(session, row.id, muting.until, by=by)
        for row in rows
        if row.state == "open" and muting.kind in (None, row.kind) and fnmatchcase(row.op, muting.op or "*")
    ]


def _triaged(session: Session, finding: FindingRow, by: str | None) -> None:
    finding.triaged_by = by
    findings.changed(session, finding)


def _unfixed(session: Session, finding_id: int) -> FindingRow:
    finding = findings.get(session, finding_id)
    automation.locked(session, finding.project_id)
    session.refresh(finding)
    if finding.state == "fixed":
        standing = findings.describe(session, finding).standing.replace("_", " ")
        raise Conflict(f"finding {finding_id} is closed: it was {standing}")
    return finding


def _check_future(until: datetime | None) -> None:
    if until and until <= now():
        raise Invalid(f"until: {until:%Y-%m-%d %H:%M} UTC has passed")
