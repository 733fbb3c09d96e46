"""Detail on a case that failed or changed, for a person to look at."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from opgauge.cases.trial import Trial
from opgauge.evidence import Bin, Element, ErrorMap, Histogram, MagnitudeOf, Magnitudes, SideEvidence
from opgauge.numerics.errors import Errors
from opgauge.numerics.formats import Array
from opgauge.scoring.faults import Elements, number_text

_WORST_KEPT = 8
_MAGNITUDE_BINS = 48
# Wide enough to give each element of the usual rows of 67 a cell, so that a vector's tail stands out.
_MAP_ROWS, _MAP_COLUMNS = 16, 72
HISTOGRAM_EDGES = (0.0, *(2.0**power for power in range(-2, 25)))


def error_evidence(trial: Trial, errors: Sequence[Errors]) -> dict[str, Any]:
    counts = np.zeros(len(HISTOGRAM_EDGES), int)
    for each in errors:
        counts += np.histogram(each.ulp[each.expected.scored & ~each.wrong_kind], [*HISTOGRAM_EDGES, np.inf])[0]
    worst = [element for output, each in enumerate(errors) for element in _worst(trial, output, each)]
    evidence = SideEvidence(worst=worst, histogram=Histogram(edges=list(HISTOGRAM_EDGES), counts=counts.tolist()))
    if filled := [output for output, each in enumerate(errors) if each.ulp.size]:
        output = max(filled, key=lambda output: _badness(errors[output]).max())
        places = {"magnitude": _by_magnitude(trial, errors[output]), "map": _by_place(output, errors[output])}
        evidence = evidence.model_copy(update=places)
    return evidence.stored()


def _badness(errors: Errors) -> Array:
    return np.where(errors.wrong_kind, np.inf, errors.ulp)


def _brief(error: float) -> float | None:
    return float(f"{error:.3g}") if error < math.inf else None


def _worst(trial: Trial, output: int, errors: Errors) -> Iterator[Element]:
    badness, dtype = _badness(errors).reshape(-1), errors.expected.dtype
    for flat in np.argsort(-badness, kind="stable")[:_WORST_KEPT]:
        if badness[flat] > 0:
            actual, index = errors.actual.flat[flat], np.unravel_index(flat, errors.ulp.shape)
            yield Element(
                output=output,
                index=[int(each) for each in index[1:]],
                inputs=Elements(trial, errors, errors.ulp.shape).inputs_at(int(flat))
                or _input_in_place(trial, errors, index),
                actual=number_text(actual, dtype if np.isfinite(actual) else "float32"),
                expected=number_text(errors.expected.values.flat[flat], dtype),
                error=float(badness[flat]) if badness[flat] < math.inf else None,
            )


def _keeps_places(trial: Trial, errors: Errors) -> bool:
    """As in a softmax, a norm or a scan. A product of square matrices only looks so."""
    return bool(trial.inputs) and trial.inputs[0].shape == errors.ulp.shape and not trial.case.op.family.flops


def _input_in_place(trial: Trial, errors: Errors, index: tuple[Any, ...]) -> list[str]:
    return [number_text(trial.inputs[0][index], trial.case.operands[0].dtype)] if _keeps_places(trial, errors) else []


def _sizes(array: Array) -> Array:
    return np.asarray(np.abs(array if array.dtype.kind == "c" else array.astype(np.float64)), np.float64)


def _magnitudes(trial: Trial, errors: Errors) -> tuple[MagnitudeOf, Array]:
    """For each output the size of what it was made from, and what that is; failing that, the reference's."""
    case, shape = trial.case, errors.ulp.shape
    if case.op.family.elementwise and not (case.gradient and len(set(case.shapes)) > 1):
        operands = (_sizes(array) for array in trial.inputs[: len(case.operands)])
        # Draws come first, so an operand of fewer dimensions is padded after them.
        padded = (each.reshape(len(each), *[1] * (len(shape) - each.ndim), *each.shape[1:]) for each in operands)
        return "input" if len(case.operands) == 1 else "largest", np.broadcast_to(reduce(np.maximum, padded), shape)
    if _keeps_places(trial, errors):
        return "input", _sizes(trial.inputs[0])
    if "axis" in case.all_keywords and trial.inputs and trial.inputs[0].ndim > 1 and trial.inputs[0].size:
        first, axis = trial.inputs[0], case.all_keywords["axis"]
        axes = range(first.ndim - 1) if axis is None else np.atleast_1d(axis)
        largest = _sizes(first).max(axis=tuple({int(each) % (first.ndim - 1) + 1 for each in axes}))
        if largest.size == errors.ulp.size:
            return "largest", largest.reshape(shape)
    return "reference", _sizes(errors.expected.values)


def _by_magnitude(trial: Trial, errors: Errors) -> Magnitudes:
    """In bins of equal width on a logarithmic scale, which has no place for zero, infinity and NaN."""
    with np.errstate(all="ignore"):
        measure, sizes = _magnitudes(trial, errors)
        logarithms = np.log2(sizes)
    placed = errors.expected.scored & np.isfinite(logarithms)
    logarithms, sizes, ulp, wrong = logarithms[placed], sizes[placed], errors.ulp[placed], errors.wrong_kind[placed]
    bins = []
    if sizes.size:
        numbers = np.digitize(logarithms, np.linspace(logarithms.min(), logarithms.max(), _MAGNITUDE_BINS + 1)[1:-1])
        for inside in (numbers == number for number in np.unique(numbers)):
            numeric = ulp[inside & ~wrong]
            bins.append(
                Bin(
                    low=float(sizes[inside].min()),
                    high=float(sizes[inside].max()),
                    outputs=int(inside.sum()),
                    wrong_kind=int(wrong[inside].sum()),
                    max=_brief(numeric.max()) if numeric.size else None,
                )
            )
    return Magnitudes(of=measure, bins=bins, wrong_kind_elsewhere=int(errors.wrong_kind.sum() - wrong.sum()))


def _by_place(output: int, errors: Errors) -> ErrorMap:
    """The worst error of each block, over all draws. Columns are the last axis, and rows all the others."""
    shape = errors.ulp.shape[1:]
    grid = _badness(errors).max(axis=0).reshape(-1, shape[-1] if shape else 1)
    rows, columns = (
        np.arange(0, length, math.ceil(length / most))
        for length, most in zip(grid.shape, (_MAP_ROWS, _MAP_COLUMNS), strict=True)
    )
    blocks = np.maximum.reduceat(np.maximum.reduceat(grid, rows, axis=0), columns, axis=1)
    worst = [list(map(_brief, row)) for row in blocks.tolist()]
    return ErrorMap(output=output, shape=list(shape), rows=rows.tolist(), columns=columns.tolist(), errors=worst)
