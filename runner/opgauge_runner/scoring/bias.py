"""The mean signed error, which shows a result that is cut where it should be rounded."""

from collections.abc import Sequence

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.dtypes import Array
from opgauge.verdicts.accuracy import BIAS_ULP, STATISTICAL_OUTPUTS
from opgauge_runner.scoring.expectation import Expected

_MOST_OUTPUTS = 2**15
_FEWEST_ROWS = 8
_NEAR_ULP = 4  # larger errors come from cancellation, and would drown the rest
_ONE_SIDED = 0.99
_ROUNDED = dtypes.FLOATS + dtypes.FLOAT8


def bias_of(case: Case, outputs: Sequence[tuple[Expected, Array]]) -> float | None:
    """Of the most biased output, in plain ULP; None where there is none to speak of.

    Only on normal inputs: on others the outputs often share one value, and with it one error.
    """
    if case.values != "normal" or case.gradient:
        return None
    biases = [_bias(case, expected, actual) for expected, actual in outputs if expected.dtype in _ROUNDED]
    largest = max(biases, key=abs, default=0)
    return round(largest, 3) if abs(largest) > BIAS_ULP / 2 else None


def _bias(case: Case, expected: Expected, actual: Array) -> float:
    if actual.size < STATISTICAL_OUTPUTS or actual.dtype.kind != "f":
        return 0
    # The outputs of a row may share one rounded factor, so rows are what is independent.
    length = 1 if case.op.family.elementwise or actual.ndim < 3 else actual.shape[-1]
    if actual.size // length < _FEWEST_ROWS:
        return 0
    count = max(_MOST_OUTPUTS // length, _FEWEST_ROWS)
    got, right, scored = (each.reshape(-1, length)[:count] for each in (actual, expected.values, expected.scored))
    with np.errstate(all="ignore"):
        errors = ((got - right) / dtypes.spacing(np.abs(right), expected.dtype)).astype(float)
        near = scored & (np.abs(errors) <= _NEAR_ULP) & (right != 0)
    if abs(_signed_mean(errors, right, near, expected.dtype)) <= BIAS_ULP / 2:
        return 0
    # Equal outputs, as of a broadcast input, share one error, and so count once.
    distinct = np.zeros(right.shape, bool)
    distinct.flat[np.unique(right, return_index=True)[1]] = True
    return _signed_mean(errors, right, near & distinct, expected.dtype)


def _signed_mean(errors: Array, right: Array, near: Array, dtype: str) -> float:
    if near.sum() < STATISTICAL_OUTPUTS:
        return 0
    errors = np.where(near, errors, 0)
    # Towards zero, as dropping bits does; or downwards, as a floor does.
    signed = (errors * np.where(right < 0, -1, 1), errors)
    if not dtypes.is_narrow(dtype):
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
