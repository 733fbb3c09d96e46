"""Error or time over commits, with a line for each kind of hardware."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from opgauge.api.findings import Finding, Point, Series
from opgauge.units import counted, format_seconds, format_ulp
from opgauge_dashboards import addresses
from opgauge_dashboards.charts.figures import LEAST_ULP, Chart, Trace, points, rule, text, time_axis, ulp_axis
from opgauge_dashboards.wording import short, times

Measure = Literal["max_error", "seconds"]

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
    title: str, series: Sequence[Series], measure: Measure, findings: Sequence[Finding], *, op: str
) -> Chart | None:
    order = commits_in_order(series)
    place = {point.commit: index for index, point in enumerate(order)}
    names = hardware_names(series)
    lines = [_line(each, measure, place, names[each.fingerprint], number, op) for number, each in enumerate(series)]
    data = [trace for traces in lines for trace in traces if trace["x"]]
    if not data:
        return None
    events = _events(series, measure, findings)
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
    values = [value for trace in data for value in trace["y"]]
    layout = {
        "xaxis": x_axis | {"showgrid": False, "range": [-margin, len(order) - 1 + margin], "title": {"text": "commit"}},
        "yaxis": time_axis(values) if measure == "seconds" else ulp_axis(values),
        "shapes": shapes,
        "annotations": annotations,
        "legend": {"y": 1.09},
    }
    marked = "".join(f" {notes[0][3].rstrip('.')}." for _, notes in drawn[-3:])
    return Chart(title, f"Over {counted(len(order), 'commit')}; a point leads to its run.{marked}", data, layout)


def _line(series: Series, measure: Measure, place: dict[str, int], name: str, number: int, op: str) -> list[Trace]:
    def value(point: Point) -> float:
        return (point.seconds or 0) if measure == "seconds" else max(point.max_error or 0, LEAST_ULP)

    def hover(point: Point) -> str:
        figure = format_seconds(point.seconds or 0) if measure == "seconds" else format_ulp(point.max_error or 0)
        return text(f"{short(point.commit)} {point.subject}", f"{figure} on {name}", f"run {point.run}")

    def trace(label: str, members: Sequence[Point], **style: Any) -> Trace:
        links = [addresses.run(point.run, op=op) for point in members]
        places = (place[point.commit] for point in members)
        return points(label, places, map(value, members), map(hover, members), customdata=links, **style)

    measured = sorted(
        (point for point in series.points if getattr(point, measure) is not None), key=lambda point: place[point.commit]
    )
    failing = [point for point in measured if measure == "max_error" and point.within_tolerance is False]
    colour = f"--series-{number % _COLOURS}"
    size = 7 if len(place) < 60 else 4
    marker = {"color": colour, "symbol": _SYMBOLS[number % len(_SYMBOLS)], "size": size}
    line = {"color": colour, "dash": _DASHES[number % len(_DASHES)], "width": 1.5}
    cross = {"color": "--bad", "symbol": "x", "size": size + 3}
    return [
        trace(name, measured, mode="lines+markers", marker=marker, line=line),
        trace("out of tolerance", failing, marker=cross, legendgroup="failing", showlegend=number == 0),
    ]


def _events(
    series: Sequence[Series], measure: Measure, findings: Sequence[Finding]
) -> dict[str, list[tuple[str, str, str, str]]]:
    """By commit: a colour, a dash, a short label and a sentence. Findings come first."""
    events = defaultdict(list)
    for finding in findings:
        if (finding.kind == "latency") == (measure == "seconds"):
            commit = finding.culprit or finding.bad
            events[commit].append(
                ("--bad", "solid", f"✕ finding {finding.id}", f"Finding {finding.id} came with {short(commit)}")
            )
            if fix := finding.fixed_by:
                events[fix].append(("--good", "solid", "✓ fixed", f"Finding {finding.id} was fixed by {short(fix)}"))
    for each in series:
        for shift in each.change_points if measure == "seconds" else ():
            levels = f"{format_seconds(shift.before)} → {format_seconds(shift.after)}"
            note = f"Change point at {short(shift.commit)}: {levels}{f' on {each.hardware}' if len(series) > 1 else ''}"
            events[shift.commit].append(("--doubt", "dash", f"◆ {times(shift.ratio)}", note))
        for mark in each.marks:
            events[mark.commit].append(("--muted", "dot", f"○ {mark.kind}", f"At {short(mark.commit)}: {mark.text}"))
    return events
