"""Where a user's own elementwise op is zero, found by asking its reference."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opgauge.cases.reference_values import as_outputs
from opgauge.catalogue.definition import Input, Op
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError

_POINTS = 1024
_REACH = 8
_MOST_ROOTS = 4
_REFINEMENTS = 3  # each narrows a bracket by _POINTS / _MOST_ROOTS, which leaves it below float32's spacing


def with_roots(op: Op) -> Op:
    """Leaves out a root at 0, next to which errors are relative anyway."""
    if not op.reference_key or op.inputs != (Input(),) or op.classes is not None:
        return op
    shape = (*(1 for _ in op.family.settings[0].shapes[0][1:]), _POINTS)

    def at(points: Array) -> Array:
        (values,) = as_outputs(op.reference(points.reshape(shape), **op.keywords))
        return values.reshape(points.shape)

    try:
        with np.errstate(all="ignore"):
            return replace(op, roots=_roots(at))
    except (OpgaugeError, ValueError, TypeError):
        return op  # it takes no such shape, or gives other than one value for each: it is not elementwise


def _roots(at: Callable[[Array], Array]) -> tuple[float, ...]:
    points = np.linspace(-_REACH, _REACH, _POINTS)
    values = at(points)
    # Elementwise: a value stays the same in another place and in other company.
    half = np.resize(points[::-2], _POINTS)
    if values.dtype.kind != "f" or not np.allclose(at(half), np.resize(values[::-2], _POINTS), equal_nan=True):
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
