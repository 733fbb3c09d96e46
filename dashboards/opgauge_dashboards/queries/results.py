"""A stored report's lines, and one case of it in full."""

import json
from collections.abc import Sequence

import sqlalchemy as sa
from pydantic_core import from_json
from sqlalchemy.orm import Session

from opgauge_dashboards.case_view import CaseView
from opgauge_dashboards.entries import Entry, accuracy_entry, latency_entry
from opgauge_dashboards.evidence import CaseEvidence
from opgauge_dashboards.queries.findings import Listed, listed
from opgauge_dashboards.run_view import Part
from opgauge_service.refusals import NotFound
from opgauge_service.store import reports
from opgauge_service.store.models import CaseRow, ReportRow, RunRow, evidence, results
from opgauge_service.tracking import commits
from opgauge_service.tracking.models import AnnexRow, FindingRow

_COLUMNS = (
    *("accuracy_verdict", "base_max_error", "head_max_error"),
    *("latency_verdict", "base_seconds", "head_seconds", "ratio", "ratio_low", "ratio_high"),
)
_NAMES_SEARCHED = 5000


def hardware_name(run: RunRow, report: ReportRow) -> str:
    """What `?hardware=` calls the report; empty where the run has only this one."""
    return run.hardware[report.target] if len(run.hardware) > 1 else ""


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
    rest_text = sa.cast(results.c.rest, sa.Text)  # for pydantic to parse, which is faster than json
    query = sa.select(CaseRow.name, CaseRow.op, CaseRow.dtype, rest_text, *results.c[_COLUMNS]).join(CaseRow)
    query = query.where(results.c.report_id == report.id, sa.true() if op is None else CaseRow.op == op)
    entries = []
    for row in session.connection().execute(query.order_by(results.c.position)).all():
        case, case_op, dtype, rest, accuracy, base, head, latency, *figures = row
        names, rest = (hardware, case, case_op, dtype), from_json(rest) if rest else {}
        if accuracy:
            entries.append(accuracy_entry(names, accuracy, base, head, rest.get("accuracy", {})))
        if latency:
            entries.append(latency_entry(names, latency, figures, rest.get("latency", {})))
    return entries


def tracked_in(session: Session, run: RunRow, report: ReportRow) -> list[Listed]:
    """The findings that the run opened, and those opened before that came in among its commits."""
    if not report.summary["findings"]:
        return []
    earlier = FindingRow.pull_request.is_(None) & FindingRow.culprit.in_(commits.of_run(session, run.id))
    query = sa.select(FindingRow).filter_by(project_id=run.project_id, hardware_id=report.hardware_id)
    rows = session.scalars(query.where((FindingRow.run_id == run.id) | earlier).order_by(FindingRow.id))
    return listed(session, rows)


def case_view(session: Session, report: ReportRow, case: str, reproducer: str | None = None) -> CaseView:
    found = reports.select_cases(session, report, CaseRow.name == case)
    if not found:
        raise NotFound(f"run {report.run_id} has no case {case[:200]!r}")
    try:
        details = CaseEvidence.model_validate(json.loads(reports.evidence_json(session, report, case)))
    except NotFound:
        details = CaseEvidence()
    return CaseView(found[0], details, reproducer or reproducers(session, report.run_id).get(case))


def reproducers(session: Session, run_id: int) -> dict[str, str]:
    return session.scalar(sa.select(AnnexRow.reproducers).filter_by(run_id=run_id)) or {}


def first_with_evidence(session: Session, report: ReportRow, cases: Sequence[str]) -> str | None:
    """It is kept for some of an op's cases only."""
    query = sa.select(CaseRow.name).join(evidence).where(evidence.c.report_id == report.id)
    kept = set(session.scalars(query.where(CaseRow.name.in_(cases[:_NAMES_SEARCHED]))))
    return next((case for case in cases if case in kept), None)
