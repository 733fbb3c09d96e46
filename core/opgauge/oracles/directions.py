"""Gradients too large to take element by element: both sides' are compared along a few directions.

A wrong element moves a direction's sum by its whole error, while the roundings of the rest add up like a random walk.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.directions import directions, projected
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, precision
from opgauge.oracles.differences import OutputsAt, is_cancelling, upstream_of

# Element by element, a gradient calls the oracle four times for each input element.
MOST_GRADIENT_ELEMENTS, _MOST_WHEN_SEARCHED = 600, 32
_DENSE = 4
_MANY_OUTPUTS = 16
# Few elements cross a kink within so small a step, and float64 still resolves it to better than float32's rounding.
_STEP = 2.0**-24


def is_projected(case: Case) -> bool:
    most = _MOST_WHEN_SEARCHED if case.origin == "searched" else MOST_GRADIENT_ELEMENTS
    return bool(case.gradient) and not case.op.family.elementwise and max(map(math.prod, case.shapes)) > most


def along_directions(case: Case, results: Mapping[str, Array]) -> dict[str, Array]:
    shapes = dict(zip(case.call.gradient_names, (case.shapes[index] for index in case.gradient), strict=True))
    return {
        name: projected(each[0])[None] if each.shape[1:] == shapes.get(name) else each for name, each in results.items()
    }


def directional_derivatives(
    trial: Trial, points: Sequence[Array], outputs_at: OutputsAt, undefined: Array
) -> dict[str, Expected]:
    case, found = trial.case, {}
    outputs = [each[0, ...] for each in outputs_at(0, points[0][None])]
    floats = [index for index, output in enumerate(outputs) if output.dtype.kind in "fc"]
    if not floats:
        raise OpgaugeError("the reference returns no float, so nothing has a gradient")
    upstream = np.concatenate([upstream_of(trial, index, (outputs[index].size,)) for index in floats])

    def weighted(position: int, moved: Array) -> Array:
        results = outputs_at(position, moved)
        return np.asarray(np.concatenate([results[at].real.reshape(len(moved), -1) for at in floats], 1) * upstream)

    for name, position in zip(case.call.gradient_names, case.gradient, strict=True):
        point, dtype, rows = points[position], case.operands[position].dtype, []
        centre = weighted(position, point[None])[0]
        for direction in directions(point.shape):
            right, left = weighted(position, np.stack([point + step * direction for step in (_STEP, -_STEP)]))
            slopes = (right - left) / (2 * _STEP)
            # Where an input lies on a kink, any slope between its two sides is right.
            doubt = np.linalg.norm(right + left - 2 * centre) + 2.0**-50 * np.linalg.norm(centre[right != left])
            share = np.abs(direction).mean()
            rows.append((slopes.sum(), np.linalg.norm(slopes), doubt / _STEP, share, np.count_nonzero(slopes)))
        values, sizes, doubts, shares, moved = np.array(rows, float).T
        # Few outputs, as of a loss, may move little along one direction by luck.
        sizes = np.maximum(sizes, np.sqrt(np.mean(sizes[:_DENSE] ** 2) * shares) * (moved < _MANY_OUTPUTS))
        limits = precision(dtype)
        # Where an op saturates, its gradient is nothing but the cancellation of terms of the usual size.
        sizes_of_terms = np.maximum(sizes, np.sqrt(shares * point.size) * is_cancelling(case))
        unit = np.maximum(limits.eps * sizes_of_terms + doubts / 4, limits.smallest_subnormal * math.sqrt(point.size))
        scored = np.isfinite(values + unit) & (doubts <= sizes / 16) & (np.abs(centre).max(initial=0) < limits.largest)
        found[name] = Expected(dtype, values[None], unit[None], scored[None] & ~undefined.any(), is_projected=True)
    return found
