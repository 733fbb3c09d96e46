"""How far a layer's tensor lies from the oracle's. NumPy alone does this, so the device cannot bend the measure.

A layer sums many terms, and an output near zero is no more exact than its neighbours. So the unit is the dtype's
spacing at the largest of: the value, the RMS of its row, and the mean magnitude of its tensor.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Nothing more precise than float64 runs a model, so its last ten bits are not judged.
EPS = {"float64": 2.0**-42, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_SMALLEST_NORMAL = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-14, "bfloat16": 2.0**-126}
_MASKED = -9984.0  # -1e4 in bfloat16, the mildest stand-in for -inf that attention masks use
_CHUNK = 1 << 16  # elements, so that the temporaries stay in the processor's cache
_LARGEST_ERROR = 1e15


class Expected(NamedTuple):
    values: NDArray[Any]
    scales: NDArray[Any]  # for each row; none where the values are exact
    is_mask: bool = False  # an additive attention mask, as where it is set: any stand-in for -inf is as good


def _rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, array.shape[-1] if array.ndim and array.size else 1)


def stored(exact: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A copy that is precise enough to judge the dtype by."""
    is_wide = exact.dtype.kind != "f" or dtype == "float64"
    return exact.astype(exact.dtype if is_wide else np.float32, order="C")


