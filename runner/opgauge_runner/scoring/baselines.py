"""Scoring where the expected values are a baseline's, or where there is no one right value."""

from collections.abc import Sequence

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.patterns import least_unit
from opgauge.catalogue.definition import OracleOutput
from opgauge.dtypes import Array
from opgauge.records import Score
from opgauge.verdicts.distributions import difference
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.gradients import least_scale

# On float64 cases the oracle errs about as much as the kernel.
_INEXACT_ORACLE = 4


def unit_and_scored(case: Case, output: OracleOutput, inputs: Sequence[Array]) -> tuple[Array, Array]:
    """An oracle's output's unit of error, and which of its elements have a right value."""
    name, values = output.dtype, output.values
    if not dtypes.is_inexact(name):
        return np.ones(values.shape), output.movement == 0
    size = np.abs(values)
    scored = np.ones(values.shape, bool)
    if case.gradient:
        scored = size < dtypes.precision(name).largest / 4
        size = np.maximum(size, least_scale(case, values[scored]))
    elif case.values == "masked":
        scored = ~np.isnan(values)  # what a row with nothing visible gives is a convention
    elif all(np.isfinite(array.astype(complex)).all() for array in inputs):
        scored = np.isfinite(values)  # outside the op's domain
    movement = 0 if case.values == "near_root" else output.movement
    unit = np.maximum(dtypes.spacing(size, name), np.maximum(movement, least_unit(case, inputs)))
    return unit * (_INEXACT_ORACLE if dtypes.real_part(name) == "float64" else 1), scored


def _verdict(outputs: int, symptom: str, detail: str | None) -> Score:
    if detail is None:
        return Score(within_tolerance=True, outputs=outputs)
    return Score(within_tolerance=False, outputs=outputs, fault="tolerance", symptom=symptom, detail=detail)


def validated(trial: Trial, outcome: Outcome) -> Score:
    assert trial.case.op.validator is not None
    complaint = trial.case.op.validator(trial.case, trial.inputs, outcome.outputs)
    count = sum(each.data.size for each in outcome.outputs[:-1])
    return _verdict(count, "rejected by its validator", complaint and f"its validator says: {complaint}")


def sampled(trial: Trial, outcome: Outcome, samples: Sequence[tuple[str, Array]]) -> Score:
    """A random op's outputs against the baseline's `samples`, whose shapes they have."""
    count = sum(array.size for array in outcome.arrays)
    for array, (dtype, values) in zip(outcome.arrays, samples, strict=True):
        own, theirs = array[0].astype(float), values[0].astype(float)
        if array.dtype.name != dtype:
            detail = f"dtype {array.dtype.name}, expected {dtype}"
            return Score(within_tolerance=False, fault="dtype", symptom=f"a {array.dtype.name} result", detail=detail)
        eps = dtypes.precision(dtype).eps if dtypes.is_inexact(dtype) else 0
        if trial.case.timed:  # one call shows no distribution
            broken = np.isfinite(theirs).all() and not np.isfinite(own).all()
            found = ("NaN or infinity", "some outputs are not finite") if broken else None
        else:
            found = difference(own, theirs, eps)
        if found:
            return _verdict(count, *found)
    return _verdict(count, "", None)
