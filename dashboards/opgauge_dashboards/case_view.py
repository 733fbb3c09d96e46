"""All that is shown of one case in one run."""

from dataclasses import dataclass

from opgauge.evidence import CaseEvidence
from opgauge.records import CaseResult, Check
from opgauge_dashboards.charts.case import accuracy_charts, timing_charts
from opgauge_dashboards.charts.figures import Chart
from opgauge_dashboards.entries import Entry, entries_of


@dataclass(frozen=True)
class CaseView:
    result: CaseResult
    evidence: CaseEvidence
    reproducer: str | None = None

    @property
    def entries(self) -> dict[Check, Entry]:
        return {entry.check: entry for entry in entries_of(self.result)}

    def charts(self, check: Check) -> list[Chart]:
        return accuracy_charts(self.evidence) if check == "accuracy" else timing_charts(self.evidence)
