"""The error of each element of a result, in units of error."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opgauge.numerics.formats import Array, is_inexact, precision, real_part, spacing
from opgauge.numerics.sizes import usual_size

LARGEST_ERROR = 1e30  # errors are capped, so that their squares stay finite
# An infinity this near to overflow is an error of that size, not a wrong kind of value.
_OVERFLOW_MARGIN_ULP = 16
_JUMP_ULP = 16


class Expected(NamedTuple):
    """What one result should be. The arrays all have its shape, with a leading axis for the draws."""

    dtype: str
    values: Array
    unit: Array
    scored: Array
    jump: Array | None = None  # where the inputs lie exactly on a jump or a kink, its height
    signed_zero: bool = False
    any_width: bool = False  # nothing says how wide its integers are
    is_projected: bool = False  # a large gradient's sums along a few directions

    def part(self, start: int, stop: int) -> Expected:
        """Of its elements in order. No array is copied whole."""
        values, unit, scored = (flat_part(each, start, stop) for each in (self.values, self.unit, self.scored))
        return self._replace(values=values, unit=unit, scored=scored, jump=None)


def flat_part(array: Array, start: int, stop: int) -> Array:
    return array.reshape(-1)[start:stop] if array.flags.c_contiguous else np.asarray(array.flat[start:stop])


class Errors(NamedTuple):
    expected: Expected
    actual: Array
    ulp: Array  # 0 where it is not scored or of the wrong kind
    wrong_kind: Array  # NaN, infinite or finite where something else was expected
    wrong_zero_sign: Array

    @property
    def gross(self) -> Array:
        """Which are of a wrong kind, or off by more than a sixteenth."""
        dtype = self.expected.dtype
        limit = max(1 / (16 * precision(dtype).eps), 4) if is_inexact(dtype) else 0
        return np.asarray(self.wrong_kind | (self.ulp > limit))


def errors_of(actual: Array, expected: Expected) -> Errors:
    values, scored = expected.values, expected.scored
    wrong_kind = wrong_sign = np.zeros(values.shape, bool)
    with np.errstate(all="ignore"):
        if values.dtype.kind not in "fc":
            # No float holds every 64-bit integer, so a difference must not be rounded away.
            ulp = np.maximum(np.abs(actual.real.astype(float) - values.astype(float)), actual != values)
            ulp = np.where(ulp < expected.unit, 0, np.nan_to_num(ulp, nan=LARGEST_ERROR))
        else:
            actual = actual.astype(np.result_type(actual, values), copy=False)
            ulp = np.abs(actual - values) / expected.unit
            ordinary = np.isfinite(ulp) & (np.abs(values) <= precision(expected.dtype).largest)
            if not ordinary.all():
                ulp, wrong_kind = _beyond_the_range(actual, expected, ulp, ordinary)
            if expected.signed_zero and actual.dtype.kind == "f":
                wrong_sign = (values == 0) & (actual == 0) & (np.signbit(values) != np.signbit(actual)) & scored
        wrong_kind = wrong_kind & scored
        ulp = np.where(scored & ~wrong_kind, np.fmin(ulp, LARGEST_ERROR), 0).astype(np.float64, copy=False)
    return Errors(expected, actual, ulp, wrong_kind, wrong_sign)


def _beyond_the_range(actual: Array, expected: Expected, ulp: Array, ordinary: Array) -> tuple[Array, Array]:
    values = expected.values
    if actual.dtype.kind == "c":
        return ulp, ~np.isfinite(actual)
    largest = values.dtype.type(precision(expected.dtype).largest)
    overflow = largest + spacing(np.asarray(largest), expected.dtype) / 2
    same_sign = np.signbit(actual) == np.signbit(values)
    ulp = np.where(np.isinf(actual) & same_sign, np.maximum(overflow - np.abs(values), 0) / expected.unit, ulp)
    ulp = np.where((np.isnan(actual) & np.isnan(values)) | (actual == values), 0, ulp)
    both_finite = np.isfinite(actual) & (np.abs(values) < overflow)
    return ulp, ~(ordinary | both_finite | (ulp <= _OVERFLOW_MARGIN_ULP))


def least_jump(expected: Expected) -> Array | float:
    """Smaller steps in a function count as its rounding."""
    if not is_inexact(expected.dtype):
        return 0
    dtype = "float32" if real_part(expected.dtype) == "float64" else expected.dtype  # a nudge is no step there
    least = _JUMP_ULP * spacing(np.maximum(np.abs(expected.values), usual_size(expected.values)), dtype)
    # Where terms cancel throughout, the values are only the oracle's own rounding, which any nudge changes.
    return np.asarray(np.fmax(least, expected.unit / 1024))
