"""Speed-ups, which all point one way: the other function's time over the head's, so that higher is better."""

import statistics
from collections.abc import Collection, Sequence

from opgauge.records import CaseResult, Latency, Report, Rival, Speedup, SpeedupClaim
from opgauge.units import format_interval, format_ratio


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


def claim_of(least: float, speedups: Sequence[Speedup | None]) -> SpeedupClaim:
    """A case that lacks its speed-up, as a wrong one does, could be the one that breaks the claim."""
    mean = geometric_mean([each for each in speedups if each]) if all(speedups) else None
    return SpeedupClaim(least=least, mean=mean, shown=bool(mean and mean.low >= least))


def is_claim_open(claim: SpeedupClaim) -> bool:
    """Whether more timing could still show it."""
    return bool(claim.mean and claim.mean.low < claim.least <= claim.mean.high)


def with_claim(report: Report, least: float, timed: Collection[str]) -> Report:
    """`timed` are the ids of the listed calls that were to be timed. The mean is of all changed kernels' together."""
    cases, unchanged = [each for each in report.cases if each.id in timed], unchanged_ops(report, report.cases)
    speedups: list[Speedup | None] = []
    for case in [each for each in cases if each.op not in unchanged] or cases:
        latency, accuracy = case.latency, case.accuracy
        is_absent = accuracy and accuracy.verdict in ("unsupported", "removed") and not latency
        if not (is_absent or (report.base and latency and latency.verdict == "measured")):
            speedups.append((over_base(latency) if report.base else latency.speedup) if latency else None)
    is_right = not any(each.kind == "accuracy" for each in report.findings) or report.verdict == "passed"
    claim = claim_of(least, speedups if is_right else [None])
    if claim.shown or report.verdict != "passed":
        return report.model_copy(update={"claim": claim})
    verdict = "regressed" if report.base else "failed"
    return report.model_copy(update={"claim": claim, "verdict": verdict, "reason": claim_text(claim)})


def claim_text(claim: SpeedupClaim) -> str:
    start, mean = f"A speed-up of {claim.least:g}× is {'' if claim.shown else 'not '}shown", claim.mean
    if mean is None:
        return f"{start}: that needs each listed call to be right, and timed on both sides."
    return f"{start}: the geometric mean is {format_ratio(mean.ratio)}× (from {format_interval(mean.low, mean.high)})."
