"""An example's integers and masks: the same structure at other sizes, and other structures at the same size.

Nothing says what an integer stands for. So one that could be a place along an axis stays inside every axis that it
could be of, and offsets that end at an axis's length still end there.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgauge.calls.call import Shapes
from opgauge.cases.case import Case
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array, Shape

INDEX_DTYPES = ("int32", "int64")
INDEX_MOVES = ("shuffled", "uneven", "at_the_ends", "other_width")
HIDDEN_TAILS = "hidden_tails"  # the move of a mask that hides nothing


def is_offsets(values: Array, shapes: Shapes) -> bool:
    """Rising from 0 to the length of an axis."""
    rises = values.ndim == 1 and values.size > 1 and values[0] == 0 and (np.diff(values) >= 0).all()
    return bool(values.dtype.name in INDEX_DTYPES and rises and not _is_identity(values) and _ends(values[-1], shapes))


def _is_identity(values: Array) -> bool:
    return values.size > 2 and np.array_equal(values.reshape(-1), np.arange(values.size))


def _is_segment_lengths(values: Array, shapes: Shapes) -> bool:
    if values.ndim != 1 or values.size < 2 or values.min() < 0 or _is_identity(np.sort(values)):
        return False
    return bool(_ends(values.sum(), shapes))


def _ends(length: int, shapes: Shapes) -> list[tuple[int, int]]:
    return [(index, axis) for index, shape in enumerate(shapes) for axis, own in enumerate(shape) if own == length]


def redrawn(example: Array, given: Shapes, rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Array:
    """The example, which was made for the `given` shapes, as it would be for others."""
    shapes = shapes[: len(given)]
    if shapes == given or not example.size:
        return example if example.shape == shape else np.zeros(shape, example.dtype)
    if example.dtype.name not in INDEX_DTYPES:
        return _tiled(example, shape) if example.dtype.kind in "bf" else rng.choice(example.reshape(-1), shape)
    if is_offsets(example, given) or _is_segment_lengths(example, given):
        offsets = is_offsets(example, given)
        lengths = np.diff(example) if offsets else example
        totals = {shapes[index][axis] for index, axis in _ends(lengths.sum(), given)}
        if len(totals) > 1 or len(shape) > 1:
            raise OpgaugeError("the axes that its offsets may describe have moved apart")
        lengths = _evenly(totals.pop(), shape[0] - offsets, least=min(int(lengths.min()), 1))
        return np.cumsum([0, *lengths]) if offsets else lengths
    return _places(example, _limit(example, given, shapes), rng, shape)


def _tiled(example: Array, shape: Shape) -> Array:
    """A mask is stretched, so that one which hides a tail or a triangle still does."""
    if example.ndim != len(shape):
        return np.resize(example, shape)
    places = [np.arange(new) * old // max(new, 1) for new, old in zip(shape, example.shape, strict=True)]
    return np.asarray(example[np.ix_(*places)])


def _evenly(total: int, count: int, least: int) -> Array:
    if count < 1 or total < count * least:
        raise OpgaugeError("its offsets would leave a segment empty")
    return np.diff(np.arange(count + 1) * total // count)


def _limit(example: Array, given: Shapes, shapes: Shapes) -> int:
    """The largest value that it may have at the new shapes."""
    top = int(example.max())
    if list(map(len, given)) != list(map(len, shapes)):
        return top
    axes = [pair for old, new in zip(given, shapes, strict=True) for pair in zip(old, new, strict=True)]
    axes = [(old, new) for old, new in axes if old >= top]
    if not axes:
        return top
    limit = min(new - (old > top) for old, new in axes)
    nearest = min(old for old, _ in axes)
    # Values that come nowhere near an axis's end may be of something else, such as a number of groups.
    grown = min(new for old, new in axes if old == nearest) * (top + 1) // max(nearest, 1)
    return min(limit, max(top, grown) if 2 * top >= nearest else top)


def _places(example: Array, limit: int, rng: np.random.Generator, shape: Shape) -> Array:
    flat, count = example.reshape(-1), math.prod(shape)
    if example.shape == shape and limit == flat.max():
        return example
    if _is_identity(example):
        if count > limit + 1:
            raise OpgaugeError("its indices would not fit")
        return np.arange(count).reshape(shape)
    low = int(flat[flat >= 0].min(initial=1) > 0)  # lengths are never 0, and nothing tells them from places
    if len(np.unique(flat)) == flat.size > 1 and flat.min() >= 0:
        if count > limit + 1 - low:
            raise OpgaugeError("its indices would have to repeat")
        values = low + rng.choice(limit + 1 - low, count, replace=False)
    elif limit < low:
        raise OpgaugeError("its indices would not fit")
    else:
        own = rng.choice(flat, count)  # with the marks of ignored places, such as -100
        values = np.where(
            own < 0, own, np.minimum(own, limit) if np.ptp(flat) == 0 else rng.integers(low, limit + 1, count)
        )
    return (np.sort(values) if flat.size > 3 and (np.diff(flat) >= 0).all() else values).reshape(shape)


def index_operands(case: Case) -> list[int]:
    pairs = enumerate(zip(case.operands, case.op.arguments, strict=False))
    return [index for index, (operand, role) in pairs if operand.dtype in INDEX_DTYPES and role.draw]


def moved_by(case: Case, move: str) -> list[int]:
    """The operands that the move applies to."""
    if move != HIDDEN_TAILS:
        return index_operands(case)
    masks = {at: role.example for at, role in enumerate(case.op.arguments) if role.dtype == "bool" and case.shapes[at]}
    return [at for at, each in masks.items() if each is not None and each.size > 1 and each.all() == each.any()]


def with_other_indices(case: Case, arrays: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    """As the case's option `indices` has them."""
    arrays, move = list(arrays), case.options.get("indices", "")
    for index in moved_by(case, move) if move else ():
        moved = [_moved(each, move, case.argument_shapes, rng) if each.size else each for each in arrays[index]]
        arrays[index] = np.stack(moved).astype(arrays[index].dtype)
    return arrays


