"""How large a regression is, so that an acceptance covers what was accepted and no more."""

from typing import NamedTuple

from opgauge.records import Check, Finding, Report
from opgauge_service.store.models import FindingRow

# How much larger than when it was accepted a regression may measure, by chance.
_LEEWAY: dict[Check, float] = {"latency": 1.03, "accuracy": 2}
_WRONG_KIND = 1e300


class Size(NamedTuple):
    """Timing stops once a slowdown is certain, so that of a large one is known only roughly."""

    least: float
    most: float


def size_of(seen: Finding, report: Report) -> Size:
    """The worst ratio of times, or the worst error."""
    cases = set(seen.cases)
    results = [result for result in report.cases if result.id in cases]
    if seen.kind == "latency":
        bounds = [(each.latency.low or 1, each.latency.high or 1) for each in results if each.latency]
        return Size(*map(max, zip((1, 1), *bounds, strict=True)))
    scores = [each.accuracy.head for each in results if each.accuracy]
    errors = [each.max_error if each and not each.wrong_kind else None for each in scores]
    worst = max((_WRONG_KIND if error is None else min(error, _WRONG_KIND) for error in errors), default=0)
    return Size(worst, worst)


def covers(earlier: FindingRow, seen: Finding, report: Report) -> bool:
    if (earlier.op, earlier.kind) != (seen.op, seen.kind):
        return False
    # Which timed cases cross the threshold varies from run to run.
    same_cases = seen.kind == "latency" or set(seen.cases) <= set(earlier.cases)
    return same_cases and size_of(seen, report).least <= earlier.size * _LEEWAY[seen.kind]
