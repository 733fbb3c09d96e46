"""The error of each element of an output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Compared, Rule, sqnr
from opgauge.dtypes import Array
from opgauge.units import counted
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.directions import is_projected, projected
from opgauge_runner.scoring.expectation import Expected, canonical

LARGEST_ERROR = 1e30  # errors are capped, so that their squares stay finite
# An infinity this near to overflow is an error of that size, not a wrong kind of value.
_OVERFLOW_MARGIN_ULP = 16


class Errors(NamedTuple):
    """Of one output; all of the output's shape."""

    expected: Expected
    actual: Array
    ulp: Array  # 0 where it is not scored or of the wrong kind
    wrong_kind: Array
    wrong_zero_sign: Array


def errors_of(trial: Trial, outcome: Outcome, expected: Sequence[Expected]) -> list[Errors] | str:
    """Or what is wrong with the outputs' shapes."""
    arrays = outcome.arrays
    if len(arrays) != len(expected):
        return f"{counted(len(arrays), 'output')}, expected {len(expected)}"
    if is_projected(trial.case):
        pairs = zip(arrays, (trial.case.shapes[index] for index in trial.case.gradient), strict=True)
        arrays = [projected(array[0])[None] if array.shape[1:] == shape else array for array, shape in pairs]
    for array, wanted in zip(arrays, expected, strict=True):
        if array.shape != wanted.values.shape:
            return f"shape {list(array.shape[1:])}, expected {list(wanted.values.shape[1:])}"
    with np.errstate(all="ignore"):
        wide = [_widened(array, wanted) for array, wanted in zip(arrays, expected, strict=True)]
        if "nan" in outcome.unscored:
            expected = [each._replace(scored=each.scored & ~np.isnan(trial.inputs[0])) for each in expected]
        actuals = wide if trial.case.gradient else canonical(trial.case, wide)
        return [_errors(trial.case, actual, wanted) for actual, wanted in zip(actuals, expected, strict=True)]


def _widened(array: Array, expected: Expected) -> Array:
    if array.dtype.name in (*dtypes.FLOAT8, "bfloat16"):
        array = array.astype(np.float32)
    return array.astype(np.result_type(array, expected.values))


def _errors(case: Case, actual: Array, expected: Expected) -> Errors:
    values, scored = expected.values, expected.scored
    wrong_kind = wrong_sign = np.zeros(values.shape, bool)
    ulp = np.abs(actual - values) / expected.unit
    if dtypes.is_inexact(expected.dtype):
        limits = dtypes.precision(expected.dtype)
        ordinary = np.isfinite(ulp) & (np.abs(values) <= limits.largest)
        if not ordinary.all():
            ulp, wrong_kind = _beyond_the_range(actual, expected, ulp, ordinary)
        if case.op.signed_zero and not case.gradient and actual.dtype.kind == "f":
            wrong_sign = (values == 0) & (actual == 0) & (np.signbit(values) != np.signbit(actual))
    wrong_kind = wrong_kind & scored
    ulp = np.where(scored & ~wrong_kind, np.fmin(ulp, LARGEST_ERROR), 0).astype(np.float64)
    return Errors(expected, actual, ulp, wrong_kind, wrong_sign & scored)


def _beyond_the_range(actual: Array, expected: Expected, ulp: Array, ordinary: Array) -> tuple[Array, Array]:
    values = expected.values
    if actual.dtype.kind == "c":
        return ulp, ~np.isfinite(actual)
    largest = values.dtype.type(dtypes.precision(expected.dtype).largest)
    overflow = largest + dtypes.spacing(np.asarray(largest), expected.dtype) / 2
    same_sign = np.signbit(actual) == np.signbit(values)
    ulp = np.where(np.isinf(actual) & same_sign, np.maximum(overflow - np.abs(values), 0) / expected.unit, ulp)
    ulp = np.where((np.isnan(actual) & np.isnan(values)) | (actual == values), 0, ulp)
    both_finite = np.isfinite(actual) & (np.abs(values) < overflow)
    return ulp, ~(ordinary | both_finite | (ulp <= _OVERFLOW_MARGIN_ULP))


def sqnr_of(errors: Errors) -> float:
    judged = errors.expected.scored & ~errors.wrong_kind
    return round(sqnr(errors.actual[judged], errors.expected.values[judged]), 2)


def gross_outputs(errors: Errors) -> Array:
    """Which outputs are of a wrong kind, or off by more than a sixteenth."""
    dtype = errors.expected.dtype
    limit = max(1 / (16 * dtypes.precision(dtype).eps), 4) if dtypes.is_inexact(dtype) else 0
    return np.asarray(errors.wrong_kind | (errors.ulp > limit))


def allowance(rule: Rule, errors: Errors) -> Array:
    expected = errors.expected
    return rule.allowance(Compared(errors.actual, expected.values, expected.unit, expected.dtype))
