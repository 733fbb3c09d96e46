"""Findings as a list shows them."""

from collections.abc import Iterable
from functools import cache
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.store import findings
from opgauge_service.store.models import FindingRow, HardwareRow, ReportRow, now
from opgauge_service.store.paging import Window, page_of
from opgauge_service.store.views.hardware import name_of

ShownState = Literal["open", "muted", "accepted", "fixed", "pull_requests"]


class ListedFinding(bodies.Finding):
    machine: str | None  # None where the project is measured on no other kind


def listed(session: Session, rows: Iterable[FindingRow]) -> list[ListedFinding]:
    @cache
    def machine(project_id: int, hardware: HardwareRow) -> str | None:
        elsewhere = sa.exists().where(ReportRow.project_id == project_id, ReportRow.hardware_id != hardware.id)
        return name_of(hardware) if session.scalar(sa.select(elsewhere)) else None

    return [
        ListedFinding(**dict(findings.describe(session, row)), machine=machine(row.project_id, row.hardware))
        for row in list(rows)
    ]


def page_in(
    session: Session, project_id: int, state: ShownState, window: Window
) -> tuple[list[ListedFinding], str | None]:
    """Each finding is in one state, and health counts the same ones."""
    on_branch, muted = FindingRow.pull_request.is_(None), sa.func.coalesce(FindingRow.muted_until > now(), sa.false())
    still_open = on_branch & (FindingRow.state == "open")
    special = {"pull_requests": ~on_branch, "open": still_open & ~muted, "muted": still_open & muted}
    chosen = special.get(state, on_branch & (FindingRow.state == state))
    rows, cursor = page_of(session, FindingRow, window, FindingRow.project_id == project_id, chosen)
    return listed(session, rows), cursor


def of_commit(session: Session, project_id: int, sha: str) -> tuple[list[ListedFinding], list[ListedFinding]]:
    """Those that it brought, and those that it fixed."""
    query = sa.select(FindingRow).filter_by(project_id=project_id).order_by(FindingRow.id)
    brought, fixed = (session.scalars(query.filter_by(**{column: sha})) for column in ("culprit", "fixed_by"))
    return listed(session, brought), listed(session, fixed)
