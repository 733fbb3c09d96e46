"""What a model's page shows, whether it is served or part of a report's file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opgauge.layer_names import LayerCase, is_of_a_model
from opgauge.records import CaseResult, Cause, Latency
from opgauge_dashboards.case_lines import CaseLine, lines_of
from opgauge_dashboards.charts.figures import Chart
from opgauge_dashboards.charts.model import AT_FAULT, error_by_layer, time_by_kind, time_by_layer


class LayerRow(NamedTuple):
    name: str
    forward: CaseLine | None
    gradient: CaseLine | None
    time: Cause | None
    share: float | None
    grew: bool

    @property
    def faults(self) -> list[CaseLine]:
        return [line for line in (self.forward, self.gradient) if line and line.verdict in AT_FAULT]


@dataclass(frozen=True)
class ModelView:
    """One model in one dtype."""

    name: str
    dtype: str
    results: Sequence[CaseResult]  # in the report's order, which is that of execution
    link: Callable[[CaseLine], str | None]
    hardware: str = ""

    @cached_property
    def latency(self) -> Latency | None:
        return next((each.latency for each in self.results if each.latency and each.latency.layers), None)

    @cached_property
    def rows(self) -> list[LayerRow]:
        lines = {
            (case.layer, case.gradient): line
            for result in self.results
            if (case := LayerCase.of(result.id))
            for line in lines_of(result, self.hardware)
        }
        times = {each.name: each for each in self.latency.layers} if self.latency else {}
        grew = {each.name for each in self.latency.causes} if self.latency else set()
        total = sum(each.head_seconds for each in times.values()) or 1
        return [
            LayerRow(
                name,
                lines.get((name, False)),
                lines.get((name, True)),
                times.get(name),
                times[name].head_seconds / total if name in times else None,
                name in grew,
            )
            for name in dict.fromkeys([*(layer for layer, _ in lines), *times])
        ]

    @cached_property
    def marked(self) -> list[LayerRow]:
        return [row for row in self.rows if row.faults or row.grew]

    @cached_property
    def charts(self) -> list[Chart]:
        passes = {
            "Error by layer": [(row.name, row.forward) for row in self.rows],
            "Error of the gradients by layer": [(row.name, row.gradient) for row in self.rows],
        }
        charts = [error_by_layer(title, lines, self.link) for title, lines in passes.items()]
        if self.latency:
            charts += [time_by_layer(self.latency), time_by_kind(self.latency)]
        return [chart for chart in charts if chart]


def model_views(
    results: Sequence[CaseResult], link: Callable[[CaseLine], str | None], hardware: str = ""
) -> Iterator[ModelView]:
    for name, dtype in dict.fromkeys((each.op, each.dtype) for each in results if is_of_a_model(each.id)):
        own = [each for each in results if (each.op, each.dtype) == (name, dtype)]
        yield ModelView(name, dtype, own, link, hardware)
