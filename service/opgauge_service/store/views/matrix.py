"""The newest commit that each hardware and backend has measured, as cells by op and dtype."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge.reporting.matrix import Cell, cell_of, mode_of
from opgauge_service.store import reports
from opgauge_service.store.database import memory
from opgauge_service.store.models import (
    RESULTS_WORKER,
    CaseRow,
    CommitRow,
    ProjectRow,
    ReportRow,
    RunRow,
    WorkerRow,
    results,
)
from opgauge_service.store.views.hardware import machines_of
from opgauge_service.store.views.results import hardware_name

_REPORTS_SEARCHED = 50  # on each kind of hardware, for its other backends
_MOST_REMEMBERED = 8
_WORST_FIRST = ("failed", "fallback", "unjudged", "passed", "unsupported", "untried")

Place = tuple[str, str]  # op and dtype


class ReportPart(NamedTuple):
    """What one worker measured of a report, as a link to it needs it."""

    run: int
    hardware: str  # as the run's page calls it
    worker: str | None


class GridColumn(NamedTuple):
    """One backend on one kind of hardware, in one mode, at one commit."""

    name: str
    mode: str
    commit: str | None
    project: str
    origins: list[ReportPart]


class LinkedCell(NamedTuple):
    cell: Cell
    origin: ReportPart
    failing: list[ReportPart]  # at this commit, like the next
    passing: list[ReportPart]
    earlier: list[
        tuple[ReportPart, str | None]
    ]  # workers that failed at an earlier commit, and have not measured it since

    @property
    def state(self) -> str:
        return "failed" if self.earlier else self.cell.state


class SupportGrid(NamedTuple):
    targets: list[GridColumn]
    cells: dict[Place, dict[str, LinkedCell]]  # by the target's name


class _Backend(NamedTuple):
    """On one kind of hardware."""

    name: str
    newest: list[ReportRow]  # of one commit
    before: list[ReportRow]  # of the default branch's earlier commits, the latest first


def grid_of(session: Session, projects: Sequence[ProjectRow], *, against: str = "") -> SupportGrid:
    """Times are set against those of the target named `against`, which is put first."""
    backends = [(project, backend) for project in projects for backend in _backends(session, project)]
    # Reports never change, and reading ten thousand cases takes most of a second.
    remembered: dict[object, SupportGrid] = memory(session).setdefault("matrices", {})
    read = ((project.name, each.name, *(row.id for row in each.newest + each.before)) for project, each in backends)
    if grid := remembered.get(key := (against, len(projects), *read)):
        return grid
    targets: dict[str, GridColumn] = {}
    groups: dict[Place, dict[str, dict[ReportPart, list[CaseResult]]]] = defaultdict(lambda: defaultdict(dict))
    earlier: dict[tuple[Place, str], dict[ReportPart, str | None]] = defaultdict(dict)
    for project, backend in backends:
        name = f"{project.name}: {backend.name}" if len(projects) > 1 else backend.name
        for report in backend.newest:
            whole = _origin(session, report, report.worker.name if report.worker else None)
            workers = {} if report.worker else reports.worker_by_case(session, report)
            for result in reports.select_cases(session, report):
                if not (result.accuracy and result.accuracy.verdict == "removed"):
                    label = _label(name, result.id)
                    origin = whole._replace(worker=workers[result.id]) if workers else whole
                    groups[result.op, result.dtype][label].setdefault(origin, []).append(result)
                    if label not in targets:
                        targets[label] = GridColumn(label, mode_of(result.id), report.head_commit, project.name, [])
                    if origin not in targets[label].origins:
                        targets[label].origins.append(origin)
        for case, report, worker in _unanswered_failures(session, backend):
            earlier[(case.op, case.dtype), _label(name, case.name)][_origin(session, report, worker)] = (
                report.head_commit
            )
    ordered = sorted(targets.values(), key=lambda target: target.name != against)
    cells = {}
    for place, by_target in groups.items():
        times = [each for members in reversed(by_target.get(ordered[0].name, {}).values()) for each in members]
        cells[place] = {
            name: _worst_cell(by_origin, times, earlier.get((place, name), {})) for name, by_origin in by_target.items()
        }
    if len(remembered) >= _MOST_REMEMBERED:
        remembered.clear()
    remembered[key] = grid = SupportGrid(ordered, cells)
    return grid


def _label(backend: str, case: str) -> str:
    return backend if (mode := mode_of(case)) == "eager" else f"{backend}, {mode}"


def _origin(session: Session, report: ReportRow, worker: str | None) -> ReportPart:
    return ReportPart(report.run_id, hardware_name(session.get_one(RunRow, report.run_id), report), worker)


def _worst_cell(
    by_origin: dict[ReportPart, list[CaseResult]], times: Sequence[CaseResult], earlier: dict[ReportPart, str | None]
) -> LinkedCell:
    """What was wrong once was wrong, whichever worker saw it. A time may come from another run than the errors."""
    cells = {origin: cell_of(members, times) for origin, members in by_origin.items()}
    origin, worst = min(
        cells.items(), key=lambda each: (_WORST_FIRST.index(each[1].state), -each[1].failed, -each[1].cases)
    )
    timed = next((cell for cell in (worst, *cells.values()) if cell.seconds), worst)
    return LinkedCell(
        worst.model_copy(update={"seconds": timed.seconds, "relative_time": timed.relative_time}),
        origin,
        failing=[each for each, cell in cells.items() if cell.state == "failed"][::-1],
        passing=[each for each, cell in cells.items() if cell.state == "passed" and cell.cases][::-1],
        earlier=list(earlier.items()),
    )


def _unanswered_failures(session: Session, backend: _Backend) -> Iterator[tuple[Any, ReportRow, str]]:
    """Cases that a worker failed and has not measured since. A like worker's pass says nothing of that machine."""
    stored = {report.id: report for report in backend.newest + backend.before}
    workers = {report.worker_id for report in stored.values()}
    if not backend.before or (len(workers) == 1 and None not in workers):
        return
    fails = results.c.head_within_tolerance == sa.false()
    failed = sa.select(results.c.case_id).where(results.c.report_id.in_([each.id for each in backend.before]), fails)
    query = sa.select(results.c.report_id, results.c.accuracy_verdict, fails.label("fails"), CaseRow.__table__)
    query = query.add_columns(WorkerRow.name.label("worker")).select_from(results).join(CaseRow).join(ReportRow)
    query = query.join(WorkerRow, WorkerRow.id == RESULTS_WORKER).where(results.c.head_within_tolerance.is_not(None))
    query = query.where(results.c.report_id.in_(stored), results.c.case_id.in_(failed.correlate(None)))
    order, by_case = list(stored), defaultdict(list)
    for row in sorted(session.execute(query), key=lambda row: order.index(row.report_id)):
        by_case[row.name].append(row)
    for rows in by_case.values():
        heard = set()
        for row in rows:
            is_newest = stored[row.report_id] in backend.newest
            if row.accuracy_verdict == "improved" or (row.fails and is_newest):
                break  # a commit has mended it, or the cell shows it
            if row.fails and row.worker not in heard:
                yield row, stored[row.report_id], row.worker
            heard.add(row.worker)


