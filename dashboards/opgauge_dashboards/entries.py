"""A run's table: a line for each check of each case, light enough to sort all of them for every page."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from opgauge.records import CaseResult, Check

ROWS_PER_PAGE = 50
PERFECT_ROUNDING = 0.5  # in ULP; errors below it are all as good
# The records' verdicts, with `costlier` for a slower first call or more memory, and `known` for an excused fault.
MOST_URGENT_FIRST = (
    *("regressed", "slower", "costlier", "failed", "unsure", "improved", "faster", "new", "removed"),
    *("known", "measured", "same", "passed", "unsupported"),
)
_URGENCY = {verdict: place for place, verdict in enumerate(MOST_URGENT_FIRST)}
_NOTHING: dict[str, Any] = {}

SortKey = Literal["verdict", "case", "op", "dtype", "hardware", "base", "head", "change"]


class Entry(NamedTuple):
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


Names = tuple[str, str, str, str]  # hardware, case, op and dtype


def accuracy_entry(
    names: Names, verdict: str, base: float | None, head: float | None, rest: Mapping[str, Any]
) -> Entry:
    """`rest` holds those other fields of the record that are not at their defaults."""
    change = None if base is None or head is None else max(head, PERFECT_ROUNDING) / max(base, PERFECT_ROUNDING)
    if not rest:
        return Entry(*names, "accuracy", verdict, "", base, head, change)
    before, after = _sizeless_fault(rest.get("base", _NOTHING)), _sizeless_fault(rest.get("head", _NOTHING))
    if verdict == "regressed" and after:
        change = math.inf
    elif verdict == "improved" and before and not after:
        change = 0.0
    reason = rest.get("reason", "")
    if (known := rest.get("known")) and verdict in ("same", "failed"):
        verdict, reason = "known", f"{reason} ({known})".lstrip()
    return Entry(*names, "accuracy", verdict, reason, base, head, change, None, None, before, after)


def _sizeless_fault(score: Mapping[str, Any]) -> str | None:
    return None if score.get("fault") in (None, "tolerance") else score.get("symptom") or score["fault"]


def latency_entry(names: Names, verdict: str, figures: Sequence[float | None], rest: Mapping[str, Any]) -> Entry:
    """`figures` are the two times, their ratio and its interval."""
    costs = {"first_call": "the first call takes longer", "peak_memory": "it takes more memory"}
    grown = [text for cost, text in costs.items() if rest.get(cost, _NOTHING).get("verdict") == "regressed"]
    reason = "; ".join(grown) or (rest.get("reason", "") if verdict == "unsure" else "")
    base, head, ratio, low, high = figures
    verdict = "costlier" if grown and verdict != "slower" else verdict
    return Entry(*names, "latency", verdict, reason, base, head, ratio, low, high)


def entries_of(result: CaseResult, hardware: str = "") -> Iterator[Entry]:
    names = hardware, result.id, result.op, result.dtype
    if accuracy := result.accuracy:
        base, head = (side.max_error if side else None for side in (accuracy.base, accuracy.head))
        yield accuracy_entry(names, accuracy.verdict, base, head, accuracy.model_dump(exclude_defaults=True))
    if latency := result.latency:
        times = (side.seconds if side else None for side in (latency.base, latency.head))
        figures = (*times, latency.ratio, latency.low, latency.high)
        yield latency_entry(names, latency.verdict, figures, latency.model_dump(exclude_defaults=True))


def urgency(entry: Entry) -> tuple[int, bool, float]:
    """Timed cases are few, and would otherwise be on the last of hundreds of pages."""
    change = 1.0 if entry.change is None else entry.change
    return _URGENCY[entry.verdict], entry.check != "latency", min(change, 1 / change) if change else 0.0


def tally(entries: Sequence[Entry]) -> dict[str, dict[str, int]]:
    """How many have each verdict, by check, the most urgent first."""
    counts = Counter(map(attrgetter("check", "verdict"), entries))
    by_check = {
        check: {verdict: counts[check, verdict] for verdict in MOST_URGENT_FIRST if counts[check, verdict]}
        for check in ("accuracy", "latency")
    }
    return {check: verdicts for check, verdicts in by_check.items() if verdicts}


@dataclass(frozen=True)
class Selection:
    """Which lines to show, as the address gives it. An empty text is no filter."""

    op: str = ""
    dtype: str = ""
    verdict: str = ""
    check: str = ""
    q: str = ""
    sort: SortKey = "verdict"
    order: Literal["ascending", "descending"] = "ascending"
    page: int = 1

    @property
    def narrows(self) -> bool:
        return any((self.op, self.dtype, self.verdict, self.check, self.q))

    def chosen(self, entries: Sequence[Entry]) -> list[Entry]:
        chosen = list(entries)
        for field in ("op", "dtype", "verdict", "check"):
            if wanted := getattr(self, field):
                chosen = [entry for entry in chosen if getattr(entry, field) == wanted]
        for word in self.q.lower().split()[:10]:
            chosen = [entry for entry in chosen if word in entry.case.lower()]
        return chosen

    def ordered(self, entries: Sequence[Entry]) -> list[Entry]:
        descending = self.order == "descending"
        if self.sort == "verdict":
            return sorted(entries, key=urgency, reverse=descending)
        value: Callable[[Entry], Any] = attrgetter(self.sort)
        ordered = sorted((entry for entry in entries if value(entry) is not None), key=value, reverse=descending)
        if self.sort in ("base", "head"):  # seconds and ULP have no common order
            ordered.sort(key=lambda entry: entry.check != "latency")
        return ordered + [entry for entry in entries if value(entry) is None]


@dataclass(frozen=True)
class Table:
    entries: list[Entry]
    total: int
    page: int = 1
    pages: int = 1

    @classmethod
    def page_of(cls, entries: list[Entry], page: int) -> "Table":
        pages = max(1, math.ceil(len(entries) / ROWS_PER_PAGE))
        page = min(max(page, 1), pages)
        return cls(entries[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE], len(entries), page, pages)


def choices(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """What each filter can be set to."""
    found = {field: sorted(set(map(attrgetter(field), entries))) for field in ("op", "dtype", "check", "verdict")}
    return found | {"verdict": sorted(found["verdict"], key=_URGENCY.__getitem__)}
