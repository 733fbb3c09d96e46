"""Gradients too large to take element by element: both sides' are compared along a few directions.

A wrong element moves a direction's sum by its whole error, while the roundings of the rest add up like a random walk.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.reference_values import as_outputs, bound_reference, widened
from opgauge.catalogue.definition import Shapes
from opgauge.catalogue.ops import CATALOGUE
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge.suite.kernel_ops import MOST_GRADIENT_ELEMENTS

_DENSE = 4
_MANY_OUTPUTS = 16
# Few elements cross a kink within so small a step, and float64 still resolves it to better than float32's rounding.
_STEP = 2.0**-24


def is_projected(case: Case) -> bool:
    if not case.gradient or case.op.signature or case.op.family.elementwise or case.shapes in _in_catalogue(case):
        return False
    return max(map(math.prod, case.shapes)) > MOST_GRADIENT_ELEMENTS


def _in_catalogue(case: Case) -> list[Shapes]:
    """Those of the catalogue's own shapes that were chosen to be affordable element by element."""
    op = None if case.op.reference_key else CATALOGUE[case.op.alias_of or case.op.name]
    return [setting.shapes for setting in op.family.gradients if setting.worth_compiling] if op else []


def directions(shape: tuple[int, ...]) -> Iterator[Array]:
    """Random signs everywhere; then only at the edges, where kernels slip most and a narrow dtype would hide it."""
    draw = np.random.RandomState(0)
    # Each edge twice: along one direction, wrong values cancel to within a 16-bit tolerance one time in twenty.
    parts: list[Any] = [...] * 4 + [(..., -1), 0, -1] * 2 if shape else [...] * 10
    for part in parts:
        direction = np.zeros(shape)
        direction[part] = draw.randint(2, size=np.shape(direction[part]), dtype=np.int8) * 2 - 1
        yield direction


def projected(gradient: Array) -> Array:
    wide = gradient.real.astype(float)
    return np.array([np.sum(wide * each) for each in directions(gradient.shape)])


def directional_derivatives(case: Case, inputs: Sequence[Array]) -> Iterator[tuple[str, Array, Array, Array]]:
    """For each wanted input: the dtype, the derivatives, their unit of error, and which of them are scored."""
    wide, reference = [array[0, ...] for array in widened(case, inputs)], bound_reference(case)
    outputs = as_outputs(reference(*wide))
    pool = inputs[-1][0].real.astype(np.float64)
    floats = [index for index, output in enumerate(outputs) if output.dtype.kind in "fc"]
    if not floats:
        raise OpgaugeError("the reference returns no float, so nothing has a gradient")
    upstream = np.concatenate([np.resize(np.roll(pool, -index), outputs[index].size) for index in floats])

    def weighted(results: Sequence[Array]) -> Array:
        return np.asarray(np.concatenate([results[index].real.reshape(-1) for index in floats]) * upstream)

    centre = weighted(outputs)
    for position in case.gradient:
        point, name = wide[position], case.operands[position].dtype
        rows = []
        for direction in directions(point.shape):
            right, left = (
                weighted(as_outputs(reference(*wide[:position], point + step * direction, *wide[position + 1 :])))
                for step in (_STEP, -_STEP)
            )
            slopes = (right - left) / (2 * _STEP)
            # Where an input lies on a kink, any slope between its two sides is right.
            doubt = np.linalg.norm(right + left - 2 * centre) + 2.0**-50 * np.linalg.norm(centre[right != left])
            rows.append(
                (
                    slopes.sum(),
                    np.linalg.norm(slopes),
                    doubt / _STEP,
                    np.abs(direction).mean(),
                    np.count_nonzero(slopes),
                )
            )
        values, sizes, doubts, shares, moved = np.array(rows, float).T
        # Few outputs, as of a loss, may move little along one direction by luck.
        sizes = np.maximum(sizes, np.sqrt(np.mean(sizes[:_DENSE] ** 2) * shares) * (moved < _MANY_OUTPUTS))
        limits = dtypes.precision(name)
        unit = np.maximum(limits.eps * sizes + doubts / 4, limits.smallest_subnormal * math.sqrt(point.size))
        scored = np.isfinite(values + unit) & (doubts <= sizes / 16) & (np.abs(centre).max(initial=0) < limits.largest)
        yield name, values[None], unit[None], scored[None]
