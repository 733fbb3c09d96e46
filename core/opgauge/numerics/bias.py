"""The mean signed error, which shows a result that is cut where it should be rounded."""

from __future__ import annotations

import numpy as np

from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import FORMATS, Array, is_narrow, spacing

_FEWEST_OUTPUTS, _MOST_OUTPUTS = 256, 2**15
_FEWEST_ROWS = 8
_NEAR_ULP = 4  # larger errors come from cancellation, and would drown the rest
_SLIGHT_ULP = 0.1  # any way of rounding stays below this
_ONE_SIDED = 0.99


def bias_of(actual: Array, expected: Expected, row: int) -> float | None:
    """In plain ULP; None where there is none to speak of.

    Each `row` outputs may share one rounded factor, so rows are what is independent.
    """
    if expected.dtype not in FORMATS or actual.size < max(_FEWEST_OUTPUTS, _FEWEST_ROWS * row):
        return None
    count = max(_MOST_OUTPUTS // row, _FEWEST_ROWS)
    got, right, scored = (each.reshape(-1, row)[:count] for each in (actual, expected.values, expected.scored))
    with np.errstate(all="ignore"):
        errors = ((got.real.astype(right.dtype) - right) / spacing(np.abs(right), expected.dtype)).astype(float)
        near = scored & (np.abs(errors) <= _NEAR_ULP) & (right != 0)
    if abs(_signed_mean(errors, right, near, expected.dtype)) <= _SLIGHT_ULP:
        return None
    # Equal outputs share one error, and so count once. Those of a quantiser are few, and come from other inputs.
    distinct = np.full(right.shape, expected.dtype.startswith("float8"))
    distinct.flat[np.unique(right, return_index=True)[1]] = True
    bias = _signed_mean(errors, right, near & distinct, expected.dtype)
    return round(bias, 3) if abs(bias) > _SLIGHT_ULP else None


def _signed_mean(errors: Array, right: Array, near: Array, dtype: str) -> float:
    if near.sum() < _FEWEST_OUTPUTS:
        return 0
    errors = np.where(near, errors, 0)
    # Towards zero, as dropping bits does; or downwards, as a floor does.
    signed = (errors * np.where(right < 0, -1, 1), errors)
    if not is_narrow(dtype):
        # A rounded constant factor biases a wide result too, and harmlessly. Its errors still fall on both sides.
        return max((_mean(each, near) for each in signed if _is_one_sided(each)), key=abs, default=0)
    return max((_mean(each, near) for each in signed), key=abs)


def _is_one_sided(errors: Array) -> bool:
    return bool(max((errors <= 0).mean(), (errors >= 0).mean()) >= _ONE_SIDED and np.abs(errors).max() <= 1)


def _mean(errors: Array, near: Array) -> float:
    """Less three standard errors."""
    mean = errors.sum() / near.sum()
    spread = np.sqrt(np.square(errors.sum(1) - mean * near.sum(1)).sum()) / near.sum()
    return float(np.sign(mean) * max(abs(mean) - 3 * spread, 0))
