"""The tables of a report, as a page shows them."""

from collections.abc import Sequence
from typing import NamedTuple

from opgauge.records import CaseResult, Report
from opgauge.reporting.table import tables_of
from opgauge.reporting.table_cells import LEGEND, WordedTable, worded_tables
from opgauge_dashboards.charts.figures import Chart
from opgauge_dashboards.charts.table import Link, table_charts

_MOST_ROWS = 300
_TABLES_CHARTED = 4


class TableView(NamedTuple):
    tables: list[tuple[WordedTable, list[Chart]]]
    footer: str
    link: Link
    slower: int  # rows
    faster: int

    @classmethod
    def of(cls, report: Report, cases: Sequence[CaseResult], link: Link) -> "TableView":
        tables = tables_of(report, cases)
        shown, left_out = worded_tables(tables, _MOST_ROWS)
        charts = [table_charts(each.table, link) if at < _TABLES_CHARTED else [] for at, each in enumerate(shown)]
        footer = " ".join(filter(None, [LEGEND * any(each.has_speedups for each in shown), left_out]))
        verdicts = [row.latency.verdict for table in tables for row in table.rows if row.latency]
        return cls([*zip(shown, charts, strict=True)], footer, link, verdicts.count("slower"), verdicts.count("faster"))

    @property
    def has_charts(self) -> bool:
        return any(charts for _, charts in self.tables)
