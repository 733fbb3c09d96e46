"""A run's table: a line for each check of each case, light enough to sort all of them for every page."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from opgauge.metrics import LEADING, METRICS, SIGNAL_TO_NOISE, MetricDefinition, has_size
from opgauge.records import CaseResult, Check, Speedup
from opgauge.reporting.matrix import mode_of

ROWS_PER_PAGE = 50
PERFECT_ROUNDING = 0.5  # in ULP; errors below it are all as good
# The records' verdicts, with `costlier` for a slower first call or more memory, `known` for an excused fault,
# and `behind` for a kernel that its baseline beats.
MOST_URGENT_FIRST = (
    *("regressed", "slower", "costlier", "failed", "unjudged", "unsure", "improved", "faster", "behind"),
    *("new", "removed", "known", "measured", "same", "passed", "unsupported"),
)
_URGENCY = {verdict: place for place, verdict in enumerate(MOST_URGENT_FIRST)}
_NOTHING: dict[str, Any] = {}

SortKey = Literal["verdict", "case", "op", "dtype", "hardware", "base", "head", "change", "speedup"]


class CaseLine(NamedTuple):
    hardware: str
    case: str
    op: str
    dtype: str
    check: Check
    verdict: str
    reason: str
    base: float | None  # the largest error, or the time
    head: float | None
    change: float | None  # head over base; infinite for a new fault that has no size, and 0 for one that went
    low: float | None = None
    high: float | None = None
    base_fault: str | None = None
    head_fault: str | None = None
    outcome: str = ""  # `failing` or `fallback`, as the matrix counts them, whatever the base did
    speedup: Speedup | None = None
    lossy: bool = False  # base and head are signal-to-noise ratios

    @property
    def metric(self) -> MetricDefinition:
        return SIGNAL_TO_NOISE if self.lossy else LEADING[self.check]

    def size(self, side: str) -> float | None:
        """To sort by. A fault that has no size is larger than any that has."""
        value: float | None = getattr(self, side)
        return math.inf if getattr(self, f"{side}_fault") else value


Names = tuple[str, str, str, str]  # hardware, case, op and dtype


def accuracy_line(
    names: Names, verdict: str, base: float | None, head: float | None, rest: Mapping[str, Any]
) -> CaseLine:
    """`rest` holds those other fields of the record that are not at their defaults."""
    change = None if base is None or head is None else max(head, PERFECT_ROUNDING) / max(base, PERFECT_ROUNDING)
    if not rest:
        return CaseLine(*names, "accuracy", verdict, "", base, head, change)
    before, after = _sizeless_fault(rest.get("base", _NOTHING)), _sizeless_fault(rest.get("head", _NOTHING))
    if before or after:  # the errors of the other outputs say little then
        change = math.inf if after and verdict == "regressed" else 0.0 if verdict == "improved" and not after else None
    reason = rest.get("reason", "")
    if (known := rest.get("known")) and verdict in ("same", "new", "failed"):
        verdict, reason = "known", f"{reason} ({known})".lstrip()
    score = rest.get("head", _NOTHING)
    state = "failing" if score.get("fault") else "fallback" if score.get("fallback") else ""
    if lossy := "sqnr" in score and not after:
        base, head = rest.get("base", _NOTHING).get("sqnr"), score["sqnr"]
        change = None if base is None else 10 ** min((base - head) / 20, 300)  # of the noise
    return CaseLine(
        *names, "accuracy", verdict, reason, base, head, change, None, None, before, after, state, None, lossy
    )


def _sizeless_fault(score: Mapping[str, Any]) -> str | None:
    return None if has_size(score.get("fault")) else score.get("symptom") or score["fault"]


def latency_line(names: Names, verdict: str, figures: Sequence[float | None], rest: Mapping[str, Any]) -> CaseLine:
    """`figures` are the two times, their ratio and its interval."""
    grown = [
        f"{metric.name}: {metric.format(cost['head'])}, was {metric.format(cost.get('base', 0))}"
        for metric in METRICS
        if (cost := rest.get(metric.key, _NOTHING)).get("verdict") == "regressed"
    ]
    reason = "; ".join(grown) or (rest.get("reason", "") if verdict == "unsure" else "")
    base, head, ratio, low, high = figures
    speedup = Speedup(**rest["speedup"]) if "speedup" in rest else None
    verdict = "costlier" if grown and verdict != "slower" else verdict
    return CaseLine(*names, "latency", verdict, reason, base, head, ratio, low, high, speedup=speedup)


def lines_of(result: CaseResult, hardware: str = "") -> Iterator[CaseLine]:
    names = hardware, result.id, result.op, result.dtype
    if accuracy := result.accuracy:
        base, head = (side.max_error if side else None for side in (accuracy.base, accuracy.head))
        yield accuracy_line(names, accuracy.verdict, base, head, accuracy.model_dump(exclude_defaults=True))
    if latency := result.latency:
        times = (side.seconds if side else None for side in (latency.base, latency.head))
        figures = (*times, latency.ratio, latency.low, latency.high)
        yield latency_line(names, latency.verdict, figures, latency.model_dump(exclude_defaults=True))


def urgency(line: CaseLine) -> tuple[int, bool, float]:
    """Timed cases are few, and would otherwise be on the last of hundreds of pages."""
    change = 1.0 if line.change is None else line.change
    return _URGENCY[line.verdict], line.check != "latency", min(change, 1 / change) if change else 0.0


def tally(lines: Sequence[CaseLine]) -> dict[str, dict[str, int]]:
    """How many have each verdict, by check, the most urgent first."""
    counts = Counter(map(attrgetter("check", "verdict"), lines))
    by_check = {
        check: {verdict: counts[check, verdict] for verdict in MOST_URGENT_FIRST if counts[check, verdict]}
        for check in ("accuracy", "latency")
    }
    return {check: verdicts for check, verdicts in by_check.items() if verdicts}


_SORTED_BY: dict[str, Callable[[CaseLine], Any]] = {
    "base": lambda line: line.size("base"),
    "head": lambda line: line.size("head"),
    "speedup": lambda line: line.speedup and line.speedup.ratio,
}


@dataclass(frozen=True)
class LineFilter:
    """Which lines to show, as the address gives it. An empty text is no filter."""

    op: str = ""
    dtype: str = ""
    verdict: str = ""
    check: str = ""
    q: str = ""
    mode: str = ""
    outcome: Literal["", "failing", "fallback"] = ""
    finding: int | None = None  # its place among the findings that are shown, from 1
    sort: SortKey = "verdict"
    order: Literal["ascending", "descending"] = "ascending"
    page: int = 1

    @property
    def narrows(self) -> bool:
        return any((self.op, self.dtype, self.verdict, self.check, self.q, self.mode, self.outcome, self.finding))

    def chosen(self, lines: Sequence[CaseLine]) -> list[CaseLine]:
        chosen = list(lines)
        for field in ("op", "dtype", "verdict", "check"):
            if wanted := getattr(self, field):
                chosen = [line for line in chosen if getattr(line, field) == wanted]
        if self.mode:
            chosen = [line for line in chosen if mode_of(line.case) == self.mode]
        if self.outcome:
            chosen = [line for line in chosen if line.outcome == self.outcome]
        for word in self.q.lower().split()[:10]:
            chosen = [line for line in chosen if word in line.case.lower()]
        return chosen

    def ordered(self, lines: Sequence[CaseLine]) -> list[CaseLine]:
        """Ties go by urgency, as in static/file.js."""
        lines, descending = sorted(lines, key=urgency), self.order == "descending"
        if self.sort == "verdict":
            return lines[::-1] if descending else lines
        value = _SORTED_BY.get(self.sort) or attrgetter(self.sort)
        ordered = sorted((line for line in lines if value(line) is not None), key=value, reverse=descending)
        if self.sort in ("base", "head"):  # seconds and ULP have no common order
            ordered.sort(key=lambda line: line.check != "latency")
        return ordered + [line for line in lines if value(line) is None]


@dataclass(frozen=True)
class Table:
    lines: list[CaseLine]
    total: int
    page: int = 1
    pages: int = 1

    @cached_property
    def has_speedups(self) -> bool:
        return any(line.speedup for line in self.lines)

    @classmethod
    def page_of(cls, lines: list[CaseLine], page: int) -> "Table":
        pages = max(1, math.ceil(len(lines) / ROWS_PER_PAGE))
        page = min(max(page, 1), pages)
        return cls(lines[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE], len(lines), page, pages)


def choices(lines: Sequence[CaseLine]) -> dict[str, list[str]]:
    """What each filter can be set to."""
    found = {field: sorted(set(map(attrgetter(field), lines))) for field in ("op", "dtype", "check", "verdict")}
    return found | {"verdict": sorted(found["verdict"], key=_URGENCY.__getitem__)}
