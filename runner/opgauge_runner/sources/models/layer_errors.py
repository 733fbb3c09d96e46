"""How far a layer's results lie from the oracle's, and whether that is a fault.

A layer sums many terms, and an output near zero is no more exact than its neighbours. So the unit of error is the
dtype's spacing at the largest of: the value, the RMS of its row, and that of its tensor's median row.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opgauge.numerics.bias import bias_of
from opgauge.numerics.distances import Distance, distance, pooled
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, is_narrow, precision, spacing
from opgauge.numerics.sizes import median_size
from opgauge.records import Score
from opgauge.thresholds import PERFECT_RMS
from opgauge.thresholds import THRESHOLDS as T
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Facts
from opgauge_runner.probe.models.tape import are_equal
from opgauge_runner.scoring.distance_scores import score_of

PERFECT = Score(within_tolerance=True, max_error=0, rms_error=0)
_MASKED = -9984.0  # -1e4 in bfloat16, the mildest stand-in for -inf that attention masks use
_BLOCK = 1 << 15  # elements, so that the temporaries stay in the processor's cache


def layer_facts(dtype: str, *, usual: bool = True) -> Facts:
    """What is not `usual` is held to gross errors alone: a size that nobody chose, or the sum of many layers'."""
    return Facts(accumulates=True, costly=True, usual=usual, narrow=is_narrow(dtype))


def eps_judged(dtype: str) -> float:
    return precision(dtype).eps * (2.0**T.unjudged_float64_bits if dtype == "float64" else 1)


def other_function(dtype: str) -> float:
    """The relative error beyond which a layer computes another function, and not merely with another precision."""
    return max(T.other_function, T.imprecise * eps_judged(dtype))


class LayerErrors(NamedTuple):
    """Of one result, over any number of calls."""

    distance: Distance
    dtype: str  # the model's
    exact: bool = False  # integers, or a mask
    bias: float | None = None

    @property
    def relative(self) -> float:
        """The RMS error."""
        found, count = self.distance, max(self.distance.outputs, 1)
        mean_square = found.gross if self.exact else found.squares * eps_judged(self.dtype) ** 2
        return float((mean_square / count) ** 0.5)

    @property
    def is_gross(self) -> bool:
        return self.relative > other_function(self.dtype)

    @property
    def is_noise(self) -> bool:
        """Where the right value is zero by cancellation, as the gradient of a bias before a norm is, all are wrong."""
        return not self.exact and self.relative > max(T.noise, T.imprecise * eps_judged(self.dtype))

    def of_plain_code(self, *, is_of_a_weight: bool) -> "LayerErrors":
        """From those of ideal arithmetic."""
        narrow = T.over_ideal_narrow_weights if is_of_a_weight else T.over_ideal_narrow
        found, times = self.distance, narrow if is_narrow(self.dtype) else T.over_ideal
        squares = max(found.squares, found.outputs * PERFECT_RMS**2) * times**2
        return self._replace(distance=found._replace(squares=squares, max_error=found.max_error * times))

    def score(self, right: "LayerErrors | None", facts: Facts) -> Score:
        """With a fault where it would fail a first run beside what a `right` layer gives, or else a perfect one."""
        found, passed = self.distance, self._score(passed=True)
        if self.exact:
            flips = max(
                T.flipped_share * found.outputs,
                2 * (found.outputs > 16),
                T.drift * (right.distance.gross if right else 0),
            )
            return self._score(passed=False) if found.gross > flips else passed.model_copy(update=_EXACT)
        bar = right._score(passed=True) if right else PERFECT
        return (
            self._score(passed=False) if found.wrong_kind or worsening(bar, passed, facts, first_run=True) else passed
        )

    def _score(self, *, passed: bool) -> Score:
        score = score_of(self.distance, passed=passed, exact=self.exact)
        return score.model_copy(update={"bias": self.bias} if passed else {"gross": self.distance.gross})