def _moved(values: Array, move: str, shapes: Shapes, rng: np.random.Generator) -> Array:
    if move == HIDDEN_TAILS:
        length = values.shape[-1]
        return np.asarray(values ^ (np.arange(length) >= rng.integers(1, max(length, 2), (*values.shape[:-1], 1))))
    offsets = is_offsets(values, shapes)
    if offsets or _is_segment_lengths(values, shapes):
        if move != "uneven":
            return values
        lengths = np.diff(values) if offsets else values
        # An empty segment, one of a single element, and the rest shared at random.
        short = [0, min(1, int(lengths.sum()))][: len(lengths) - 1]
        rest = rng.multinomial(lengths.sum() - sum(short), rng.dirichlet(np.ones(len(lengths) - len(short))))
        lengths = rng.permutation([*short, *rest])
        return np.cumsum([0, *lengths]) if offsets else lengths
    flat, top = values.reshape(-1).copy(), int(values.max())
    is_sorted = flat.size > 3 and (np.diff(flat) >= 0).all() and not _is_identity(values)
    if move == "shuffled" and not is_sorted:
        flat = rng.permutation(flat)
    elif move == "uneven" and np.ptp(flat) == 0 and top > 1:
        flat = rng.integers(1, top + 1, flat.size)
    elif move == "at_the_ends":
        # The shortest axis that it may be of. Equal values are lengths, which may fill that axis.
        end = min((length for shape in shapes for length in shape if length > top), default=0)
        if end and top not in sum(shapes, ()) and 2 * top >= end:
            flat[flat.argmax()] = end - (np.ptp(flat) > 0 or flat.size == 1)
        if (flat > 1).all() and flat.size > 1:
            flat[flat.argmin()] = 1
    return flat.reshape(values.shape)
