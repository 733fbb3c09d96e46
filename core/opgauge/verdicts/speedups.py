"""Speed-ups, which all point one way: the other function's time over the head's, so that higher is better."""

import statistics
from collections.abc import Sequence

from opgauge.records import CaseResult, Latency, Report, Rival, Speedup


def over_base(latency: Latency) -> Speedup | None:
    if not (latency.ratio and latency.low and latency.high):
        return None
    return Speedup(ratio=1 / latency.ratio, low=1 / latency.high, high=1 / latency.low)


def over_rival(rival: Rival) -> Speedup | None:
    if not (rival.ratio and rival.low and rival.high):
        return None
    return Speedup(ratio=rival.ratio, low=rival.low, high=rival.high)


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup | None:
    """Cases share their processes, and so their luck. Means of the ends hold however closely their errors agree."""
    if not speedups:
        return None
    ends = ("ratio", "low", "high")
    return Speedup(**{end: statistics.geometric_mean(getattr(each, end) for each in speedups) for end in ends})


def has_moved(result: CaseResult) -> bool:
    """In its time or in its bits."""
    latency = result.latency
    accuracy = result.accuracy or (latency and latency.outputs)
    return bool((latency and latency.verdict in ("slower", "faster")) or (accuracy and accuracy.bits_changed))


def unchanged_ops(report: Report, cases: Sequence[CaseResult]) -> set[str]:
    """Those that the commit left alone, as their code and their results both say."""
    moved = {each.op for each in cases if (each.latency or each.listed) and has_moved(each)}
    return {each.op for each in report.coverage if each.unchanged} - moved
