"""How large a regression is, so that an acceptance covers what was accepted and no more."""

from opgauge.records import Check, Finding, Report
from opgauge_service.tracking.models import FindingRow

# How much larger than when it was accepted a regression may measure, by chance.
_LEEWAY: dict[Check, float] = {"latency": 1.05, "accuracy": 2}
_WRONG_KIND = 1e300


def size_of(seen: Finding, report: Report) -> float:
    """The worst ratio of times, or the worst error."""
    cases = set(seen.cases)
    results = [result for result in report.cases if result.id in cases]
    if seen.kind == "latency":
        return max((each.latency.ratio or 1 for each in results if each.latency), default=1)
    scores = [each.accuracy.head for each in results if each.accuracy]
    errors = [each.max_error if each and not each.wrong_kind else None for each in scores]
    return max((_WRONG_KIND if error is None else min(error, _WRONG_KIND) for error in errors), default=0)


def covers(earlier: FindingRow, seen: Finding, report: Report) -> bool:
    if (earlier.op, earlier.kind) != (seen.op, seen.kind):
        return False
    # Which timed cases cross the threshold varies from run to run.
    same_cases = seen.kind == "latency" or set(seen.cases) <= set(earlier.cases)
    return same_cases and size_of(seen, report) <= earlier.size * _LEEWAY[seen.kind]
