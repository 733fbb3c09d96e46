"""The table of metrics. Findings, history, charts and comments read it, and name no metric themselves."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from opgauge.records import CaseResult, Check, Score
from opgauge.units import format_decibels, format_quantity, format_ratio, format_seconds, format_ulp

Change = Literal["worse", "better", "same"]
_CHANGES: dict[str, Change] = {
    **dict.fromkeys(("regressed", "failed", "slower"), "worse"),
    **dict.fromkeys(("improved", "faster"), "better"),
}
SIZED_FAULTS = ("tolerance",)


class Figures(NamedTuple):
    """One metric of one case. A fault that has no size, such as a NaN or a crash, is infinite."""

    base: float | None
    head: float | None
    change: Change  # as it was judged
    # How large the change is, at least and at most, in terms that hold from one run to the next.
    size: tuple[float, float]
    ratio: float | None = None  # head over base, where they were measured in pairs
    interval: tuple[float, float] | None = None  # of the head's value


@dataclass(frozen=True)
class MetricDefinition:
    key: str  # its field in a point of a history
    name: str
    axis: str  # what a chart of it shows
    check: Check
    unit: str
    format: Callable[[float], str]
    read: Callable[[CaseResult], Figures | None]
    # Two values are the same size unless they differ both by this factor and by this amount.
    factor: float
    least: float = 0.0
    higher_is_worse: bool = True
    # How a finding words it: the change, then what follows the case in brackets.
    phrases: tuple[str, str] = ("{head}", "was {base}")

    @property
    def title(self) -> str:
        return self.name.capitalize()

    def is_worse(self, value: float, than: float) -> bool:
        high, low = (value, than) if self.higher_is_worse else (than, value)
        return high > low * self.factor and high - low > self.least

    def worded(self, figures: Figures) -> tuple[str, str]:
        base, head = figures.base or 0, figures.head or 0
        values = {"base": self.format(base), "head": self.format(head), "ratio": format_ratio(figures.ratio or 1)}
        return self.phrases[0].format_map(values), self.phrases[1].format_map(values)

    def has_grown(self, size: float, accepted: float) -> bool:
        """Whether a regression is larger than when it was accepted, by more than chance."""
        return size > accepted * self.factor


def has_size(fault: str | None) -> bool:
    """Whether a score's error tells how wrong it is. That of a NaN, a crash or a wrong shape does not."""
    return fault is None or fault in SIZED_FAULTS


def _error_of(score: Score | None) -> float | None:
    if score is None:
        return None
    return score.max_error if has_size(score.fault) and not score.wrong_kind else math.inf


def _error(result: CaseResult) -> Figures | None:
    if not (accuracy := result.accuracy) or _signal_to_noise(result):
        return None
    head = _error_of(accuracy.head)
    size = math.inf if head is None else head
    return Figures(_error_of(accuracy.base), head, _CHANGES.get(accuracy.verdict, "same"), (size, size))


def _signal_to_noise(result: CaseResult) -> Figures | None:
    """In place of the error, for a lossy op, whose single outputs may be far off by design."""
    accuracy = result.accuracy
    if not (accuracy and accuracy.head and accuracy.head.sqnr is not None and has_size(accuracy.head.fault)):
        return None
    head = accuracy.head.sqnr
    noise = 10 ** min(-head / 20, 300)
    return Figures(
        accuracy.base.sqnr if accuracy.base else None, head, _CHANGES.get(accuracy.verdict, "same"), (noise, noise)
    )


def _time(result: CaseResult) -> Figures | None:
    if not (latency := result.latency):
        return None
    base, head = (side.seconds if side else None for side in (latency.base, latency.head))
    size = latency.low or 1, latency.high or 1
    return Figures(base, head, _CHANGES.get(latency.verdict, "same"), size, latency.ratio)


def _cost(field: str, result: CaseResult) -> Figures | None:
    if not (cost := getattr(result.latency, field, None)):
        return None
    return Figures(cost.base, cost.head, _CHANGES.get(cost.verdict, "same"), (cost.head, cost.head))


def _speedup(result: CaseResult) -> Figures | None:
    if not (speedup := result.latency and result.latency.speedup):
        return None
    return Figures(None, speedup.ratio, "same", (1, 1), interval=(speedup.low, speedup.high))


ERROR = MetricDefinition("max_error", "error", "largest error (ULP)", "accuracy", "ULP", format_ulp, _error, factor=2)
SIGNAL_TO_NOISE = MetricDefinition(
    "sqnr",
    "signal to noise",
    "signal-to-noise ratio (dB)",
    "accuracy",
    "dB",
    format_decibels,
    _signal_to_noise,
    factor=1.12,  # of the noise, which is 1 dB
    higher_is_worse=False,
    phrases=("a signal-to-noise ratio of {head}", "was {base}"),
)
TIME = MetricDefinition(
    "seconds",
    "time",
    "time of one call",
    "latency",
    "s",
    format_seconds,
    _time,
    factor=1.03,
    phrases=("{ratio}× slower", "{head}, was {base}"),
)
FIRST_CALL = MetricDefinition(
    "first_call",
    "first call",
    "time of the first call",
    "latency",
    "s",
    format_seconds,
    partial(_cost, "first_call"),
    factor=1.5,
    least=0.05,
    phrases=("the first call takes {head}", "was {base}"),
)
PEAK_MEMORY = MetricDefinition(
    "peak_memory",
    "peak memory",
    "peak memory of one call",
    "latency",
    "B",
    partial(format_quantity, unit="B"),
    partial(_cost, "peak_memory"),
    factor=1.25,
    least=1 << 20,
    phrases=("peak memory is {head}", "was {base}"),
)
COMPILATIONS = MetricDefinition(
    "compilations",
    "compilations",
    "of three new sizes, those that it compiled for",
    "latency",
    "",
    lambda count: f"{count:g}",
    partial(_cost, "compilations"),
    factor=2,
    phrases=("compiles again for each new size", "{head} times for {head} sizes, was {base}"),
)
# The baseline's time over the head's. No verdict rests on it.
SPEEDUP = MetricDefinition(
    "speedup",
    "speed-up",
    "baseline's time over the kernel's",
    "latency",
    "×",
    lambda ratio: f"{format_ratio(ratio)}×",
    _speedup,
    factor=1.03,
    higher_is_worse=False,
)

# Within a check, the one that leads a finding comes first.
METRICS = (ERROR, SIGNAL_TO_NOISE, TIME, FIRST_CALL, PEAK_MEMORY, COMPILATIONS, SPEEDUP)
LEADING: dict[Check, MetricDefinition] = {"accuracy": ERROR, "latency": TIME}


def figures_of(result: CaseResult, check: Check) -> dict[MetricDefinition, Figures]:
    """Those of the check's metrics that the case has."""
    return {metric: figures for metric in METRICS if metric.check == check and (figures := metric.read(result))}


def changed(result: CaseResult, check: Check, change: Change) -> dict[MetricDefinition, Figures]:
    return {metric: figures for metric, figures in figures_of(result, check).items() if figures.change == change}
