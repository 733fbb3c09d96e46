"""What has a history, and an op's error over all its cases."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.findings import Point, Series
from opgauge_service.store import automation
from opgauge_service.store.models import (
    CaseRow,
    CommitRow,
    FindingRow,
    HardwareRow,
    ProjectRow,
    ReportRow,
    RunRow,
    results,
)
from opgauge_service.store.views.findings import ListedFinding, listed
from opgauge_service.store.views.hardware import name_of

_REPORTS_FOR_NAMES = 6
_MOST_FINDINGS = 200


class KnownCase(NamedTuple):
    case: str
    op: str
    dtype: str
    timed: bool


def known_cases(session: Session, project: ProjectRow, *, op: str | None = None) -> list[KnownCase]:
    """Those of the newest whole runs in the history, and of the newest imports."""
    on_commit = (CommitRow.project_id == project.id) & (CommitRow.sha == ReportRow.head_commit)
    whole = sa.select(ReportRow.id).join(RunRow).join(CommitRow, on_commit).order_by(ReportRow.id.desc())
    whole = whole.where(ReportRow.project_id == project.id, RunRow.case_ids.is_(None), ReportRow.verdict != "error")
    kinds = (CommitRow.position.is_not(None) & (RunRow.purpose != "import"), RunRow.purpose == "import")
    report_ids = [each for kind in kinds for each in session.scalars(whole.where(kind).limit(_REPORTS_FOR_NAMES))]
    timed = sa.func.count(results.c.head_seconds) > 0
    measured = sa.select(results.c.case_id, timed.label("timed")).where(results.c.report_id.in_(report_ids))
    cases = measured.group_by(results.c.case_id).subquery()
    query = sa.select(CaseRow.name, CaseRow.op, CaseRow.dtype, cases.c.timed).join(cases, cases.c.case_id == CaseRow.id)
    query = query if op is None else query.where(CaseRow.op == op)
    return [KnownCase(*row) for row in session.connection().execute(query.order_by(CaseRow.id)).all()]


def op_of(session: Session, case: str) -> str | None:
    """The id of an adopted test or an import need not begin with it."""
    return session.scalar(sa.select(CaseRow.op).filter_by(name=case).order_by(CaseRow.id.desc()).limit(1))


def worst_errors(session: Session, project: ProjectRow, sample: KnownCase, *, limit: int) -> list[Series]:
    """The largest error among all cases of the sample's op and dtype."""
    ops = automation.names_of(session, project.id, sample.op)
    cases = sa.select(CaseRow.id).where(CaseRow.op.in_(ops), CaseRow.dtype == sample.dtype)
    placed = sa.select(CommitRow).where(CommitRow.project_id == project.id, CommitRow.position.is_not(None))
    placed = placed.where(
        sa.exists().where((ReportRow.head_commit == CommitRow.sha) | (ReportRow.base_commit == CommitRow.sha))
    )
    commits = {row.sha: row for row in session.scalars(placed.order_by(CommitRow.position.desc()).limit(limit))}
    # A bisection measures a few cases only, whose worst is not the op's.
    whole = sa.select(ReportRow).join(RunRow).where(RunRow.case_ids.is_(None), ~RunRow.untrusted)
    whole = whole.where(ReportRow.project_id == project.id, ReportRow.head_commit.in_(commits))
    stored = {report.id: report for report in session.scalars(whole) if report.hardware_id}
    figures = [
        figure
        for side in ("base", "head")
        for figure in (
            sa.func.max(results.c[f"{side}_max_error"]).label(side),
            sa.func.count(sa.case((~results.c[f"{side}_within_tolerance"], 1))).label(f"{side}_failing"),
        )
    ]
    query = sa.select(results.c.report_id, *figures).where(
        results.c.report_id.in_(stored), results.c.case_id.in_(cases)
    )
    rows = session.execute(query.group_by(results.c.report_id).order_by(results.c.report_id)).mappings().all()
    by_hardware: dict[Any, dict[str, Point]] = defaultdict(dict)
    for side in ("base", "head"):  # a base stands in only for a commit that was never a head
        for row in rows:
            report = stored[row["report_id"]]
            if (commit := commits.get(getattr(report, f"{side}_commit"))) and row[side] is not None:
                facts = {name: getattr(commit, name) for name in ("position", "subject", "committed_at")}
                by_hardware[report.hardware_id][commit.sha] = Point(
                    commit=commit.sha,
                    run=report.run_id,
                    imported=False,
                    paired=report.base_commit is not None,
                    max_error=row[side],
                    within_tolerance=not row[f"{side}_failing"],
                    **facts,
                )
    machines = [session.get_one(HardwareRow, hardware_id) for hardware_id in sorted(by_hardware)]
    return [
        Series(
            case=sample.op,
            fingerprint=machine.fingerprint,
            hardware=name_of(machine),
            points=sorted(by_hardware[machine.id].values(), key=lambda point: point.position or 0),
            marks=[],
            change_points=[],
        )
        for machine in machines
    ]


def findings_of(session: Session, project: ProjectRow, op: str) -> list[ListedFinding]:
    ops = automation.names_of(session, project.id, op)
    query = sa.select(FindingRow).filter_by(project_id=project.id, pull_request=None).where(FindingRow.op.in_(ops))
    rows = session.scalars(query.order_by(FindingRow.id.desc()).limit(_MOST_FINDINGS))
    return listed(session, rows)


def touching(found: Sequence[ListedFinding], cases: Collection[str]) -> list[ListedFinding]:
    """An op may have been renamed since, so its name is left out of the ids."""
    wanted = {case.partition("/")[2] for case in cases}
    return [finding for finding in found if any(case.partition("/")[2] in wanted for case in finding.cases)]
