"""Whether a case's speed changed. One observation is the log of head over base in one pair of fresh processes."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from scipy.special import stdtrit

from opgauge.metrics import MetricDefinition
from opgauge.records import Latency, LatencyVerdict, Metric, Speedup

RUN_ERROR_RATE = 0.05  # of any false `slower` in a run, were every case exactly at the threshold
STATED_COVERAGE = 0.95
FEWEST_PAIRS = 4
CONFIRMING_PAIRS = 3
# The counts of pairs at which `slower` or `faster` may be said; each has an equal share of the error rate.
LOOKS = (7, 9, 12, 16, 22, 30, 40, 54, 72, 96, 130, 180)
MOST_PAIRS = LOOKS[-1]
CLAIM_LOOKS = (7, 12, 22, 40, 72)  # the counts of pairs at which a claimed speed-up is looked at again
_FEWEST_TO_GIVE_UP = 30
# Stopping once an interval looks decisive favours narrow ones, so each is computed wider than it is stated.
_LOOK_COVERAGE = 0.99
# A few pairs can agree by luck; no timer here resolves less than this.
_LEAST_DEVIATION = 0.003
# After this many pairs, whether a case is a little faster is not worth more time.
_PAIRS_FOR_FASTER = 12
_TRIMMED_SHARE = 0.2
# No verdict rests on a speedup, so it is sampled only until it is known to within this share, for so many pairs.
_SPEEDUP_MARGIN, _PAIRS_FOR_SPEEDUP = 0.15, range(3, 7)
_FIGURE_MARGIN, _MOST_PAIRS_FOR_A_FIGURE, _SECONDS_FOR_A_FIGURE = 0.06, 22, 0.5
# At a size that nobody listed, or tuned for, a slowdown must be this large, and more than a line of Python costs.
CLIFF_THRESHOLD, _LEAST_CLIFF_SECONDS = 0.25, 10e-6
_PAIRS_TO_DISMISS, MOST_PAIRS_FOR_A_CLIFF = 2, 22


class Interval(NamedTuple):
    ratio: float
    low: float
    high: float


def interval(observations: Sequence[float], tail: float = (1 - _LOOK_COVERAGE) / 2) -> Interval:
    """Around the trimmed mean (Tukey and McLaughlin), since now and then one process is slow throughout."""
    count, ordered = len(observations), sorted(observations)
    cut = int(_TRIMMED_SHARE * count) if count > 6 else 0
    kept = ordered[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = statistics.fmean(winsorised)
    spread = sum((each - mean) ** 2 for each in winsorised) / (len(kept) * (len(kept) - 1))
    margin = -float(stdtrit(len(kept) - 1, tail)) * math.sqrt(spread + _LEAST_DEVIATION**2 / count)
    centre = statistics.fmean(kept)
    return Interval(*(math.exp(min(value, 50)) for value in (centre, centre - margin, centre + margin)))


def _direction(bounds: Interval, threshold: float) -> Literal["slower", "faster"] | None:
    """No alarm rests on a gain, so it is enough that there surely is one, and that it seems past the threshold."""
    is_gain = bounds.high < 1 and bounds.ratio < 1 / (1 + threshold)
    return "slower" if bounds.low > 1 + threshold else "faster" if is_gain else None


def is_suspect(observations: Sequence[float], threshold: float) -> bool:
    return len(observations) >= FEWEST_PAIRS and _direction(interval(observations), threshold) is not None


def decisive_tail(cases: int) -> float:
    """The run's error rate, shared among its cases and their looks."""
    return RUN_ERROR_RATE / (cases * len(LOOKS))


def is_hopeless(observations: Sequence[float], threshold: float) -> bool:
    """Whether the ratio lies so near the threshold that all the pairs allowed would most likely not clear it."""
    if len(observations) < _FEWEST_TO_GIVE_UP:
        return False
    bounds = interval(observations)
    final_margin = math.log(bounds.high / bounds.ratio) * math.sqrt(len(observations) / MOST_PAIRS)
    return len(observations) >= MOST_PAIRS or abs(math.log(bounds.ratio / (1 + threshold))) < final_margin / 2


def decide(observations: Sequence[float], confirming: Sequence[float], threshold: float, cases: int) -> LatencyVerdict:
    """`confirming` are those of the observations that were made after the case had become a suspect."""
    count = len(observations)
    if count < FEWEST_PAIRS:
        return "unsure"
    bounds = interval(observations)
    if bounds.high < 1 + threshold and bounds.low > 1 / (1 + threshold):
        return "same"
    if count in LOOKS and len(confirming) >= CONFIRMING_PAIRS:
        direction = _direction(interval(observations, decisive_tail(cases)), threshold)
        fresh = math.exp(statistics.median(confirming))
        if direction and direction == _direction(Interval(fresh, fresh, fresh), threshold):
            return direction
    if _direction(bounds, threshold) == "faster":
        return "faster" if count >= _FEWEST_TO_GIVE_UP else "unsure"
    return "same" if count >= _PAIRS_FOR_FASTER and bounds.high < 1 + threshold else "unsure"


