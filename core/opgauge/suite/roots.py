"""Where a user's own elementwise op is zero, found by asking its oracle."""

from collections.abc import Callable

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.variations import with_shapes
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array

_POINTS = 1024
_REACH = 8
_MOST_ROOTS = 4
_REFINEMENTS = 3  # each narrows a bracket by _POINTS / _MOST_ROOTS, which leaves it below float32's spacing


def roots_of(case: Case) -> tuple[float, ...]:
    """Of an elementwise op of one operand. It leaves out a root at 0, next to which errors are relative anyway."""
    shape = (*(1 for _ in case.shapes[0][1:]), _POINTS)
    row = with_shapes(case, (shape,))

    def at(points: Array) -> Array:
        (values,) = case.op.oracle.evaluate(row, [points.reshape(1, *shape)]).values()
        return values.reshape(points.shape)

    try:
        with np.errstate(all="ignore"):
            return _roots(at)
    except (OpgaugeError, ValueError):
        return ()  # it takes no such shape, or has several results


def _roots(at: Callable[[Array], Array]) -> tuple[float, ...]:
    points = np.linspace(-_REACH, _REACH, _POINTS)
    values = at(points)
    if values.dtype.kind != "f":
        return ()
    crossings = np.flatnonzero((values[:-1] * values[1:] < 0) & (points[:-1] * points[1:] > 0))
    if not crossings.size:
        return ()
    chosen = np.resize(crossings[np.argsort(np.abs(points[crossings]), kind="stable")], _MOST_ROOTS)
    low, high, rows = points[chosen], points[chosen + 1], np.arange(_MOST_ROOTS)
    for _ in range(_REFINEMENTS):
        grid = np.linspace(low, high, _POINTS // _MOST_ROOTS, axis=-1)
        found = at(np.ascontiguousarray(grid))
        first = (found[:, :-1] * found[:, 1:] <= 0).argmax(axis=-1)
        low, high = grid[rows, first], grid[rows, first + 1]
    # A pole or a jump changes the sign too.
    vanishes = np.abs(found[rows, first]) < 1e-4 * np.abs(values[chosen] - values[chosen + 1])
    return tuple(np.unique(low[vanishes]).tolist())
