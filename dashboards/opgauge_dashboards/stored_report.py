"""A stored report as the pages show it."""

import json
from functools import partial

from pydantic_core import from_json
from sqlalchemy.orm import Session

from opgauge.evidence import CaseEvidence
from opgauge.records import Report
from opgauge.reporting.rerun import rerun_command
from opgauge_dashboards import addresses
from opgauge_dashboards.case_lines import CaseLine, accuracy_line, latency_line
from opgauge_dashboards.case_view import CaseView
from opgauge_dashboards.run_view import ReportView
from opgauge_dashboards.table_view import TableView
from opgauge_service.errors import NotFound
from opgauge_service.store import artifacts, reports
from opgauge_service.store.models import CaseRow, ReportRow, RunRow
from opgauge_service.store.views.results import figures, hardware_name, table_cases, tracked_in


def report_view(session: Session, run: RunRow, report: ReportRow) -> ReportView:
    hardware, header = hardware_name(run, report), reports.header(session, report)
    return ReportView(
        header,
        stored_lines(session, report, hardware),
        hardware,
        [worker.name for worker in reports.workers_of(session, report)],
        {} if report.worker else reports.worker_by_case(session, report),
        tracked_in(session, run, report),
        table_view(session, report, header, hardware),
    )


def table_view(session: Session, report: ReportRow, header: Report, hardware: str) -> TableView:
    link = partial(addresses.case, report.run_id, hardware=hardware)
    return TableView.of(header, table_cases(session, report), link)


def stored_lines(session: Session, report: ReportRow, hardware: str = "", *, op: str | None = None) -> list[CaseLine]:
    """Straight from the columns: making records of them would take ten times as long."""
    lines = []
    for row in figures(session, report, op=op):
        case, case_op, dtype, rest, accuracy, base, head, latency, *times = row
        names, rest = (hardware, case, case_op, dtype), from_json(rest) if rest else {}
        if accuracy:
            lines.append(accuracy_line(names, accuracy, base, head, rest.get("accuracy", {})))
        if latency:
            lines.append(latency_line(names, latency, times, rest.get("latency", {})))
    return lines


def case_view(session: Session, report: ReportRow, case: str, reproducer: str | None = None) -> CaseView:
    found = reports.select_cases(session, report, CaseRow.name == case)
    if not found:
        raise NotFound(f"run {report.run_id} has no case {case[:200]!r}")
    try:
        details = CaseEvidence.model_validate(json.loads(reports.evidence_json(session, report, case)))
    except NotFound:
        details = CaseEvidence()
    reproducer = reproducer or artifacts.reproducers(session, report.run_id).get(case)
    return CaseView(found[0], details, reproducer, rerun_command(case, reports.header(session, report)))
