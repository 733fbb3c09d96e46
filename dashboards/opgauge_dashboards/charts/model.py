"""A model's layers, in order of execution."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from opgauge.layer_names import layer_label, layers_in_words
from opgauge.metrics import ERROR
from opgauge.records import Latency
from opgauge.reporting.layer_times import by_pattern
from opgauge.units import counted, format_seconds
from opgauge_dashboards.case_lines import CaseLine
from opgauge_dashboards.charts.figures import SIDES, Chart, metric_axis, plottable, points, text, verdict_marker

AT_FAULT = ("regressed", "failed")
_MOST_TICKS = 8
_MOST_KINDS = 10
_CROWDED = 120


def _layer_axis(names: Sequence[str]) -> dict[str, Any]:
    """Names would not fit, so a tick marks where a numbered block begins."""
    axis = {"title": {"text": "layers, in order of execution"}, "range": [-1, len(names)], "showgrid": False}
    blocks = [place for place, name in enumerate(names) if re.fullmatch(r"\D*\.\d+", name)]
    places = blocks[:: len(blocks) // _MOST_TICKS + 1]
    labels = [text(".".join(names[place].split(".")[-2:])) for place in places]
    return axis | ({"tickvals": places, "ticktext": labels} if len(blocks) > 1 else {})


def error_by_layer(
    title: str, layers: Sequence[tuple[str, CaseLine | None]], link: Callable[[CaseLine], str | None]
) -> Chart | None:
    scored = {
        place: (name, line) for place, (name, line) in enumerate(layers) if line and line.size("head") is not None
    }
    if not scored:
        return None
    values = [value for _, line in scored.values() for value in (line.base, line.head) if value is not None]
    has_faults = any(line.base_fault or line.head_fault for _, line in scored.values())
    axis, level = metric_axis(ERROR, values, with_faults=has_faults)

    def trace(label: str, side: str, places: Sequence[int], marker: dict[str, Any]) -> dict[str, Any]:
        lines = [scored[place][1] for place in places]
        heights = [level if getattr(line, f"{side}_fault") else plottable(ERROR, getattr(line, side)) for line in lines]
        hover = [_error_text(*scored[place]) for place in places]
        return points(label, places, heights, hover, marker=marker, customdata=[link(line) for line in lines])

    faulty = [place for place, (_, line) in scored.items() if line.verdict in AT_FAULT]
    size = {"size": 5 if len(layers) > _CROWDED else 8}
    data = [
        trace("base", "base", [at for at in scored if scored[at][1].size("base") is not None], SIDES["base"] | size),
        trace("head", "head", [place for place in scored if place not in faulty], SIDES["head"] | size),
        trace("at fault", "head", faulty, verdict_marker("regressed")),
    ]
    names = layers_in_words(scored[place][0] for place in faulty)
    summary = f"The largest error of each layer's own code, for {counted(len(scored), 'layer')}. "
    summary += f"At fault: {names}." if faulty else "None is at fault."
    layout = {"xaxis": _layer_axis([name for name, _ in layers]), "yaxis": axis}
    return Chart(title, summary, [each for each in data if each["x"]], layout, height=300)


def _error_text(name: str, line: CaseLine) -> str:
    figures = (
        f"{side}: {getattr(line, f'{side}_fault') or ERROR.format(getattr(line, side))}"
        for side in SIDES
        if line.size(side) is not None
    )
    return text(layer_label(name), line.verdict, *figures)


def time_by_layer(latency: Latency) -> Chart:
    layers, grew = latency.layers, {each.name for each in latency.causes}
    total = sum(each.head_seconds for each in layers) or 1
    hover = [
        text(
            layer_label(each.name),
            f"{format_seconds(each.head_seconds)}, {each.head_seconds / total:.1%} of the time",
            latency.base and f"was {format_seconds(each.base_seconds)}",
        )
        for each in layers
    ]

    def bars(name: str, colour: str, places: Sequence[int]) -> dict[str, Any]:
        heights = [1e3 * layers[place].head_seconds for place in places]
        trace = points(name, places, heights, [hover[place] for place in places], marker={"color": colour}, width=0.8)
        return {key: value for key, value in trace.items() if key != "mode"} | {"type": "bar"}

    places = range(len(layers))
    data = [
        bars("head", "--head", [place for place in places if layers[place].name not in grew]),
        bars("grew", "--bad", [place for place in places if layers[place].name in grew]),
    ]
    if latency.base:
        marker = SIDES["base"] | {"size": 4 if len(layers) > _CROWDED else 7}
        data.append(points("base", places, [1e3 * each.base_seconds for each in layers], hover, marker=marker))
    summary = "Each layer's time in one forward pass, without the layers that it calls."
    summary += f" It grew in {layers_in_words(each.name for each in latency.causes)}." if grew else ""
    layout = {
        "xaxis": _layer_axis([each.name for each in layers]),
        "yaxis": {"title": {"text": "own time, ms"}, "rangemode": "tozero"},
        "barmode": "overlay",
    }
    return Chart("Time by layer", summary, [each for each in data if each["x"]], layout, height=300)


def time_by_kind(latency: Latency) -> Chart:
    groups = by_pattern(latency.layers)
    total = sum(each.head_seconds for each in groups) or 1
    shown = groups[:_MOST_KINDS][::-1]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [each.head_seconds / total for each in shown],
        "y": [*range(len(shown))],
        "hovertext": [text(each.name, format_seconds(each.head_seconds)) for each in shown],
        "hoverinfo": "text",
        "marker": {"color": "--head"},
    }
    labels = [text(each.name if len(each.name) < 26 else f"…{each.name[-24:]}") for each in shown]
    layout = {
        "xaxis": {"title": {"text": "share of the head's time"}, "tickformat": ".0%"},
        "yaxis": {"tickvals": bars["y"], "ticktext": labels, "showgrid": False},
        "showlegend": False,
    }
    summary = f"The same layer of all blocks together. {groups[0].name} takes {groups[0].head_seconds / total:.0%}."
    return Chart("Share of the time", summary, [bars], layout, height=300)
