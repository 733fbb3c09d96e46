"""Whether a random op's outputs are distributed as its baseline's.

Each call gives one value of each statistic. Calls are independent, whatever ties the elements of one output together,
so a rank test on those values holds for any op.
"""

from collections.abc import Iterator

import numpy as np
from scipy.stats import mannwhitneyu

from opgauge.dtypes import Array

# For one statistic of one case. With 12 statistics, a run of 1,000 cases has a false alarm once in 1,000 or less.
FALSE_ALARMS = 4e-8
_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
_ROUNDINGS = 4  # by which two right ways to compute the same draw may differ


def difference(calls: Array, baseline: Array, eps: float) -> str | None:
    """What tells the two apart, if anything does. The first axis counts the calls, all on the same input."""
    if not calls[0].size:
        return None
    calls, baseline = (np.nan_to_num(each, posinf=0, neginf=0) for each in (calls, baseline))
    # The first call is only the pattern that the others are held against.
    ours, theirs = (list(_statistics(each[1:], baseline[0])) for each in (calls, baseline))
    for (name, own, scale), (_, other, other_scale) in zip(ours, theirs, strict=True):
        slack = _ROUNDINGS * eps * max(scale, other_scale)
        if min(_chance(own - slack, other), _chance(other - slack, own)) < FALSE_ALARMS:
            return f"its {name} is {own.mean():.4g} over {len(calls) - 1} calls; the baseline's is {other.mean():.4g}"
    return None


def _chance(larger: Array, smaller: Array) -> float:
    """That `larger` would lead by so much if both came from one distribution."""
    if larger.max() <= smaller.min():
        return 1.0
    return float(mannwhitneyu(larger, smaller, alternative="greater", method="asymptotic").pvalue)


def _statistics(calls: Array, pattern: Array) -> Iterator[tuple[str, Array, float]]:
    """Each one's name, its value for each call, and the size of the numbers that it is made from."""
    flat = calls.reshape(len(calls), -1)
    size = _rms(flat)
    yield "mean", flat.mean(1), size
    yield "spread", flat.std(1), size
    yield "share of zeros", (flat == 0).mean(1), 1
    for level, values in zip(_QUANTILES, np.quantile(flat, _QUANTILES, axis=1), strict=True):
        yield f"{level:.0%} quantile", values, max(size, _rms(values))
    # The right values in the wrong places have all of the above.
    yield "agreement with a draw of the baseline", flat @ pattern.reshape(-1) / flat.shape[1], size * _rms(pattern)
    pairs = len(flat) // 2
    change = np.abs(flat[:pairs] - flat[pairs : 2 * pairs])
    yield "change from one call to the next", change.mean(1), size
    # A mask that neighbours or rows share.
    for name, lag in (("neighbours", 1), ("rows", calls.shape[-1] if calls.ndim > 2 else flat.shape[1])):
        if lag < flat.shape[1]:
            yield f"joint change of {name}", (change[:, lag:] * change[:, :-lag]).mean(1), size * size


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
