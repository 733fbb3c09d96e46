"""Outputs that have no right value, because the order of evaluation or a convention decides them."""

import numpy as np

from opgauge.catalogue.definition import Evaluation
from opgauge.numerics.formats import Array, is_narrow, precision


def _finite_magnitudes(inputs: Array) -> Array:
    if inputs.dtype.kind not in "fc":
        return inputs
    return np.where(np.isfinite(inputs), np.abs(inputs), 0)


def _accumulator_limit(dtype: str) -> float:
    return precision("float32" if is_narrow(dtype) else dtype).largest


def sum_may_overflow(case: Evaluation) -> Array:
    """For sums of products: the terms' magnitudes add up past the largest value."""
    return np.asarray(case.call(*map(_finite_magnitudes, case.inputs)) >= precision(case.dtype).largest)


def mean_may_overflow(case: Evaluation) -> Array:
    total = case.call(*map(_finite_magnitudes, case.inputs)) * case.terms
    return np.asarray(total >= _accumulator_limit(case.dtype))


def deviations_may_overflow(case: Evaluation) -> Array:
    """For var and std: a row holds a term so large that its sum, or that of its squares, may overflow."""
    limit = _accumulator_limit(case.dtype) / max(case.terms, 1)
    values = case.inputs[0]
    # A NaN marks each output that such a term reaches.
    reached = np.isnan(case.call(np.where(_finite_magnitudes(values) >= limit, np.nan, 0.0)))
    return np.asarray(reached | (case.call(values) >= limit))


def product_may_leave_range(case: Evaluation) -> Array:
    """The large factors alone overflow, or the small ones alone underflow."""
    limits = precision(case.dtype)
    size = _finite_magnitudes(case.inputs[0])
    large = case.call(np.where(size > 1, size, 1))
    small = case.call(np.where((size < 1) & (size > 0), size, 1))
    return np.asarray((large >= limits.largest) | (small < limits.smallest_normal))


def row_has_infinite_weight(case: Evaluation) -> Array:
    """For softmax: beside +inf, one formula gives NaN and another 0."""
    marks = np.where(np.isposinf(case.inputs[0]), np.nan, 0.0)
    return np.asarray(np.isnan(case.call(marks, *case.inputs[1:])))


def input_is_infinite(case: Evaluation) -> Array:
    return np.asarray(np.any(np.broadcast_arrays(*map(np.isinf, case.inputs)), axis=0))


def at_minus_infinity(case: Evaluation) -> Array:
    """For x times a gate: the limit is 0, and the defining formula gives NaN."""
    return np.asarray(np.isneginf(case.inputs[0]))
