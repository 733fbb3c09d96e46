"""One metric over commits, with a line for each kind of hardware."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from opgauge.api.findings import Finding, Point, Series
from opgauge.metrics import TIME, MetricDefinition
from opgauge.units import counted, format_interval
from opgauge_dashboards import addresses
from opgauge_dashboards.charts.figures import Chart, Trace, metric_axis, plottable, points, rule, text
from opgauge_dashboards.wording import short, times

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "star", "hexagon")
_DASHES = ("solid", "dash", "dot", "dashdot")
_COLOURS = 4
_MOST_TICKS = 5
_MOST_LABELS = 6


def commits_in_order(series: Sequence[Series]) -> list[Point]:
    """A point for each commit that any of them has, oldest first."""
    commits = {point.commit: point for each in series for point in each.points}.values()
    if all(point.position for point in commits):
        return sorted(commits, key=lambda point: point.position or 0)
    return sorted(commits, key=lambda point: (point.committed_at, point.position or 0))


def hardware_names(series: Sequence[Series]) -> dict[str, str]:
    """By fingerprint, which is added only where two kinds share a name."""
    names = {each.fingerprint: each.hardware for each in series}
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} {key[:8]}" for key, name in names.items()}


def history_chart(
    title: str, series: Sequence[Series], metric: MetricDefinition, findings: Sequence[Finding], *, op: str
) -> Chart | None:
    order = commits_in_order(series)
    place = {point.commit: index for index, point in enumerate(order)}
    names = hardware_names(series)
    every = [point for each in series for point in each.points]
    values = [plottable(metric, value) for point in every for value in _extent(point, metric)]
    # A kernel that crashes has no time either, but only a chart of errors is drawn for its faults alone.
    has_faults = any(shows_fault(point, metric) for point in every)
    if not (values or (has_faults and metric.check == "accuracy")):
        return None
    y_axis, fault_level = metric_axis(metric, values, with_faults=has_faults)
    data = [
        trace
        for number, each in enumerate(series)
        for trace in _traces(each, metric, place, names[each.fingerprint], number, op, fault_level)
        if trace["x"]
    ]
    events = _events(series, metric, findings)
    drawn = sorted((place[commit], notes) for commit, notes in events.items() if commit in place)
    shapes, annotations = [], []
    for at, notes in drawn:
        colour, dash = notes[0][:2]
        label = "  ".join(list({note[2][0]: note[2] for note in notes}.values())[:2])  # one for each sign
        shapes.append(rule("x", at, color=colour, dash=dash, width=1.5))
        annotations.append(
            {
                "x": at,
                "yref": "paper",
                "y": 1,
                "yanchor": "bottom",
                "showarrow": False,
                "font": {"color": colour, "size": 11},
            }
            | {
                "text": label if len(drawn) <= _MOST_LABELS else label[0],
                "hovertext": text(*dict.fromkeys(note[3] for note in notes)),
            }
        )
    ticks = range(len(order) - 1, -1, -math.ceil(len(order) / _MOST_TICKS))
    x_axis = {"tickvals": list(ticks), "ticktext": [text(order[index].commit[:7]) for index in ticks], "tickangle": 0}
    margin = max(0.5, len(order) / 30)
    layout = {
        "xaxis": x_axis | {"showgrid": False, "range": [-margin, len(order) - 1 + margin], "title": {"text": "commit"}},
        "yaxis": y_axis,
        "shapes": shapes,
        "annotations": annotations,
        "legend": {"y": 1.09},
    }
    marked = "".join(f" {notes[0][3].rstrip('.')}." for _, notes in drawn[-3:])
    return Chart(title, f"Over {counted(len(order), 'commit')}; a point leads to its run.{marked}", data, layout)


def shows_fault(point: Point, metric: MetricDefinition) -> bool:
    return bool(point.fault) and (metric.check == "accuracy" or getattr(point, metric.key) is None)


def figure_text(point: Point, metric: MetricDefinition) -> str:
    """Empty where the point has nothing to show."""
    if shows_fault(point, metric):
        return point.fault or ""
    value, interval = getattr(point, metric.key), point.intervals.get(metric.key)
    return "" if value is None else metric.format(value) + (f" ({format_interval(*interval)})" if interval else "")


def _extent(point: Point, metric: MetricDefinition) -> list[float]:
    value = getattr(point, metric.key)
    return [] if value is None else [value, *point.intervals.get(metric.key, ())]


def _traces(
    series: Series, metric: MetricDefinition, place: dict[str, int], name: str, number: int, op: str, fault_level: float
) -> list[Trace]:
    def size(point: Point) -> float:
        return plottable(metric, getattr(point, metric.key))

    def height(point: Point) -> float:
        return fault_level if shows_fault(point, metric) else size(point)

    def trace(label: str, members: Sequence[Point], y: Callable[[Point], float] = height, **style: Any) -> Trace:
        links = [addresses.run(point.run, op=op) for point in members]
        figures = (figure_text(point, metric) if y is height else metric.format(y(point)) for point in members)
        hover = (
            text(f"{short(point.commit)} {point.subject}", figure, f"on {name}, in run {point.run}")
            for point, figure in zip(members, figures, strict=True)
        )
        return points(
            label, (place[point.commit] for point in members), map(y, members), hover, customdata=links, **style
        )

    shown = sorted(
        (point for point in series.points if figure_text(point, metric)), key=lambda point: place[point.commit]
    )
    faulty = [point for point in shown if shows_fault(point, metric)]
    judged = shown if metric.check == "accuracy" else []
    failing = [point for point in judged if point.within_tolerance is False and not point.fault]
    colour = f"--series-{number % _COLOURS}"
    marker = {"color": colour, "symbol": _SYMBOLS[number % len(_SYMBOLS)], "size": 7 if len(place) < 60 else 4}
    line = {"color": colour, "dash": _DASHES[number % len(_DASHES)], "width": 1.5}
    cross = {"color": "--bad", "symbol": "x", "size": 10 if len(place) < 60 else 7}
    bars: dict[str, Any] = {}
    if any(metric.key in point.intervals for point in shown):
        ends = [(height(point), *point.intervals.get(metric.key, (height(point),) * 2)) for point in shown]
        spans = {"array": [high - at for at, _, high in ends], "arrayminus": [at - low for at, low, _ in ends]}
        bars = {"error_y": spans | {"color": colour, "thickness": 1.5, "width": 0}}
    others = [point for point in faulty if getattr(point, metric.key) is not None]
    return [
        trace(name, shown, mode="lines+markers", marker=marker, line=line, **bars),
        trace("out of tolerance", failing, marker=cross, legendgroup="failing", showlegend=number == 0),
        trace("fault", faulty, marker=cross | {"symbol": "square-x-open"}, legendgroup="fault", showlegend=number == 0),
        trace("the other cases", others, size, marker=marker | {"symbol": "circle-open"}, showlegend=number == 0),
    ]


def _events(
    series: Sequence[Series], metric: MetricDefinition, findings: Sequence[Finding]
) -> dict[str, list[tuple[str, str, str, str]]]:
    """By commit: a colour, a dash, a short label and a sentence. Findings come first."""
    events = defaultdict(list)
    for finding in findings:
        if finding.kind == metric.check:
            commit = finding.culprit or finding.bad
            events[commit].append(
                ("--bad", "solid", f"✕ finding {finding.id}", f"Finding {finding.id} came with {short(commit)}")
            )
            if fix := finding.fixed_by:
                events[fix].append(("--good", "solid", "✓ fixed", f"Finding {finding.id} was fixed by {short(fix)}"))
    for each in series:
        for shift in each.change_points if metric is TIME else ():
            levels = f"{metric.format(shift.before)} → {metric.format(shift.after)}"
            note = f"Change point at {short(shift.commit)}: {levels}{f' on {each.hardware}' if len(series) > 1 else ''}"
            events[shift.commit].append(("--doubt", "dash", f"◆ {times(shift.ratio)}", note))
        for mark in each.marks:
            events[mark.commit].append(("--muted", "dot", f"○ {mark.kind}", f"At {short(mark.commit)}: {mark.text}"))
    return events
