"""One case's evidence, base beside head."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from opgauge.evidence import Bin, CaseEvidence, ErrorMap, Histogram, Magnitudes
from opgauge.metrics import ERROR, TIME
from opgauge.units import counted, format_seconds, format_ulp
from opgauge_dashboards.charts.figures import (
    SIDES,
    Chart,
    log_axis,
    metric_axis,
    number,
    plottable,
    points,
    text,
)

_MEASURES = {"input": "|input|", "largest": "largest |input| of each output", "reference": "|expected output|"}
_WRONG_KIND = "NaN or infinity amiss"
_MOST_PROCESSES = 40


def accuracy_charts(evidence: CaseEvidence) -> list[Chart]:
    sides = evidence.sides.items()
    magnitudes = {name: side.magnitude for name, side in sides if side.magnitude and side.magnitude.bins}
    histograms = {name: side.histogram for name, side in sides if side.histogram and any(side.histogram.counts)}
    maps = {name: side.map for name, side in sides if side.map and side.map.shape}
    return [
        *([_against_magnitude(magnitudes)] if magnitudes else []),
        *([_histogram(histograms)] if histograms else []),
        *([_where(maps)] if maps else []),
    ]


def _centre(each: Bin) -> float:
    return math.sqrt(each.low) * math.sqrt(each.high)


def _bin_text(side: str, each: Bin) -> str:
    error = each.max is not None and f"up to {format_ulp(each.max)}"
    wrong = each.wrong_kind and f"{each.wrong_kind:,} with {_WRONG_KIND}"
    return text(f"{side}: {counted(each.outputs, 'output')} from {each.low:.4g} to {each.high:.4g}", error, wrong)


def _against_magnitude(sides: Mapping[str, Magnitudes]) -> Chart:
    every = [each for side in sides.values() for each in side.bins]
    errors = [each.max for each in every if each.max is not None]
    has_wrong = any(each.wrong_kind for each in every)
    y_axis, top = metric_axis(ERROR, errors, with_faults=has_wrong, fault_label="NaN, ∞")
    data = []
    for name, side in sides.items():
        sized, wrong = (
            [each for each in side.bins if each.max is not None],
            [each for each in side.bins if each.wrong_kind],
        )
        for label, bins, heights, symbol in (
            (name, sized, [plottable(ERROR, each.max or 0) for each in sized], SIDES[name]["symbol"]),
            (f"{name}: {_WRONG_KIND}", wrong, [top] * len(wrong), "x" if name == "head" else "square-open"),
        ):
            marker = SIDES[name] | {"symbol": symbol, "size": 7}
            hover = (_bin_text(name, each) for each in bins)
            data += [points(label, map(_centre, bins), heights, hover, marker=marker)] if bins else []
    name, last = list(sides.items())[-1]
    worst = max(last.bins, key=lambda each: (each.wrong_kind > 0, each.max or 0))
    summary = f"The {name} is worst near {_centre(worst):.4g}."
    if wrong := [each for each in last.bins if each.wrong_kind]:
        summary = f"The {name} has {_WRONG_KIND} from {wrong[0].low:.3g} to {wrong[-1].high:.3g}."
    if last.wrong_kind_elsewhere:
        summary += f" Not drawn: {counted(last.wrong_kind_elsewhere, 'wrong output')} at 0, infinity or NaN."
    x_axis = log_axis(_MEASURES[last.of], map(_centre, every), number, span=1.001)
    title = f"Error against {'output' if last.of == 'reference' else 'input'} magnitude"
    return Chart(title, summary, data, {"xaxis": x_axis, "yaxis": y_axis})


def _histogram(sides: Mapping[str, Histogram]) -> Chart:
    data, used = [], set()
    for name, side in sides.items():
        bins = [
            (place, *bin) for place, bin in enumerate(zip(pairwise([*side.edges, math.inf]), side.counts, strict=False))
        ]
        bins = [each for each in bins if each[2] > 0]
        used |= {(place, low) for place, (low, _), _ in bins}
        hover = [text(f"{name}: {counted(count, 'output')}", _errors_text(*ends)) for _, ends, count in bins]
        pattern = {"shape": "/" if name == "base" else "", "size": 5, "solidity": 0.5, "bgcolor": "--surface"}
        colour = SIDES[name]["color"]
        marker = {"color": colour, "pattern": pattern | {"fgcolor": colour}, "line": {"color": colour, "width": 1}}
        bars = {"x": [place + 0.5 for place, *_ in bins], "y": [count for *_, count in bins], "marker": marker}
        data.append({"type": "bar", "name": name, "hovertext": hover, "hoverinfo": "text", **bars})
    name, last = list(sides.items())[-1]
    places = [place for place, _ in used] or [0]
    ticks = range(min(places), min(max(places) + 2, len(last.edges)), math.ceil((max(places) - min(places) + 2) / 7))
    labels = [_power_of_two(last.edges[place]) for place in ticks]
    counts = [count for side in sides.values() for count in side.counts]
    layout = {
        "xaxis": {"title": {"text": "error (ULP)"}, "tickvals": list(ticks), "ticktext": labels, "showgrid": False},
        "yaxis": log_axis("outputs", [0.9, *counts], number, span=10),
        "bargap": 0.15,
    }
    above = sum(count for low, count in zip(last.edges, last.counts, strict=False) if low >= 4)
    summary = f"{above:,} of the {name}'s {counted(sum(last.counts), 'output')} err by 4 ULP or more."
    return Chart("Error histogram", summary, data, layout)


def _errors_text(low: float, high: float) -> str:
    return f"{low:,.10g} to {high:,.10g} ULP" if high < math.inf else f"{low:,.10g} ULP or more"


def _power_of_two(edge: float) -> str:
    return f"{edge:g}" if edge <= 1024 else f"2<sup>{math.log2(edge):.3g}</sup>"


def _spans(starts: Sequence[int], length: int) -> list[str]:
    return [str(start) if end - start == 1 else f"{start} to {end - 1}" for start, end in pairwise([*starts, length])]


def _where(sides: Mapping[str, ErrorMap]) -> Chart:
    """The sides share one scale, on which anything up to 1 ULP is blank."""
    sized = [error for side in sides.values() for row in side.errors for error in row if error is not None]
    has_wrong = any(None in row for side in sides.values() for row in side.errors)
    largest = math.log10(max([*sized, 10.0]))
    top = largest * (1.3 if has_wrong else 1)
    ticks = range(0, math.floor(largest) + 1, math.ceil(largest / 3))
    scale = {
        "cmin": 0,
        "cmax": top,
        "colorscale": [[0, "--heat-none"], [0.5, "--heat-some"], [1, "--heat-most"]],
        "colorbar": {
            "tickvals": [*ticks, *[top] * has_wrong],
            "ticktext": [*(number(10.0**power) for power in ticks), *["NaN, ∞"] * has_wrong],
            "title": {"text": "ULP"},
            "thickness": 8,
            "outlinewidth": 0,
            "xpad": 4,
        },
    }
    data: list[dict[str, Any]] = []
    layout: dict[str, Any] = {"coloraxis": scale, "showlegend": False}
    for place, (name, side) in enumerate(reversed(list(sides.items()))):
        rows, columns = _spans(side.rows, math.prod(side.shape[:-1])), _spans(side.columns, side.shape[-1])
        hover = [
            [
                f"{name}: row {row}, column {column}<br>{_WRONG_KIND if error is None else format_ulp(error)}"
                for column, error in zip(columns, errors, strict=True)
            ]
            for row, errors in zip(rows, side.errors, strict=True)
        ]
        heat = [[top if each is None else round(math.log10(max(each, 1)), 2) for each in row] for row in side.errors]
        axis, height = f"{place + 1}" if place else "", 1 / len(sides)
        cells = {"x": side.columns, "y": side.rows, "z": heat, "hovertext": hover, "hoverinfo": "text"}
        data.append({"type": "heatmap", "coloraxis": "coloraxis", "yaxis": f"y{axis}", **cells})
        layout[f"yaxis{axis}"] = {
            "title": {"text": name},
            "domain": [place * height, (place + 1) * height - 0.05],
            "autorange": "reversed",
            "showticklabels": len(side.rows) > 1,
            "showgrid": False,
            "nticks": 4,
        }
    last = list(sides.values())[-1]
    layout["xaxis"] = {"title": {"text": "index on the last axis"}, "showgrid": False, "nticks": 6}
    rows_are = ", with its other axes as rows" if len(last.shape) > 2 else ""
    summary = f"The worst error in each block of the output of shape {last.shape}{rows_are}."
    return Chart("Where the errors lie", summary, data, layout)


def timing_charts(evidence: CaseEvidence) -> list[Chart]:
    sides = {name: processes[:_MOST_PROCESSES] for name, processes in (evidence.seconds or {}).items() if processes}
    data = []
    for name, processes in sorted(sides.items()):
        shift = 0.0 if len(sides) == 1 else -0.17 if name == "base" else 0.17
        samples = [
            (round(place + shift + 0.24 * (block / len(blocks) - 0.5), 3), seconds)
            for place, blocks in enumerate(processes, 1)
            for block, seconds in enumerate(blocks)
        ]
        places, seconds = zip(*samples, strict=True)
        hover = (f"{name}: {format_seconds(each)}" for each in seconds)
        data.append(points(name, places, seconds, hover, marker=SIDES[name] | {"size": 5, "opacity": 0.75}))
    if not data:
        return []
    every = sorted(seconds for trace in data for seconds in trace["y"])
    count = max(map(len, sides.values()))
    x_axis = {"title": {"text": "pair of processes" if len(sides) == 2 else "process"}, "showgrid": False}
    layout = {"xaxis": x_axis | {"dtick": math.ceil(count / 12), "tick0": 1}, "yaxis": metric_axis(TIME, every)[0]}
    summary = "Each point is a block of calls in a fresh process."
    return [Chart("Timing samples", summary, data, layout)]