_EXACT = {"max_error": 0.0, "rms_error": 0.0, "max_absolute_error": 0.0}  # a flip or two is no drift


def pooled_errors(parts: Sequence[LayerErrors]) -> LayerErrors:
    return parts[0]._replace(
        distance=pooled([each.distance for each in parts]), exact=any(each.exact for each in parts)
    )


@np.errstate(all="ignore")
def layer_errors(
    actual: Array, right: Array, dtype: str, size_of_zeros: Callable[[], float] = lambda: 1.0, *, bias: bool = False
) -> LayerErrors:
    """`size_of_zeros` gives the size at which a tensor that should be all zeros is measured."""
    actual = actual.reshape(right.shape)
    if right.dtype.kind != "f" or not right.size:
        return LayerErrors(distance(actual, expected_of(right, dtype)), dtype, exact=True)
    sizes = _row_sizes(right)
    if sizes is None:  # an additive mask: any stand-in for -inf is as good
        alike = np.where(right == 0, actual == 0, actual <= _MASKED)
        found = distance(np.where(alike, right, actual), expected_of(right, dtype))
        return LayerErrors(found._replace(wrong_kind=0, gross=int(np.count_nonzero(~alike))), dtype, exact=True)
    if are_equal(actual, right) and np.isfinite(right).all():  # as where a layer only hands a tensor on
        return LayerErrors(Distance(right.size), dtype)
    sizes = np.maximum(sizes, median_size(sizes) or size_of_zeros())
    parts, mean = [], None
    for start, got, expected in _blocks(actual, right, sizes, dtype):
        parts.append(distance(got, expected, start=start, whole=right.shape))
        if bias and is_narrow(dtype) and not start:
            mean = bias_of(got, expected, got.shape[1])
    return LayerErrors(pooled(parts), dtype, bias=mean)


@np.errstate(all="ignore")
def expected_of(right: Array, dtype: str) -> Expected:
    """Of a whole tensor."""
    sizes = _row_sizes(right) if right.dtype.kind == "f" and right.size else None
    if sizes is None:
        return Expected(right.dtype.name, right, np.ones(right.shape), np.ones(right.shape, bool))
    unit = _unit(_rows(right), np.maximum(sizes, median_size(sizes) or 1), dtype)
    return Expected(dtype, right, unit.reshape(right.shape), ~np.isnan(right))


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1] if array.ndim else 1)


def _row_sizes(right: Array) -> Array | None:
    """The RMS of each row. None for an additive mask."""
    rows = _rows(right)
    squares = np.matmul(rows[:, None], rows[:, :, None]).reshape(-1)
    if not squares.max() < _MASKED**2:
        if ((rows <= _MASKED) | (rows == 0)).all():
            return None
        squares = np.square(np.where(np.abs(rows) < 1e18, rows, 0), dtype=float).sum(axis=1)
    return np.asarray(np.sqrt(squares / rows.shape[1]).astype(rows.dtype))


def _unit(rows: Array, sizes: Array, dtype: str) -> Array:
    unit = spacing(np.fmax(np.abs(rows), sizes[:, None]), dtype)
    return unit * (eps_judged(dtype) / precision(dtype).eps) if dtype == "float64" else unit


def _blocks(actual: Array, right: Array, sizes: Array, dtype: str) -> Iterator[tuple[int, Array, Expected]]:
    got, wanted, lowest = _rows(actual), _rows(right), -0.99 * precision(dtype).largest
    step = max(_BLOCK // wanted.shape[1], 8)
    for start in range(0, len(wanted), step):
        own, values = got[start : start + step], wanted[start : start + step]
        scored = values > lowest
        if not scored.all():  # a masked score may be any dtype's lowest, and an oracle's NaN judges nothing
            scored |= (values <= lowest) & ~(own <= lowest)
        unit = _unit(values, sizes[start : start + step], dtype)
        yield start * wanted.shape[1], own, Expected(dtype, values, unit, scored)
