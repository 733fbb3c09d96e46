"""How large a regression is, so that an acceptance covers what was accepted and no more."""

from opgauge.metrics import LEADING, MetricDefinition, changed
from opgauge.records import Finding, Report
from opgauge_service.store.models import FindingRow

_LARGEST = 1e300  # in place of infinity, which JSON lacks


def stored_sizes(seen: Finding, report: Report) -> dict[str, object]:
    """The columns of a finding. Timing stops once a slowdown is certain, so the most that it may be is kept."""
    sizes = {metric.key: most for metric, (_, most) in _sizes(seen, report).items()}
    return {"sizes": sizes, "size": sizes.get(LEADING[seen.kind].key, 0)}


def covers(earlier: FindingRow, seen: Finding, report: Report) -> bool:
    # Which timed cases cross the threshold varies from run to run.
    same_cases = seen.kind == "latency" or set(seen.cases) <= set(earlier.cases)
    accepted = earlier.sizes or {LEADING[earlier.kind].key: earlier.size}
    return (
        (earlier.op, earlier.kind) == (seen.op, seen.kind)
        and same_cases
        and all(
            metric.key in accepted and not metric.has_grown(least, accepted[metric.key])
            for metric, (least, _) in _sizes(seen, report).items()
        )
    )


def _sizes(seen: Finding, report: Report) -> dict[MetricDefinition, tuple[float, float]]:
    """For each metric that got worse: how large it is in the worst case, at least and at most."""
    cases, worst = set(seen.cases), dict[MetricDefinition, tuple[float, float]]()
    for result in (each for each in report.cases if each.id in cases):
        for metric, figures in changed(result, seen.kind, "worse").items():
            least, most = (
                min(max(pair), _LARGEST) for pair in zip(figures.size, worst.get(metric, (0, 0)), strict=True)
            )
            worst[metric] = least, most
    return worst
