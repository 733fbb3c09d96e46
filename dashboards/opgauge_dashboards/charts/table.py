"""A kernel's time against one of its axes, with a line for each side and rival."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from opgauge.reporting.table import KernelTable, TableRow
from opgauge.units import format_seconds
from opgauge_dashboards.charts.figures import SIDES, Chart, Trace, log_axis, number, points, text

_MOST_CHARTS = 4
_MOST_TICKS = 7
_ELEMENTS = "elements of the first input"
_SYMBOLS = ("square", "triangle-up", "cross", "star", "triangle-down", "x", "hexagon", "pentagon", "bowtie")

Link = Callable[[str], str | None]  # from a case's id


def table_charts(table: KernelTable, link: Link) -> list[Chart]:
    """Along the axis with the most lengths. Rows that differ in anything else get a chart of their own."""
    rows = [row for row in table.rows if row.after and not row.searched]
    lengths: dict[str, set[int]] = defaultdict(set)
    for name, length in (pair for row in rows for pair in row.sizes.items()):
        lengths[name].add(length)
    axis = max((name for name in lengths if len(lengths[name]) > 1), key=lambda name: len(lengths[name]), default=None)
    groups: dict[str, dict[int, TableRow]] = defaultdict(dict)
    for row in rows:
        if length := row.sizes.get(axis, 0) if axis else _elements(row):
            others = [f"{name}={each}" for name, each in row.sizes.items() if axis and name != axis]
            parts = [row.call.dtype, *others, *row.variant(by_name=bool(axis)), *["backward"] * row.call.backward]
            groups[", ".join(filter(None, [table.op, *parts]))].setdefault(length, row)
    drawn = [(title, own) for title, own in groups.items() if len(own) > 1]
    rest = f" {_MOST_CHARTS} of the kernel's {len(drawn)} charts are drawn." * (len(drawn) > _MOST_CHARTS)
    return [_chart(table, *each, axis or _ELEMENTS, link, rest) for each in drawn[:_MOST_CHARTS]]


def _elements(row: TableRow) -> int:
    first = row.call.shapes.partition(",")[0].split("x")
    return math.prod(map(int, first)) if all(each.isdecimal() and len(each) < 20 for each in first) else 0


def _chart(table: KernelTable, title: str, rows: Mapping[int, TableRow], axis: str, link: Link, rest: str) -> Chart:
    data = []
    for name, style, seconds in _lines(table):
        if own := {length: each for length in sorted(rows) if (each := seconds(rows[length]))}:
            hover = (text(f"{name}: {format_seconds(each)}", f"{axis}: {length:,}") for length, each in own.items())
            links = [link(rows[length].case) for length in own]
            data.append(points(name, own, own.values(), hover, mode="lines+markers", customdata=links, **style))
    x_axis = log_axis(text(axis), rows, number, span=1.5)
    ticks = sorted(rows)[:: math.ceil(len(rows) / _MOST_TICKS)]
    layout = {
        "xaxis": x_axis | {"tickvals": ticks, "ticktext": [f"{each:,}" for each in ticks]},
        "yaxis": log_axis("time of one call", (y for each in data for y in each["y"]), format_seconds, span=2),
    }
    return Chart(title, f"Time against {axis}. Lower is faster.{rest}", data, layout, 280)


def _lines(table: KernelTable) -> Iterator[tuple[str, Trace, Callable[[TableRow], float | None]]]:
    def style(marker: Mapping[str, str], dash: str = "solid") -> Trace:
        return {"marker": {**marker, "size": 7}, "line": {"color": marker["color"], "width": 1.5, "dash": dash}}

    def of_rival(name: str) -> Callable[[TableRow], float | None]:
        return lambda row: row.rivals[name].seconds if name in row.rivals and not row.rivals[name].wrong else None

    yield "before", style(SIDES["base"]), lambda row: row.before
    yield "after" if table.compared else table.op, style(SIDES["head"]), lambda row: None if row.wrong else row.after
    plain = style({"color": "--muted", "symbol": _SYMBOLS[0]}, "dot")
    yield (
        "baseline",
        plain,
        lambda row: row.after * row.over_baseline.ratio if row.after and row.over_baseline else None,
    )
    for place, name in enumerate(table.rivals):
        marker = {"color": f"--series-{1 + place % 3}", "symbol": _SYMBOLS[1 + place % 8]}
        yield name, style(marker, "dash"), of_rival(name)
