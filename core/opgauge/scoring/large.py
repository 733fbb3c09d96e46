"""Scoring a large call a few rows at a time, so that no float64 copy of it stands. Its small twins get the rest."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opgauge.calls.layouts import CONTIGUOUS
from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.tolerances import Sqnr, Tolerance
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, is_narrow, spacing
from opgauge.numerics.sizes import quartile_size, relative_distance
from opgauge.records import Score
from opgauge.scoring.score import scores_of, short
from opgauge.thresholds import THRESHOLDS

_LARGE = 2**19  # elements of all operands
_BLOCK = 2**17
_SAME_RESULTS = 0.05  # the relative distance within which plain code's whole call bears out its parts


def is_large(case: Case) -> bool:
    """And on ordinary values, where one rounding of a typical output is a fair unit of error."""
    is_plain = case.values in ("normal", GIVEN) and case.upstream_layout == CONTIGUOUS and case.draws == 1
    return bool(case.size > _LARGE and is_plain and case.op.signature and case.op.oracle.has_values)


def is_plainly_right(case: Case, score: Score) -> bool:
    """So that no finer unit of error, and no bar, could fail it."""
    limits = THRESHOLDS.imprecise_narrow if is_narrow(case.dtype) else THRESHOLDS.imprecise_elementwise
    largest = THRESHOLDS.gross_narrow if is_narrow(case.dtype) else THRESHOLDS.dominant
    return not score.fault and (score.rms_error or 0) <= limits and (score.max_error or 0) <= largest


def rough_scores(trial: Trial, sides: Sequence[Results], tolerance: Tolerance) -> list[dict[str, Score]] | None:
    """None unless each side is plainly right."""
    if not isinstance(tolerance, Sqnr) and not any(each.failure or each.damage or each.changed for each in sides):
        for split in _splits(trial):
            with suppress(OpgaugeError):  # the oracle takes no such parts
                if found := _scores_by_rows(trial, sides, tolerance, split):
                    return found
    return None


class _Split(NamedTuple):
    axis: int  # of the arrays, after that of the draws
    rows: int
    step: int
    operands: Collection[int]  # those that have the rows

    def part(self, array: Array, start: int) -> Array:
        return array[(*[slice(None)] * self.axis, slice(start, start + self.step))]


def _splits(trial: Trial) -> Iterator[_Split]:
    """The ways in which the call may be one of independent rows; last, as a whole."""
    case = trial.case
    axis = next((at for at, length in enumerate(case.shapes[0][:-1]) if length > 1), None)
    if axis is not None and (case.op.oracle.has_autograd or not case.gradient):
        leading = case.shapes[0][: axis + 1]
        alike = [at for at, shape in enumerate(case.argument_shapes) if shape[: axis + 1] == leading]
        for operands in dict.fromkeys(
            [tuple(at for at in alike if case.shapes[at][axis + 1 :] or at == 0), (0,), (*alike,)]
        ):
            own = sum(math.prod(case.shapes[at]) for at in operands)
            # An odd number, so that no kernel's own tiles could end where these do.
            step = max(_BLOCK, case.size - own) * leading[-1] // own | 1
            if step < leading[-1] and not set(case.call.written) - set(operands):
                yield _Split(axis + 1, leading[-1], step, operands)
    yield _Split(0, 1, 1, ())


def _scores_by_rows(
    trial: Trial, sides: Sequence[Results], tolerance: Tolerance, split: _Split
) -> list[dict[str, Score]] | None:
    case, oracle = trial.case, trial.case.op.oracle
    # The gradient of an operand that all rows share is the sum of theirs.
    summed = [
        name for at, name in zip(case.gradient, case.call.gradient_names, strict=True) if at not in split.operands
    ]
    summed = summed if split.operands else []
    sums: dict[str, Expected] = {}
    parts: list[list[dict[str, Score]]] = [[] for _ in sides]

    def holds(own: Trial, expected: Mapping[str, Expected], start: int | None) -> bool:
        for results, found in zip(sides, parts, strict=True):
            arrays = {
                name: each if start is None else each._replace(data=split.part(each.data, start))
                for name, each in results.arrays.items()
                if (name in summed) == (start is None)
            }
            found.append(scores_of(own, replace(results, arrays=arrays), expected, tolerance))
        return all(is_plainly_right(case, each) for found in parts for each in found[-1].values())

    if any(each.data.ndim <= split.axis for name, each in sides[-1].arrays.items() if name not in summed):
        return None
    for start in range(0, split.rows, split.step):
        own = _rows_of(trial, split, start, sides[-1])
        expected = oracle.expected(own, rough=True)
        for name in summed:
            each = expected.pop(name)
            sums[name] = each._replace(values=each.values + sums[name].values) if name in sums else each
        if not holds(own, expected, start):
            return None
    sums = {name: each._replace(unit=_sum_unit(each)) for name, each in sums.items()}
    if (sums and not holds(trial, sums, None)) or (split.operands and not _plain_agrees(trial, sides[-1])):
        return None
    return [{name: _joined([each[name] for each in own if name in each]) for name in sides[-1].arrays} for own in parts]


def _rows_of(trial: Trial, split: _Split, start: int, results: Results) -> Trial:
    case, count = trial.case, len(trial.case.operands)
    if not split.operands:
        return trial
    inputs = [split.part(each, start) if at in split.operands else each for at, each in enumerate(trial.inputs[:count])]
    if case.gradient:  # the upstream gradient repeats its values through each output
        first = next(iter(results.arrays.values())).data
        inputs.append(np.roll(trial.inputs[-1], -start * (first.size // split.rows), -1))
    operands = (each._replace(shape=own.shape[1:]) for each, own in zip(case.operands, inputs, strict=False))
    return trial.changed(inputs, operands=tuple(operands), origin="moved")


def _sum_unit(expected: Expected) -> Array:
    return spacing(np.maximum(np.abs(expected.values), quartile_size(expected.values)), expected.dtype)


def _plain_agrees(trial: Trial, results: Results) -> bool:
    """A row's results may depend on how many rows there are, which only the whole call shows."""
    forward = trial.changed(trial.inputs[: len(trial.case.operands)], gradient=())
    plain = trial.case.op.oracle.plain(forward)
    if plain is None or plain.failure or not plain.arrays.keys() <= results.arrays.keys():
        return False
    pairs = ((each, results.arrays[name]) for name, each in plain.arrays.items())
    return all(
        one.data.shape == other.data.shape and relative_distance(_sample(one), _sample(other)) < _SAME_RESULTS
        for one, other in pairs
    )


def _sample(tensor: Tensor) -> Array:
    return tensor._replace(data=tensor.data.reshape(-1)[:: tensor.data.size // _BLOCK | 1]).numbers()


def _joined(parts: Sequence[Score]) -> Score:
    outputs = sum(each.outputs for each in parts)
    squares = sum(each.outputs * (each.rms_error or 0) ** 2 for each in parts)
    figures = {
        "outputs": outputs,
        "unscored": sum(each.unscored for each in parts),
        "rms_error": short((squares / max(outputs, 1)) ** 0.5),
        "bias": parts[0].bias,
    }
    return max(parts, key=lambda each: each.max_error or 0).model_copy(update=figures)
