"""All that is shown of one case in one run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opgauge.evidence import CaseEvidence
from opgauge.records import CaseResult, Check
from opgauge.verdicts.findings import accuracy_counts, latency_counts
from opgauge_dashboards.case_lines import CaseLine, lines_of
from opgauge_dashboards.charts.case import accuracy_charts, timing_charts
from opgauge_dashboards.charts.figures import Chart
from opgauge_dashboards.flame_graph import FlameGraph, flame_graphs, speedscope_address


@dataclass(frozen=True)
class CaseView:
    result: CaseResult
    evidence: CaseEvidence
    reproducer: str | None = None
    command: str | None = None  # that measures it again

    @property
    def lines(self) -> dict[Check, CaseLine]:
        return {line.check: line for line in lines_of(self.result)}

    def charts(self, check: Check) -> list[Chart]:
        return accuracy_charts(self.evidence) if check == "accuracy" else timing_charts(self.evidence)

    @property
    def reproduced(self) -> Check:
        """A case that is both wrong and slow gets the script that shows it wrong."""
        return "latency" if latency_counts(self.result) and not accuracy_counts(self.result) else "accuracy"

    @property
    def flame_graphs(self) -> list[FlameGraph]:
        return list(flame_graphs(self.evidence.profiles or ()))

    def profile_address(self, side: Literal["base", "head"]) -> str:
        return speedscope_address(self.result.id, self.evidence.profiles or (), side)


def showable(cases: Sequence[str], check: Check) -> list[str]:
    """Those of a finding's cases whose evidence would explain it. A timed case has samples, but none of its errors."""
    return [case for case in cases if check == "latency" or "timed" not in case.split("/")]
