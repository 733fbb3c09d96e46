"""From a tensor's strides to the name of a layout that a case can have."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from opgauge.calls.layouts import CONTIGUOUS

Order = tuple[int, ...]  # the axes, from the largest stride to the smallest


def _permutations(rank: int) -> Iterator[tuple[str, Order]]:
    axes = tuple(range(rank))
    yield CONTIGUOUS, axes
    for one, other in reversed([*combinations(axes, 2)]):
        swapped = tuple(other if axis == one else one if axis == other else axis for axis in axes)
        yield "transposed" if one == rank - 2 else f"swap{one}-{other}", swapped
    if rank > 3:
        yield "channels_last", (0, *axes[2:], 1)
        yield "fortran", axes[::-1]


def _packed(lengths: Sequence[int], order: Order, step: int = 1) -> list[int]:
    strides = [0] * len(lengths)
    for axis in reversed(order):
        strides[axis], step = step, step * lengths[axis]
    return strides


def _candidates(shape: Sequence[int], strides: Sequence[int]) -> Iterator[tuple[str, list[int]]]:
    axes = tuple(range(len(shape)))
    for name, order in _permutations(len(shape)):
        yield name, _packed(shape, order)
    yield "broadcast", [0, *_packed(shape, axes)[1:]]
    if 1 < strides[-1] < 10:
        yield f"step{strides[-1]}", _packed(shape, axes, strides[-1])
    # A corner of a larger buffer.
    lengths, inner = list(shape), 1
    for axis in reversed(axes[1:]):
        outer = next((strides[each] for each in reversed(axes[:axis]) if shape[each] > 1), 0)
        lengths[axis] = max(outer // inner, shape[axis]) if shape[axis - 1] > 1 else shape[axis]
        inner *= max(lengths[axis], 1)
    yield (
        "margin" + "-".join(str(whole - used) for whole, used in zip(lengths, shape, strict=True)),
        _packed(lengths, axes),
    )


def layout_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[str, bool]:
    """And whether it has these very strides. If none has, the one whose axes lie in the same order."""
    telling = [axis for axis, length in enumerate(shape) if length > 1]
    if not telling or 0 in shape:
        return CONTIGUOUS, True
    for name, candidate in _candidates(shape, strides):
        if all(candidate[axis] == strides[axis] for axis in telling):
            return name, True
    moving = [axis for axis in telling if strides[axis]]
    wanted = sorted(moving, key=lambda axis: -strides[axis])
    alike = (name for name, order in _permutations(len(shape)) if [axis for axis in order if axis in moving] == wanted)
    return next(alike, CONTIGUOUS), False
