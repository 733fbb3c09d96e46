"""All that is shown of one case in one run."""

from dataclasses import dataclass

from opgauge.evidence import CaseEvidence
from opgauge.records import CaseResult, Check
from opgauge_dashboards.case_lines import CaseLine, lines_of
from opgauge_dashboards.charts.case import accuracy_charts, timing_charts
from opgauge_dashboards.charts.figures import Chart


@dataclass(frozen=True)
class CaseView:
    result: CaseResult
    evidence: CaseEvidence
    reproducer: str | None = None

    @property
    def lines(self) -> dict[Check, CaseLine]:
        return {line.check: line for line in lines_of(self.result)}

    def charts(self, check: Check) -> list[Chart]:
        return accuracy_charts(self.evidence) if check == "accuracy" else timing_charts(self.evidence)