def _backends(session: Session, project: ProjectRow) -> Iterator[_Backend]:
    """The default branch's commits come first."""
    on_commit = (CommitRow.project_id == project.id) & (CommitRow.sha == ReportRow.head_commit)
    query = sa.select(ReportRow, RunRow.checks, CommitRow.position).join(RunRow).outerjoin(CommitRow, on_commit)
    query = query.where(ReportRow.project_id == project.id, ReportRow.summary["cases"].as_integer() > 0)
    query = query.where(RunRow.case_ids.is_(None), RunRow.purpose != "import", ~RunRow.untrusted)
    query = query.order_by(CommitRow.position.is_(None), CommitRow.position.desc(), ReportRow.id.desc())
    for machine, name in machines_of(session, project.id).items():
        backends: dict[str, _Backend] = {}
        revisions: dict[str, object] = {}
        seen = set()
        latest = query.where(ReportRow.hardware_id == machine.id).limit(_REPORTS_SEARCHED)
        for report, checks, position in session.execute(latest):
            framework, device = report.header.get("framework"), report.header["device"]
            kind = " ".join(filter(None, (framework, device != "cpu" and device)))
            backend = backends.setdefault(kind, _Backend(f"{kind} on {name}" if kind else name, [], []))
            revision = report.head_commit or (report.header.get("head") or {}).get("name")
            # A repeat that tells nothing new is not read.
            outcome = (kind, report.worker_id or -report.id, repr(checks), repr(report.summary))
            if revisions.setdefault(kind, revision) != revision:
                backend.before.extend([report] if position else [])
            elif outcome not in seen:
                seen.add(outcome)
                backend.newest.append(report)
        yield from backends.values()
