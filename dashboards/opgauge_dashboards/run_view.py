"""What a run's page shows, whether it is served or written as a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from opgauge.api import findings as bodies
from opgauge.layer_names import is_of_a_model
from opgauge.records import Finding, Report
from opgauge.reporting.text import failing_findings
from opgauge_dashboards.case_lines import CaseLine, LineFilter, choices, tally
from opgauge_dashboards.charts.figures import Chart
from opgauge_dashboards.charts.run import run_charts
from opgauge_dashboards.table_view import TableView


@dataclass(frozen=True)
class ReportView:
    """The run on one kind of hardware."""

    report: Report  # its cases are not read
    lines: list[CaseLine]
    hardware: str = ""  # empty where the run has no other part
    workers: Sequence[str] = ()
    worker_by_case: Mapping[str, str] = field(default_factory=dict)  # where there were several
    tracked: Sequence[bodies.TrackedFinding] = ()
    table: TableView | None = None

    def ops_of(self, worker: str) -> list[str]:
        return sorted({line.op for line in self.lines if self.worker_by_case.get(line.case) == worker})


class FindingView(NamedTuple):
    number: int  # by which the address chooses its lines
    finding: Finding
    place: str  # its hardware and its worker, where the run had several
    lines: list[CaseLine]
    fails: bool
    tracked: list[bodies.TrackedFinding]

    @property
    def lead(self) -> CaseLine | None:
        return self.lines[0] if self.lines else None


@dataclass(frozen=True)
class RunView:
    parts: Sequence[ReportView]
    link: Callable[[CaseLine], str | None]
    selection: LineFilter = field(default_factory=LineFilter)

    @cached_property
    def lines(self) -> list[CaseLine]:
        return [line for part in self.parts for line in part.lines]

    @cached_property
    def chosen(self) -> list[CaseLine]:
        lines = self.lines
        if number := self.selection.finding:
            lines = [line for shown in self.findings if shown.number == number for line in shown.lines]
        return self.selection.ordered(self.selection.chosen(lines))

    @cached_property
    def models(self) -> list[tuple[str, str]]:
        """Each one's name and hardware."""
        return [*dict.fromkeys((line.op, line.hardware) for line in self.lines if is_of_a_model(line.case))]

    @cached_property
    def compared(self) -> bool:
        return any(part.report.base for part in self.parts)

    @cached_property
    def tally(self) -> dict[str, dict[str, int]]:
        return tally(self.lines)

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        return choices(self.lines)

    @cached_property
    def charts(self) -> list[Chart]:
        return run_charts(self.chosen, self.link)

    @cached_property
    def findings(self) -> list[FindingView]:
        numbers = count(1)
        return [shown for part in self.parts for shown in _findings(part, numbers)]


def _findings(part: ReportView, numbers: Iterator[int]) -> Iterator[FindingView]:
    names = {case for finding in part.report.findings for case in finding.cases}
    known = {(line.case, line.check): line for line in part.lines if line.case in names}
    failing = set(map(id, failing_findings(part.report)))
    for finding in part.report.findings:
        lines = [line for case in finding.cases if (line := known.get((case, finding.kind)))]
        tracked = [each for each in part.tracked if (each.op, each.kind) == (finding.op, finding.kind)]
        place = ", ".join(dict.fromkeys(filter(None, (part.hardware, part.worker_by_case.get(finding.cases[0])))))
        yield FindingView(next(numbers), finding, place, lines, id(finding) in failing, tracked)
