"""How large an array's values usually are, and how far apart two arrays lie."""

from __future__ import annotations

import numpy as np

from opgauge.numerics.formats import Array, widened

_SAMPLED = 2048


def _finite_sizes(values: Array) -> Array:
    with np.errstate(all="ignore"):
        sizes = np.abs(widened(values.reshape(-1)[:: values.size // _SAMPLED | 1]))
    return np.asarray(sizes[np.isfinite(sizes)])


def median_size(values: Array) -> float:
    """Of those that are finite and not 0."""
    sizes = _finite_sizes(values)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def quartile_size(values: Array) -> float:
    """That a quarter of them reach."""
    sizes = np.sort(_finite_sizes(values))
    return float(sizes[3 * sizes.size // 4]) if sizes.size else 0.0


def usual_size(values: Array) -> float:
    """The RMS without the largest hundredth, which in a quotient or an exponential outweighs all the rest."""
    sizes = np.sort(_finite_sizes(values))
    top = float(sizes[-1 - sizes.size // 100]) if sizes.size else 0.0
    return top * float(np.sqrt(np.mean(np.minimum(sizes / top, 1) ** 2))) if top else 0.0


def relative_distance(one: Array, other: Array) -> float:
    """Over the whole. It is infinite where the shapes differ, or over a hundredth of the values are of another kind."""
    if one.shape != other.shape:
        return float("inf")
    first, second = widened(one), widened(other)
    finite = np.isfinite(first) & np.isfinite(second)
    if 100 * np.count_nonzero(np.isfinite(first) != np.isfinite(second)) > first.size:
        return float("inf")
    size = np.abs(first[finite]).max(initial=0) or 1
    with np.errstate(all="ignore"):
        gap, whole = (np.linalg.norm(each[finite] / size) for each in (first - second, first))
    return float(gap / max(float(whole), 1))
