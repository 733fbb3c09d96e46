"""Findings as a list shows them."""

from collections.abc import Iterable
from functools import cache

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.store import findings
from opgauge_service.store.models import FindingRow, HardwareRow, ReportRow
from opgauge_service.store.views.hardware import name_of


class Listed(bodies.Finding):
    machine: str | None  # None where the project is measured on no other kind


def listed(session: Session, rows: Iterable[FindingRow]) -> list[Listed]:
    @cache
    def machine(project_id: int, hardware: HardwareRow) -> str | None:
        elsewhere = sa.exists().where(ReportRow.project_id == project_id, ReportRow.hardware_id != hardware.id)
        return name_of(hardware) if session.scalar(sa.select(elsewhere)) else None

    return [
        Listed(**dict(findings.describe(session, row)), machine=machine(row.project_id, row.hardware))
        for row in list(rows)
    ]
