"""The newest whole report of each hardware and backend, as cells by op and dtype."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.records import CaseResult
from opgauge.reporting.matrix import Cell, cell_of
from opgauge_service.store import reports
from opgauge_service.store.database import memory
from opgauge_service.store.models import CommitRow, HardwareRow, ProjectRow, ReportRow, RunRow
from opgauge_service.store.views.hardware import name_of
from opgauge_service.store.views.results import hardware_name

_MODES = ("compiled", "static")
_REPORTS_SEARCHED = 25  # on each kind of hardware, for its other backends
_MOST_REMEMBERED = 8

Place = tuple[str, str]  # op and dtype


class Source(NamedTuple):
    """One report, in one mode."""

    name: str
    report: int
    mode: str
    run: int
    hardware: str  # as the run's page calls it
    commit: str | None
    project: str


class Grid(NamedTuple):
    sources: list[Source]
    cells: dict[Place, dict[str, Cell]]  # by the source's name


def grid_of(session: Session, projects: Sequence[ProjectRow], *, yardstick: str = "") -> Grid:
    """Times are set against those of the source named `yardstick`, which is put first."""
    newest = [(project, *found) for project in projects for found in _newest(session, project)]
    # Reports never change, and reading ten thousand cases takes most of a second.
    remembered: dict[object, Grid] = memory(session).setdefault("matrices", {})
    key = (yardstick, len(projects), *(report.id for *_, report in newest))
    if grid := remembered.get(key):
        return grid
    sources: dict[str, Source] = {}
    groups: dict[Place, dict[str, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for project, name, report in newest:
        run = session.get_one(RunRow, report.run_id)
        name = f"{project.name}: {name}" if len(projects) > 1 else name
        for result in reports.select_cases(session, report):
            if not (result.accuracy and result.accuracy.verdict == "removed"):
                mode = ending if (ending := result.id.rpartition("/")[2]) in _MODES else ""
                label = f"{name}, {mode}" if mode else name
                groups[result.op, result.dtype][label].append(result)
                if label not in sources:
                    where = (run.id, hardware_name(run, report), report.head_commit, project.name)
                    sources[label] = Source(label, report.id, mode, *where)
    ordered = sorted(sources.values(), key=lambda source: source.name != yardstick)
    cells = {
        place: {name: cell_of(members, by_source.get(ordered[0].name, ())) for name, members in by_source.items()}
        for place, by_source in groups.items()
    }
    if len(remembered) >= _MOST_REMEMBERED:
        remembered.clear()
    remembered[key] = grid = Grid(ordered, cells)
    return grid


def _newest(session: Session, project: ProjectRow) -> Iterator[tuple[str, ReportRow]]:
    """The default branch's are preferred, and among those the ones that made every check."""
    on_commit = (CommitRow.project_id == project.id) & (CommitRow.sha == ReportRow.head_commit)
    query = sa.select(ReportRow).join(RunRow).outerjoin(CommitRow, on_commit)
    query = query.where(ReportRow.project_id == project.id, ReportRow.verdict != "error", RunRow.case_ids.is_(None))
    query = query.where(RunRow.purpose != "import", ~RunRow.untrusted)
    order = (CommitRow.position.is_(None), RunRow.checks.is_not(None), CommitRow.position.desc(), ReportRow.id.desc())
    used = sa.exists().where(ReportRow.project_id == project.id, ReportRow.hardware_id == HardwareRow.id)
    machines = session.scalars(sa.select(HardwareRow).where(used).order_by(HardwareRow.id)).all()
    names = [name_of(machine) for machine in machines]
    for machine, name in zip(machines, names, strict=True):
        name += f" {machine.fingerprint[:8]}" if names.count(name) > 1 else ""
        backends: dict[str, ReportRow] = {}
        of_machine = query.where(ReportRow.hardware_id == machine.id).order_by(*order).limit(_REPORTS_SEARCHED)
        for report in session.scalars(of_machine):
            framework, device = report.header.get("framework"), report.header["device"]
            backend = " ".join(filter(None, (framework, device != "cpu" and device)))
            backends.setdefault(f"{backend} on {name}" if backend else name, report)
        yield from backends.items()
