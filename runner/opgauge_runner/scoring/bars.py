"""What a kernel is compared with its bar on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import CONTIGUOUS, GIVEN
from opgauge.cases.input_classes import ORDINARY
from opgauge.cases.inputs import make_inputs
from opgauge.cases.reference_values import evaluate
from opgauge.dtypes import Array
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.errors import errors_of, gross_outputs
from opgauge_runner.scoring.expectation import Expected, canonical
from opgauge_runner.scoring.score import typical_size

_JITTERS, _ROUNDINGS = 8, 4
_SATURATING = ("large", "offset", "dominant", "spread", "constant")


@np.errstate(all="ignore")
def beside_bar(trial: Trial, expected: Sequence[Expected], bar: Outcome, head: Outcome) -> tuple[list[Expected], int]:
    """The expected values without those that both get wrong, and how many those are."""
    case = trial.case
    # A catalogue op in float32 has a tolerance that right code meets in its tails too.
    if case.op.oracle or dtypes.is_narrow(case.dtype):
        expected = _with_floor(trial, expected)
    if case.op.oracle:  # a NaN is where the baseline's formula gives out, and says nothing of the op
        expected = [each._replace(scored=each.scored & ~np.isnan(each.values)) for each in expected]
    if case.op.conditioned and not case.gradient and case.values not in ORDINARY:
        expected = _for_any_order(trial, expected)
    theirs, ours = (errors_of(trial, outcome, expected) for outcome in (bar, head))
    if isinstance(theirs, str) or isinstance(ours, str):
        return list(expected), 0
    narrowed, count = [], 0
    for each, own, other in zip(expected, map(gross_outputs, theirs), map(gross_outputs, ours), strict=True):
        # Where both overflow, the edge may lie a little further in.
        is_edge = own.any() and (other & ~own).sum() <= own.sum() / 2 + 2 * (case.values not in ORDINARY)
        narrowed.append(each._replace(scored=each.scored & ~(own | other if is_edge else own)))
        count += int((own & other).sum())
    return narrowed, count


def _with_floor(trial: Trial, expected: Sequence[Expected]) -> list[Expected]:
    """An error below one rounding of the op's usual output is harmless, however small the value that has it."""
    case = trial.case
    usual = [0.0] * len(expected)
    if case.values in (GIVEN, "normal"):
        usual = [_rms(each.values) for each in expected]
    elif not case.gradient and case.literal is None:
        operands = tuple(operand._replace(layout=CONTIGUOUS) for operand in case.operands)
        ordinary = replace(case, values="normal", operands=operands, draws=1)
        usual = [_rms(each) for each in evaluate(ordinary, make_inputs(ordinary))]
        if not case.op.oracle:
            usual = [min(each, typical_size(trial.inputs[0])) for each in usual]
    return [
        each._replace(
            unit=np.maximum(each.unit, dtypes.spacing(np.array(max(size, typical_size(each.values))), each.dtype))
        )
        if dtypes.is_inexact(each.dtype)
        else each
        for each, size in zip(expected, usual, strict=True)
    ]


def _for_any_order(trial: Trial, expected: Sequence[Expected]) -> list[Expected]:
    """The bar is one way to compute the op. On extreme inputs, others that are as right go wrong in other places."""
    case, expected = trial.case, list(expected)
    if case.dtype not in dtypes.FLOATS:
        return expected

    def outputs(change: Callable[[Array], Array]) -> list[Array]:
        pairs = zip(case.operands, trial.inputs, strict=True)
        inputs = [change(array.astype(float)) if each.dtype in dtypes.FLOATS else array for each, array in pairs]
        return canonical(case, evaluate(case, inputs))

    # A sum overflows where a running mean does not.
    limit = dtypes.precision("float32" if dtypes.is_narrow(case.dtype) else case.dtype).largest / max(case.terms, 2)
    floats = [array.astype(float) for array in trial.inputs if array.dtype.name in dtypes.FLOATS]
    if any((np.isfinite(array) & (np.abs(array) > limit)).any() for array in floats):
        tainted = outputs(lambda array: np.where(np.isfinite(array) & (np.abs(array) > limit), np.nan, array))
        expected = [
            each._replace(scored=each.scored & ~(np.isnan(other.astype(float)) & np.isfinite(each.values)))
            for each, other in zip(expected, tainted, strict=True)
        ]
    # Scores that are rounded to 16 bits can change which of two is the larger, and a saturated softmax with them.
    rng, size = np.random.default_rng(0), _ROUNDINGS * dtypes.precision(case.dtype).eps / 2
    for _ in range(_JITTERS if dtypes.is_narrow(case.dtype) and case.values in _SATURATING else 0):
        moved = outputs(lambda array: array * (1 + size * rng.standard_normal(array.shape)))
        distances = [
            np.nan_to_num(np.abs(other - each.values), posinf=0) for each, other in zip(expected, moved, strict=True)
        ]
        expected = [
            each._replace(unit=np.maximum(each.unit, distance / _ROUNDINGS))
            for each, distance in zip(expected, distances, strict=True)
        ]
    return expected


def _rms(values: Array) -> float:
    sizes = np.abs(values.astype(complex if values.dtype.kind == "c" else float))
    sizes = sizes[np.isfinite(sizes)]
    # Without the largest hundredth, which in a quotient or an exponential outweighs all the rest.
    return float(np.sqrt(np.mean(np.minimum(sizes, np.quantile(sizes, 0.99)) ** 2))) if sizes.size else 0.0