def cliff_threshold(stated: float, base_seconds: float) -> float:
    return max(stated, CLIFF_THRESHOLD, _LEAST_CLIFF_SECONDS / base_seconds)


def decide_cliff(
    observations: Sequence[float], confirming: Sequence[float], threshold: float, cases: int
) -> LatencyVerdict | None:
    """None while it needs more pairs. Most are plainly no cliff, and are dismissed early. `faster` is one mended."""
    count, edge = len(observations), math.log1p(threshold)
    if count >= _PAIRS_TO_DISMISS and max(map(abs, observations)) < edge / 2:
        return "same"
    if count < FEWEST_PAIRS:
        return None
    if decide(observations, confirming, threshold, cases) == "slower":
        return "slower"
    bounds = interval(observations)
    if bounds.high < 1 + threshold:
        return "faster" if bounds.high < 1 and bounds.ratio < 1 / (1 + threshold) else "same"
    return None if count < MOST_PAIRS_FOR_A_CLIFF else "unsure" if bounds.ratio > 1 + threshold else "same"


def stands_out(unlisted: Latency, listed: Sequence[Latency]) -> bool:
    """A change that the kernel's listed calls show too, as a factor or as a fixed cost, is no cliff."""
    alike = [each for each in listed if each.verdict == ("faster" if (unlisted.ratio or 1) < 1 else "slower")]
    if unlisted.verdict == "same" or not (alike and unlisted.ratio):
        return unlisted.verdict != "same"
    (factor, seconds), factors, costs = _change(unlisted), *zip(*map(_change, alike), strict=True)
    factor = 1 / (unlisted.high or 1) if unlisted.verdict == "faster" else factor  # from few pairs, so its least
    return bool(factor > (1 + CLIFF_THRESHOLD) * max(factors) and seconds > 2 * min(costs))


def _change(latency: Latency) -> tuple[float, float]:
    """As a factor and in seconds, whichever way it goes."""
    base, head = (each.seconds if each else 1.0 for each in (latency.base, latency.head))
    return max(base / head, head / base), abs(head - base)


def agreeing_times(base: float, head: float, ratio: float) -> tuple[float, float]:
    """Each side's median, moved equally so that their quotient is the paired ratio, which noise disturbs far less."""
    level = math.sqrt(base * head)
    return level / math.sqrt(ratio), level * math.sqrt(ratio)


def speedup(observations: Sequence[float]) -> Speedup | None:
    """From observations of the head over another function."""
    if len(observations) < 2:
        return None
    return Speedup(**interval([-each for each in observations])._asdict())


def is_speedup_open(observations: Sequence[float]) -> bool:
    if len(observations) < _PAIRS_FOR_SPEEDUP.start:
        return True
    bounds = interval(observations)
    return len(observations) in _PAIRS_FOR_SPEEDUP and bounds.high / bounds.ratio > 1 + _SPEEDUP_MARGIN


def is_too_wide(observations: Sequence[float], seconds_spent: float) -> bool:
    """For a figure that people will quote, and so worth another pair."""
    if len(observations) >= _MOST_PAIRS_FOR_A_FIGURE or seconds_spent > _SECONDS_FOR_A_FIGURE:
        return False
    return len(observations) < 2 or (bounds := interval(observations)).high / bounds.ratio > 1 + _FIGURE_MARGIN


def is_metric_open(base: Sequence[float], head: Sequence[float], cost: MetricDefinition) -> bool:
    """Whether the cost seems to have changed, but has not been seen often enough to say so."""
    if not base or not head or len(head) >= FEWEST_PAIRS + CONFIRMING_PAIRS:
        return False
    before, after = statistics.median(base), statistics.median(head)
    return cost.is_worse(after, before) or cost.is_worse(before, after)


def metric(base: Sequence[float], head: Sequence[float], cost: MetricDefinition) -> Metric | None:
    """A cost has changed when it is of another size in every pair of processes but one."""
    if not head:
        return None
    if not base:
        return Metric(verdict="measured", head=statistics.median(head))
    verdict: Literal["same", "improved", "regressed"] = "same"
    pairs = list(zip(base, head, strict=False))
    if len(pairs) >= FEWEST_PAIRS + CONFIRMING_PAIRS:
        if sum(not cost.is_worse(after, before) for before, after in pairs) <= 1:
            verdict = "regressed"
        elif sum(not cost.is_worse(before, after) for before, after in pairs) <= 1:
            verdict = "improved"
    return Metric(verdict=verdict, base=statistics.median(base), head=statistics.median(head))
