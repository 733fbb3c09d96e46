"""A stored report as the pages show it."""

import json

from pydantic_core import from_json
from sqlalchemy.orm import Session

from opgauge.evidence import CaseEvidence
from opgauge_dashboards.case_view import CaseView
from opgauge_dashboards.entries import Entry, accuracy_entry, latency_entry
from opgauge_dashboards.run_view import Part
from opgauge_service.errors import NotFound
from opgauge_service.store import reports
from opgauge_service.store.models import CaseRow, ReportRow, RunRow
from opgauge_service.store.views.results import figures, hardware_name, reproducers, tracked_in


def part_of(session: Session, run: RunRow, report: ReportRow) -> Part:
    hardware = hardware_name(run, report)
    return Part(
        reports.header(session, report),
        stored_entries(session, report, hardware),
        hardware,
        report.worker.name if report.worker else None,
        tracked_in(session, run, report),
    )


def stored_entries(session: Session, report: ReportRow, hardware: str = "", *, op: str | None = None) -> list[Entry]:
    """Straight from the columns: making records of them would take ten times as long."""
    entries = []
    for row in figures(session, report, op=op):
        case, case_op, dtype, rest, accuracy, base, head, latency, *times = row
        names, rest = (hardware, case, case_op, dtype), from_json(rest) if rest else {}
        if accuracy:
            entries.append(accuracy_entry(names, accuracy, base, head, rest.get("accuracy", {})))
        if latency:
            entries.append(latency_entry(names, latency, times, rest.get("latency", {})))
    return entries


def case_view(session: Session, report: ReportRow, case: str, reproducer: str | None = None) -> CaseView:
    found = reports.select_cases(session, report, CaseRow.name == case)
    if not found:
        raise NotFound(f"run {report.run_id} has no case {case[:200]!r}")
    try:
        details = CaseEvidence.model_validate(json.loads(reports.evidence_json(session, report, case)))
    except NotFound:
        details = CaseEvidence()
    return CaseView(found[0], details, reproducer or reproducers(session, report.run_id).get(case))
