"""What a kernel is compared with its bar on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import CONTIGUOUS, GIVEN
from opgauge.cases.inputs import make_inputs
from opgauge.cases.reference_values import evaluate
from opgauge.dtypes import Array
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.expectation import Expected
from opgauge_runner.scoring.score import errors_of, gross_outputs, typical_size


def beside_bar(trial: Trial, expected: Sequence[Expected], bar: Outcome, head: Outcome) -> tuple[list[Expected], int]:
    """The expected values without those that both get wrong, and how many those are."""
    case = trial.case
    # A catalogue op in float32 has a tolerance that right code meets in its tails too.
    if case.op.oracle or dtypes.is_narrow(case.dtype):
        expected = _with_floor(trial, expected)
    if case.op.oracle:  # a NaN is where the baseline's formula gives out, and says nothing of the op
        expected = [each._replace(scored=each.scored & ~np.isnan(each.values)) for each in expected]
    theirs, ours = (errors_of(trial, outcome, expected) for outcome in (bar, head))
    if isinstance(theirs, str) or isinstance(ours, str):
        return list(expected), 0
    narrowed, count = [], 0
    for each, own, other in zip(expected, map(gross_outputs, theirs), map(gross_outputs, ours), strict=True):
        # Where both overflow, the edge may lie a little further in.
        is_edge = own.any() and (other & ~own).sum() <= own.sum() / 2 + 2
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


def _rms(values: Array) -> float:
    sizes = np.abs(values.astype(complex if values.dtype.kind == "c" else float))
    sizes = sizes[np.isfinite(sizes)]
    # Without the largest hundredth, which in a quotient or an exponential outweighs all the rest.
    return float(np.sqrt(np.mean(np.minimum(sizes, np.quantile(sizes, 0.99)) ** 2))) if sizes.size else 0.0
