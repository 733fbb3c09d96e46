"""What all charts share. A colour is the name of a CSS variable, which the script reads for the theme in use."""

import html
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from opgauge.metrics import MetricDefinition
from opgauge_dashboards import wording

Trace = dict[str, Any]

_FLOORS = {"ULP": 0.1, "B": 1.0}  # by unit, where a logarithmic axis puts zero
SIDES = {
    "base": {"color": "--base", "symbol": "circle-open"},
    "head": {"color": "--head", "symbol": "diamond"},
}
_MOST_TICKS = 6


@dataclass(frozen=True)
class Chart:
    title: str
    summary: str  # what it shows, in words: the caption, and all that a screen reader gets
    data: list[Trace]
    layout: dict[str, Any] = field(default_factory=dict)
    height: int = 270

    @property
    def figure(self) -> dict[str, Any]:
        return {"data": self.data, "layout": self.layout}


def text(*lines: object) -> str:
    """Plotly reads tags in a label, links among them."""
    return "<br>".join(html.escape(_clipped(str(line)), quote=False) for line in lines if line)


def _clipped(line: str) -> str:
    return line if len(line) <= 80 else f"{line[:79]}…"


def points(name: str, x: Iterable[Any], y: Iterable[Any], hover: Iterable[str], **more: Any) -> Trace:
    """A `customdata` of addresses makes the points links."""
    trace = {"type": "scatter", "mode": "markers", "name": text(name), "hoverinfo": "text", "cliponaxis": False}
    return trace | {"x": list(x), "y": list(y), "hovertext": list(hover)} | more


def rule(axis: str, at: float, **line: Any) -> dict[str, Any]:
    """A line across the whole plot."""
    other = "y" if axis == "x" else "x"
    ends = {f"{axis}0": at, f"{axis}1": at, f"{other}0": 0, f"{other}1": 1, f"{other}ref": "paper"}
    return {"type": "line", "layer": "between", "line": {"color": "--muted", "width": 1} | line, **ends}


def log_axis(title: str, values: Iterable[float], label: Callable[[float], str], *, span: float) -> dict[str, Any]:
    """It covers at least the factor `span`, so that noise looks as small as it is."""
    logarithms = [min(max(math.log10(value), -300), 300) for value in values if value > 0] or [0.0]
    low, high = min(logarithms), max(logarithms)
    margin = max((math.log10(span) - (high - low)) / 2, (high - low) * 0.08)
    low, high = max(low - margin, -305), min(high + margin, 305)
    ticks = _ticks(low, high)
    labels = list(map(label, ticks))
    return {"type": "log", "title": {"text": title}, "range": [low, high], "tickvals": ticks, "ticktext": labels}


def _ticks(low: float, high: float) -> list[float]:
    """Round values between two powers of ten."""
    if high - low < 0.95:
        width = 10**high - 10**low
        unit = 10.0 ** math.floor(math.log10(width / _MOST_TICKS))
        step = next(unit * each for each in (1, 2, 5, 10, 20) if width / (unit * each) <= _MOST_TICKS - 1)
        return [step * count for count in range(math.ceil(10**low / step), math.floor(10**high / step) + 1)]
    stride = math.ceil((high - low) / _MOST_TICKS)
    factors = (1, 2, 5) if high - low < 1.8 else (1, 3) if high - low < 2.8 else (1,)
    powers = (power for power in range(math.floor(low), math.ceil(high) + 1) if power % stride == 0)
    return [each * 10.0**power for power in powers for each in factors if low <= math.log10(each) + power <= high]


def number(value: float) -> str:
    if 1e-3 <= value < 1e5:
        return f"{value:,.5g}"
    digits, _, power = f"{value:.4e}".partition("e")
    factor = digits.rstrip("0").rstrip(".")
    return f"{'' if factor == '1' else f'{factor}×'}10<sup>{int(power)}</sup>"


def plottable(metric: MetricDefinition, value: float) -> float:
    return max(value, _FLOORS.get(metric.unit, value))


def metric_axis(
    metric: MetricDefinition, values: Iterable[float], *, with_faults: bool = False, fault_label: str = "fault"
) -> tuple[dict[str, Any], float]:
    """And the height for faults that have no size, such as a NaN, which lies beyond the worst value."""
    sized = [plottable(metric, value) for value in values] or [1.0]
    if metric.unit == "dB":  # a logarithm already, and lower is worse
        level = min(sized) - 10
        return {"title": {"text": metric.axis}, "range": [level + (-1 if with_faults else 7), max(sized) + 3]}, level
    label, span = (number, 10) if metric.unit == "ULP" else (metric.format, 1.5)
    highest = max(*sized, 1.0 if metric.unit == "ULP" else 1e-12)
    level = min(highest * max(4.0, (highest / (min(sized) or highest)) ** 0.25), 1e300)
    axis = log_axis(metric.axis, [*sized, level] if with_faults else sized, label, span=span)
    if with_faults:
        ticks = [at for at in axis["tickvals"] if at <= highest * 1.5]
        axis |= {"tickvals": [*ticks, level], "ticktext": [*map(label, ticks), fault_label]}
    return axis, level


def ratio_axis(title: str, ratios: Iterable[float], *, span: float) -> dict[str, Any]:
    return log_axis(title, [1.0, *ratios], lambda ratio: f"{number(ratio)}×", span=span)


def verdict_marker(verdict: str) -> dict[str, Any]:
    """Each tone has a shape too."""
    tone = wording.tone(verdict)
    symbol = {"bad": "x", "good": "triangle-up", "doubt": "diamond-open"}.get(tone, "circle")
    return {
        "color": "--muted" if tone == "plain" else f"--{tone}",
        "symbol": symbol,
        "size": 7 if tone == "plain" else 10,
    }
