"""One metric over commits, with a line for each kind of hardware."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opgauge.api.findings import CaseHistory, ChangePoint, Point
from opgauge.metrics import TIME, MetricDefinition
from opgauge.units import counted, format_interval
from opgauge_dashboards import addresses
from opgauge_dashboards.charts.figures import Chart, Trace, metric_axis, plottable, points, rule, text
from opgauge_dashboards.wording import short, times
from opgauge_service.store.views.findings import ListedFinding
from opgauge_service.store.views.history import in_order

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "star", "hexagon")
_DASHES = ("solid", "dash", "dot", "dashdot")
_COLOURS = 4
_MOST_TICKS = 5
_MOST_LABELS = 6


class _Event(NamedTuple):
    first: int  # the places on the axis between which it lies; one and the same where its commit is drawn
    last: int
    colour: str
    dash: str
    label: str
    sentence: str


def commits_in_order(series: Sequence[CaseHistory]) -> list[Point]:
    """A point for each commit that any of them has, oldest first."""
    return in_order({point.commit: point for each in series for point in each.points}.values())


def history_chart(
    title: str, series: Sequence[CaseHistory], metric: MetricDefinition, findings: Sequence[ListedFinding]
) -> Chart | None:
    order = commits_in_order(series)
    place = {point.commit: index for index, point in enumerate(order)}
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
        for trace in _traces(each, metric, place, number, fault_level)
        if trace["x"]
    ]
    by_place = defaultdict(list)
    for event in (*_findings(order, metric, findings), *_other_events(series, metric, place)):
        by_place[event.first, event.last].append(event)
    drawn = [by_place[each] for each in sorted(by_place)]
    shapes = [_shape(events[0]) for events in drawn]
    annotations = [_annotation(events, crowded=len(drawn) > _MOST_LABELS) for events in drawn]
    ticks = range(len(order) - 1, -1, -math.ceil(len(order) / _MOST_TICKS))
    labels = [f" {text(order[index].commit[:7])} " for index in ticks]  # they tilt before they touch, as on a phone
    x_axis = {"tickvals": list(ticks), "ticktext": labels, "autotickangles": [0, -35]}
    margin = max(0.5, len(order) / 30)
    layout = {
        "xaxis": x_axis | {"showgrid": False, "range": [-margin, len(order) - 1 + margin], "title": {"text": "commit"}},
        "yaxis": y_axis,
        "shapes": shapes,
        "annotations": annotations,
        "legend": {"y": 1.09},
    }
    marked = "".join(f" {events[0].sentence.rstrip('.')}." for events in drawn[-3:])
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
    series: CaseHistory, metric: MetricDefinition, place: dict[str, int], number: int, fault_level: float
) -> list[Trace]:
    def size(point: Point) -> float:
        return plottable(metric, getattr(point, metric.key))

    def height(point: Point) -> float:
        return fault_level if shows_fault(point, metric) else size(point)

    def trace(label: str, members: Sequence[Point], y: Callable[[Point], float] = height, **style: Any) -> Trace:
        links = [addresses.run(point.run, op=point.op) for point in members]
        figures = (figure_text(point, metric) if y is height else metric.format(y(point)) for point in members)
        hover = (
            text(
                f"{short(point.commit)} {point.subject}",
                figure,
                f"on {point.worker or series.hardware}, in run {point.run}",
            )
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
        trace(series.hardware, shown, mode="lines+markers", marker=marker, line=line, **bars),
        trace("out of tolerance", failing, marker=cross, legendgroup="failing", showlegend=number == 0),
        trace("fault", faulty, marker=cross | {"symbol": "square-x-open"}, legendgroup="fault", showlegend=number == 0),
        trace("the other cases", others, size, marker=marker | {"symbol": "circle-open"}, showlegend=number == 0),
    ]


def _shape(event: _Event) -> dict[str, Any]:
    if event.first == event.last:
        return rule("x", event.last, color=event.colour, dash=event.dash, width=1.5)
    band = {"type": "rect", "x1": event.last, "fillcolor": event.colour, "opacity": 0.12, "layer": "below"}
    return rule("x", event.first, width=0) | band


def _annotation(events: Sequence[_Event], *, crowded: bool) -> dict[str, Any]:
    label = "  ".join(list({event.label[0]: event.label for event in events}.values())[:2])  # one for each sign
    return {
        "x": (events[0].first + events[0].last) / 2,
        "yref": "paper",
        "y": 1,
        "yanchor": "bottom",
        "showarrow": False,
        "font": {"color": events[0].colour, "size": 11},
        "text": text(label[0] if crowded else label),
        "name": label[0],
        "hovertext": text(*dict.fromkeys(event.sentence for event in events)),
    }


def _findings(order: Sequence[Point], metric: MetricDefinition, findings: Sequence[ListedFinding]) -> Iterator[_Event]:
    """A line stands only at a commit that is known to have done it. Anything less is a band."""
    place = {point.commit: index for index, point in enumerate(order)}
    for finding in (each for each in findings if each.kind == metric.check and each.standing != "ruled_out"):
        name, (good, bad) = f"Finding {finding.id}", finding.positions
        before = [index for index, point in enumerate(order) if 0 < (point.position or 0) <= (good or 0)]
        after = [index for index, point in enumerate(order) if 0 < (bad or 0) <= (point.position or 0)]
        where = f"with {short(finding.culprit)}" if finding.culprit else _between(finding.good, finding.bad)
        label, sentence = f"{'✕' if finding.culprit else '?'} finding {finding.id}", f"{name} came {where}"
        if finding.culprit and finding.bad in place:
            yield _Event(place[finding.bad], place[finding.bad], "--bad", "solid", label, sentence)
        elif after and (first := max(before, default=0)) < after[0]:
            yield _Event(first, after[0], "--bad", "solid", label, sentence)
        if (fix := finding.fixed_by or "") in place:
            where = _between(finding.fixed_after, fix) if finding.fixed_after else f"by {short(fix)}"
            first = place.get(finding.fixed_after or fix, max(place[fix] - 1, 0))
            yield _Event(first, place[fix], "--good", "solid", "✓ fixed", f"{name} was fixed {where}")


def _other_events(series: Sequence[CaseHistory], metric: MetricDefinition, place: dict[str, int]) -> Iterator[_Event]:
    for each in series:
        for shift in each.change_points if metric is TIME else ():
            levels = f"{metric.format(shift.before)} → {metric.format(shift.after)}"
            note = f"Change point {shift_place(shift)}: {levels}{f' on {each.hardware}' if len(series) > 1 else ''}"
            ends = place[shift.since or shift.commit], place[shift.commit]
            yield _Event(*ends, "--doubt", "dash", f"◆ {times(shift.ratio)}", note)
        for mark in each.marks:
            at = place[mark.commit]
            yield _Event(at, at, "--muted", "dot", f"○ {mark.kind}", f"At {short(mark.commit)}: {mark.text}")
        for point in (point for point in each.points if point.tags):
            at, tags = place[point.commit], ", ".join(point.tags)
            yield _Event(at, at, "--muted", "dot", f"▸ {point.tags[0][:20]}", f"{short(point.commit)} is {tags}")


def shift_place(shift: ChangePoint) -> str:
    return _between(shift.since, shift.commit) if shift.since else f"at {short(shift.commit)}"


def _between(after: str, last: str) -> str:
    return f"after {short(after)} and no later than {short(last)}"
