"""Whether a random op's outputs are distributed as its baseline's.

Each call gives one value of each statistic. Calls are independent, whatever ties the elements of one output together,
so a rank test on those values holds for any op. Reproducers carry these functions as source, so they use NumPy alone.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opgauge.numerics.formats import Array

# In standard deviations, which chance passes once in 25 million. With 14 statistics, each tested both ways, a run of
# 1,000 cases has a false alarm about once in 1,000.
_SIGNIFICANT = 5.37
_CHANCE = 4e-7
_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
_ROUNDINGS = 4  # by which two right ways to compute the same draw may differ


def difference(calls: Array, baseline: Array, eps: float) -> tuple[str, str] | None:
    """What tells the two apart, if anything does: in a few words, and in full.

    The first axis counts the calls, all on the same input. Each has its own seed, but the last has the first one's.
    """
    if not calls[0].size:
        return None
    if np.isfinite(baseline).all() and not np.isfinite(calls).all():
        return "NaN or infinity", "some outputs are not finite; the baseline's all are"
    calls, baseline = (np.nan_to_num(each, posinf=0, neginf=0) for each in (calls, baseline))
    if _repeats(baseline) and not _repeats(calls):
        return "not repeatable", "two calls under the same seed gave different outputs"
    # The first call is only the pattern that the others are held against.
    ours, theirs = (list(_statistics(each[1:-1], baseline[0])) for each in (calls, baseline))
    for (name, own, scale), (_, other, other_scale) in zip(ours, theirs, strict=True):
        slack = _ROUNDINGS * eps * max(scale, other_scale)
        if max(_lead(own - slack, other), _lead(other - slack, own)) > _SIGNIFICANT:
            figures = f"{own.mean():.4g} over {len(calls) - 2} calls; the baseline's is {other.mean():.4g}"
            return "another distribution", f"its {name} is {figures}"
    return _misplaced(calls[1:-1].reshape(len(calls) - 2, -1), baseline[1:-1].reshape(len(calls) - 2, -1))


def _misplaced(calls: Array, baseline: Array) -> tuple[str, str] | None:
    """Of whole numbers, such as sampled tokens: a place that never has a value which the baseline draws there."""
    if (baseline != np.round(baseline)).any():
        return None
    half = len(baseline) // 2
    ours, theirs = ((np.round(each[-half:, None]) == baseline[:half]).any(1).sum(0) for each in (calls, baseline))
    hits = np.where(ours == 0, theirs, 0)
    # Were both of one distribution, this is the chance that all those hits fall on the baseline's side.
    chance = np.prod([(half - count) / (2 * half - count) for count in range(hits.max())])
    if chance * hits.size > _CHANCE:
        return None
    return "another distribution", f"its element {hits.argmax()} never has a value that the baseline draws there"


def _repeats(calls: Array) -> bool:
    """A parallel sum may round otherwise; other random numbers do far more."""
    return bool(np.allclose(calls[0], calls[-1], rtol=0, atol=1e-4 * np.abs(calls[0]).max()))


def _lead(larger: Array, smaller: Array) -> float:
    """Mann and Whitney's U, in the standard deviations that it has without ties, which only lessen them."""
    pairs = len(larger) * len(smaller)
    wins = np.sign(larger[:, None] - smaller).sum() / 2
    return float(wins / (pairs * (len(larger) + len(smaller) + 1) / 12) ** 0.5)


def _statistics(calls: Array, pattern: Array) -> Iterator[tuple[str, Array, float]]:
    """Each one's name, its value for each call, and the size of the numbers that it is made from."""
    flat = calls.reshape(len(calls), -1)
    size = _rms(flat)
    yield "mean", flat.mean(1), size
    yield "spread", flat.std(1), size
    yield "share of zeros", (flat == 0).mean(1), 1
    for level, values in zip(_QUANTILES, np.quantile(flat, _QUANTILES, axis=1), strict=True):
        yield f"{level:.0%} quantile", values, max(size, _rms(values))
    if calls.ndim > 2:
        rows = np.abs(calls).mean(-1).reshape(len(calls), -1)
        yield "smallest row", rows.min(1), size
        yield "largest row", rows.max(1), size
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