def are_equal(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return np.array_equal(one.flat[:16], other.flat[:16]) and np.array_equal(one, other)


def expectation(
    exact: NDArray[Any], dtype: str, scale_of_zeros: float = 1.0, values: NDArray[Any] | None = None
) -> Expected:
    """`values` is what `stored` gives, where that is at hand."""
    values = stored(exact, dtype) if values is None else values
    if exact.dtype.kind != "f" or not exact.size:
        return Expected(values, np.empty(0, values.dtype))
    rows = _rows(values)
    step = max(_CHUNK // rows.shape[1], 1)
    squares, total, ones = np.empty(len(rows)), 0.0, np.ones(rows.shape[1], rows.dtype)
    for start in range(0, len(rows), step):
        part = np.abs(rows[start : start + step])
        squares[start : start + step] = np.matmul(part[:, None], part[:, :, None]).ravel()
        total += float((part @ ones).sum())
    if squares.max() >= _MASKED**2 or not math.isfinite(total):
        masked = exact <= _MASKED
        if (masked | (exact == 0)).all():
            return Expected(masked, np.empty(0, bool), is_mask=True)
        # The lowest float64 stands for the lowest of any dtype, as in masked scores.
        largest = np.finfo(values.dtype).max
        values = np.where(np.isfinite(exact), values.clip(-largest, largest), values)
        ordinary = _rows(np.where(np.abs(exact) < 1e18, np.abs(exact), 0))
        squares, total = np.square(ordinary).sum(axis=1), float(ordinary.sum())
    floor = max(total / values.size or scale_of_zeros, _SMALLEST_NORMAL[dtype])
    return Expected(values, np.maximum(np.sqrt(squares / rows.shape[1]), floor).astype(values.dtype))


def is_masked(actual: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(actual <= _MASKED)


class Tally:
    """The errors of one tensor of one layer, over all the layer's calls."""

    def __init__(self, dtype: str) -> None:
        self._eps = EPS[dtype]
        self._lowest = -65504.0 if dtype == "float16" else -3.38e38
        self._squares = self._largest = 0.0
        self._count = self._wrong_kind = 0
        self.worst = ""
        self._is_exact = False
        self._is_narrow = dtype in ("float16", "bfloat16")
        self._signed, self._nonzero, self._rows = 0.0, 0, 0

    def add(self, actual: NDArray[Any], expected: Expected) -> None:
        values = expected.values
        actual = actual.reshape(values.shape)
        self._count += values.size
        if expected.scales.size and are_equal(actual, values):  # as where a layer only hands a tensor on
            return
        if not expected.scales.size:
            unmasked = np.where(values, 0, actual) if expected.is_mask else 0
            self._add_exact((is_masked(actual) != values) | (unmasked != 0) if expected.is_mask else actual != values)
            return
        got, wanted = _rows(actual), _rows(values)
        step = max(_CHUNK // wanted.shape[1], 1)
        if self._is_narrow:
            self._add_bias(got[:step], wanted[:step])
        for start in range(0, len(wanted), step):
            rows = slice(start, start + step)
            unit = np.abs(wanted[rows])
            np.maximum(unit, expected.scales[rows, None], out=unit)
            error = np.subtract(got[rows], wanted[rows], dtype=unit.dtype)
            error = np.divide(error, unit, out=error).reshape(-1)
            squares = float(np.dot(error, error))
            has_wrong_kind = False
            if not squares < 0.25:  # also where it is NaN
                error, has_wrong_kind = self._beyond_the_range(got[rows].reshape(-1), wanted[rows].reshape(-1), error)
                squares = float(np.dot(error, error))
            self._squares += squares
            largest = max(float(error.max()), -float(error.min()))
            if largest > self._largest and not self._wrong_kind and not has_wrong_kind:
                flat = start * wanted.shape[1] + int(np.abs(error).argmax())
                index = [int(each) for each in np.unravel_index(flat, values.shape)]
                self.worst = f"got {actual[tuple(index)]:.9g} at {index}, expected {values[tuple(index)]:.9g}"
            self._largest = max(self._largest, largest)

    def _add_bias(self, got: NDArray[Any], wanted: NDArray[Any]) -> None:
        """Away from zero is positive. The spacing at a value is 0.72 of eps times the value, on average."""
        signed = (got - wanted) / (wanted * (0.72 * self._eps))
        signed = signed[np.isfinite(signed) & (np.abs(wanted) > _SMALLEST_NORMAL["float16"])]
        self._signed += float(signed.clip(-1.5, 1.5).sum())
        self._nonzero += signed.size
        self._rows += len(wanted)

    def _beyond_the_range(self, got: NDArray[Any], wanted: NDArray[Any], error: NDArray[Any]) -> tuple[Any, bool]:
        both_lowest = (got <= self._lowest) & (wanted <= self._lowest)
        both_nan = np.isnan(got) & np.isnan(wanted)
        self._count -= int(both_nan.sum())  # an oracle that gives no number judges nothing
        agree = (got == wanted) | both_nan | both_lowest
        wrong = ~agree & ~(np.isfinite(got) & np.isfinite(wanted))
        if wrong.any() and not self._wrong_kind:
            self.worst = f"got {got[wrong][0]:.9g}, expected {wanted[wrong][0]:.9g}"
        self._wrong_kind += int(wrong.sum())
        bounded = np.nan_to_num(error.astype(np.float64)).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
        return np.where(agree | wrong, 0, bounded), bool(wrong.any())

    def _add_exact(self, wrong: NDArray[Any]) -> None:
        self._is_exact = True
        self._squares += float(np.count_nonzero(wrong))
        self.worst = f"{int(self._squares):,} of {self._count:,} values differ"

    def summary(self) -> dict[str, Any]:
        mean_square = self._squares / max(self._count - self._wrong_kind, 1)
        # Rounding can flip a rare choice between near ties, so exact values count by the percentage that differs.
        rms, largest = (100 * mean_square,) * 2 if self._is_exact else (mean_square**0.5, self._largest)
        unit = 1.0 if self._is_exact else self._eps
        return {
            "rms": rms / unit,
            "max": largest / unit,
            "relative": mean_square**0.5,
            "outputs": self._count,
            "wrong_kind": self._wrong_kind,
            "exact": self._is_exact,
            "worst": self.worst,
            # A row may share one rounded factor, as in a norm, so it takes many rows to show a bias.
            "bias": self._signed / self._nonzero if self._rows >= 32 and self._nonzero >= 1024 else None,
        }
