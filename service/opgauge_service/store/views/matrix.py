"""The newest commit that each hardware and backend has measured, as cells by op and dtype."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge.reporting.matrix import Cell, cell_of, mode_of
from opgauge_service.store import reports
from opgauge_service.store.database import memory
from opgauge_service.store.models import CommitRow, HardwareRow, ProjectRow, ReportRow, RunRow
from opgauge_service.store.views.hardware import name_of
from opgauge_service.store.views.results import hardware_name

_REPORTS_SEARCHED = 50  # on each kind of hardware, for its other backends
_MOST_REMEMBERED = 8
_WORST_FIRST = ("failed", "fallback", "unjudged", "passed", "unsupported", "untried")

Place = tuple[str, str]  # op and dtype


class Origin(NamedTuple):
    """A report, as a link to it needs it."""

    run: int
    hardware: str  # as the run's page calls it
    worker: str | None


class Target(NamedTuple):
    """One backend on one kind of hardware, in one mode, at one commit."""

    name: str
    mode: str
    commit: str | None
    project: str
    origins: list[Origin]


class LinkedCell(NamedTuple):
    cell: Cell
    origin: Origin
    disputed: bool  # another report of the commit passes where this one fails


class Grid(NamedTuple):
    targets: list[Target]
    cells: dict[Place, dict[str, LinkedCell]]  # by the target's name


def grid_of(session: Session, projects: Sequence[ProjectRow], *, yardstick: str = "") -> Grid:
    """Times are set against those of the target named `yardstick`, which is put first."""
    newest = [(project, *found) for project in projects for found in _newest(session, project)]
    # Reports never change, and reading ten thousand cases takes most of a second.
    remembered: dict[object, Grid] = memory(session).setdefault("matrices", {})
    key = (yardstick, len(projects), *((project.name, report.id) for project, _, report in newest))
    if grid := remembered.get(key):
        return grid
    targets: dict[str, Target] = {}
    groups: dict[Place, dict[str, dict[Origin, list[CaseResult]]]] = defaultdict(lambda: defaultdict(dict))
    for project, name, report in newest:
        run = session.get_one(RunRow, report.run_id)
        origin = Origin(run.id, hardware_name(run, report), report.worker.name if report.worker else None)
        name = f"{project.name}: {name}" if len(projects) > 1 else name
        for result in reports.select_cases(session, report):
            if not (result.accuracy and result.accuracy.verdict == "removed"):
                mode = mode_of(result.id)
                label = name if mode == "eager" else f"{name}, {mode}"
                groups[result.op, result.dtype][label].setdefault(origin, []).append(result)
                if label not in targets:
                    targets[label] = Target(label, mode, report.head_commit, project.name, [])
                if origin not in targets[label].origins:
                    targets[label].origins.append(origin)
    ordered = sorted(targets.values(), key=lambda target: target.name != yardstick)
    cells = {}
    for place, by_target in groups.items():
        times = [each for members in reversed(by_target.get(ordered[0].name, {}).values()) for each in members]
        cells[place] = {name: _worst_cell(by_origin, times) for name, by_origin in by_target.items()}
    if len(remembered) >= _MOST_REMEMBERED:
        remembered.clear()
    remembered[key] = grid = Grid(ordered, cells)
    return grid


def _worst_cell(by_origin: dict[Origin, list[CaseResult]], yardstick: Sequence[CaseResult]) -> LinkedCell:
    """What was wrong once was wrong, whichever worker saw it. A time may come from another run than the errors."""
    cells = {origin: cell_of(members, yardstick) for origin, members in by_origin.items()}
    origin, worst = min(
        cells.items(), key=lambda each: (_WORST_FIRST.index(each[1].state), -each[1].failed, -each[1].cases)
    )
    timed = next((cell for cell in (worst, *cells.values()) if cell.seconds), worst)
    disputed = worst.state == "failed" and any(cell.state == "passed" and cell.cases for cell in cells.values())
    times = {"seconds": timed.seconds, "relative_time": timed.relative_time}
    return LinkedCell(worst.model_copy(update=times), origin, disputed)


def _newest(session: Session, project: ProjectRow) -> Iterator[tuple[str, ReportRow]]:
    """For each hardware and backend, the reports of its newest commit. The default branch's commits come first."""
    on_commit = (CommitRow.project_id == project.id) & (CommitRow.sha == ReportRow.head_commit)
    query = sa.select(ReportRow, RunRow.checks).join(RunRow).outerjoin(CommitRow, on_commit)
    query = query.where(ReportRow.project_id == project.id, ReportRow.summary["cases"].as_integer() > 0)
    query = query.where(RunRow.case_ids.is_(None), RunRow.purpose != "import", ~RunRow.untrusted)
    query = query.order_by(CommitRow.position.is_(None), CommitRow.position.desc(), ReportRow.id.desc())
    used = sa.exists().where(ReportRow.project_id == project.id, ReportRow.hardware_id == HardwareRow.id)
    machines = session.scalars(sa.select(HardwareRow).where(used).order_by(HardwareRow.id)).all()
    names = [name_of(machine) for machine in machines]
    for machine, name in zip(machines, names, strict=True):
        name += f" {machine.fingerprint[:8]}" if names.count(name) > 1 else ""
        revisions: dict[str, object] = {}
        seen = set()
        for report, checks in session.execute(
            query.where(ReportRow.hardware_id == machine.id).limit(_REPORTS_SEARCHED)
        ):
            framework, device = report.header.get("framework"), report.header["device"]
            backend = " ".join(filter(None, (framework, device != "cpu" and device)))
            revision = report.head_commit or (report.header.get("head") or {}).get("name")
            # A repeat that tells nothing new is not read.
            outcome = (backend, report.worker_id, repr(checks), repr(report.summary))
            if revisions.setdefault(backend, revision) == revision and outcome not in seen:
                seen.add(outcome)
                yield f"{backend} on {name}" if backend else name, report
