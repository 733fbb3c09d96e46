"""What has a history, and an op's error over all its cases."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.findings import CaseHistory, Point
from opgauge.metrics import SIZED_FAULTS
from opgauge.units import counted
from opgauge_service.store import automation
from opgauge_service.store.history import Stretch
from opgauge_service.store.models import (
    CaseRow,
    CommitRow,
    FindingRow,
    ProjectRow,
    ReportRow,
    RunRow,
    results,
)
from opgauge_service.store.views.findings import ListedFinding, listed
from opgauge_service.store.views.hardware import machines_of

_MOST_FINDINGS = 200


class KnownCase(NamedTuple):
    case: str
    op: str
    dtype: str
    timed: bool


def known_cases(session: Session, project: ProjectRow, *, op: str | None = None) -> list[KnownCase]:
    """All that have a history. Most reports hold the same cases, so of each set of cases one report is read."""
    on_commit = (CommitRow.project_id == project.id) & (CommitRow.sha == ReportRow.head_commit)
    # Reports from before sets were named go by their number of cases, and imports each by itself.
    older = sa.case((RunRow.purpose == "import", -ReportRow.id), else_=ReportRow.summary["cases"].as_integer())
    case_set = sa.func.coalesce(ReportRow.summary["case_set"].as_string(), sa.cast(older, sa.Text))
    whole = sa.select(ReportRow.id, case_set.label("case_set")).join(RunRow).join(CommitRow, on_commit)
    whole = whole.where(ReportRow.project_id == project.id, RunRow.case_ids.is_(None), ~RunRow.untrusted)
    sets = whole.where(CommitRow.position.is_not(None) | CommitRow.imported).subquery()
    report_ids = sa.select(sa.func.max(sets.c.id)).group_by(sets.c.case_set)
    timed = sa.func.count(results.c.latency_verdict) > 0
    measured = sa.select(results.c.case_id, timed.label("timed")).where(results.c.report_id.in_(report_ids))
    if op is not None:
        measured = measured.where(results.c.case_id.in_(sa.select(CaseRow.id).filter_by(op=op)))
    cases = measured.group_by(results.c.case_id).subquery()
    query = sa.select(CaseRow.name, CaseRow.op, CaseRow.dtype, cases.c.timed).join(cases, cases.c.case_id == CaseRow.id)
    return [KnownCase(*row) for row in session.connection().execute(query.order_by(CaseRow.id)).all()]


def op_of(session: Session, case: str) -> str | None:
    """The id of an adopted test or an import need not begin with it."""
    return session.scalar(sa.select(CaseRow.op).filter_by(name=case).order_by(CaseRow.id.desc()).limit(1))


def in_order(points: Iterable[Point]) -> list[Point]:
    """By their places on the branch. One that has none follows the last of those that are no younger."""
    points = list(points)
    placed = [(point.committed_at, point.position) for point in points if point.position]

    def place(point: Point) -> tuple[int, bool, datetime]:
        earlier = (position for date, position in placed if date <= point.committed_at)
        return point.position or max(earlier, default=0), not point.position, point.committed_at

    return sorted(points, key=place)


def worst_errors(session: Session, project: ProjectRow, sample: KnownCase, *, limit: int) -> list[CaseHistory]:
    """The largest error among all cases of the sample's op and dtype."""
    ops, stretch = automation.names_of(session, project.id, sample.op), Stretch(session, project.id, limit)
    cases = sa.select(CaseRow.id).where(CaseRow.op.in_(ops), CaseRow.dtype == sample.dtype).correlate(None)
    # A bisection measures a few cases only, whose worst is not the op's.
    whole = sa.select(ReportRow).join(RunRow).where(RunRow.case_ids.is_(None), ~RunRow.untrusted)
    found = session.scalars(whole.where(ReportRow.id.in_(stretch.reports)))
    stored = {report.id: report for report in found if report.project_id == project.id}
    known = stretch.facts(sha for report in stored.values() for sha in (report.base_commit, report.head_commit))
    figures = [figure for side in ("base", "head") for figure in _worst_of(side)]
    query = sa.select(results.c.report_id, *figures).join(CaseRow)
    query = query.where(results.c.report_id.in_(stored), results.c.case_id.in_(cases))
    rows = session.execute(query.group_by(results.c.report_id).order_by(results.c.report_id)).mappings().all()
    by_hardware: dict[int | None, dict[str, Point]] = defaultdict(dict)
    for side in ("head", "base"):  # a base stands in only for a commit that was never a head
        # Of several reports on a commit, the worst is taken.
        for row in sorted(
            rows, key=lambda row: (row[f"{side}_faults"], row[f"{side}_failing"], row["report_id"]), reverse=True
        ):
            report, faults = stored[row["report_id"]], row[f"{side}_faults"]
            commit = getattr(report, f"{side}_commit")
            if commit in known and (faults or row[side] is not None) and commit not in by_hardware[report.hardware_id]:
                by_hardware[report.hardware_id][commit] = Point(
                    **known[commit],
                    run=report.run_id,
                    op=row[f"{side}_op"],
                    imported=False,
                    paired=report.base_commit is not None,
                    max_error=row[side],
                    within_tolerance=not row[f"{side}_failing"],
                    fault=f"{counted(faults, 'case')}, such as: {row[f'{side}_symptom']}" if faults else None,
                )
    return [
        CaseHistory(
            case=sample.op,
            fingerprint=machine.fingerprint,
            hardware=name,
            points=in_order(by_hardware[machine.id].values()),
            marks=[],
            change_points=[],
        )
        for machine, name in machines_of(session, project.id).items()
        if by_hardware[machine.id]
    ]


def _worst_of(side: str) -> list[Any]:
    """The largest error that has a size, and how many cases fail or have a fault with none."""
    fault, symptom = (results.c.rest[("accuracy", side, key)].as_string() for key in ("fault", "symptom"))
    sizeless = fault.not_in(SIZED_FAULTS) & fault.is_not(None)
    return [
        sa.func.max(
            sa.case((sizeless | (results.c.accuracy_verdict == "unjudged"), None), else_=results.c[f"{side}_max_error"])
        ).label(side),
        sa.func.count(sa.case((~results.c[f"{side}_within_tolerance"], 1))).label(f"{side}_failing"),
        sa.func.count(sa.case((sizeless, 1))).label(f"{side}_faults"),
        sa.func.max(sa.case((sizeless, sa.func.coalesce(symptom, fault)))).label(f"{side}_symptom"),
        # The run that renames an op has both names, each on one side.
        sa.func.max(sa.case((results.c[f"{side}_within_tolerance"].is_not(None), CaseRow.op))).label(f"{side}_op"),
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
