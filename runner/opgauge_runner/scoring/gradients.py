"""Gradients by central differences of the reference, which owe nothing to any framework's derivative formulas."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.patterns import least_unit
from opgauge.cases.reference_values import as_outputs, bound_reference, widened
from opgauge.dtypes import Array

_STEP = 2.0**-13
_OFFSETS = (-2, -1, 1, 2)
# A fourth difference above this share of the gradient's size marks a kink or a pole, where no value is right.
_ROUGHNESS = 1e-7
_ODD_ROUGHNESS = 1e-6
_MOST_STACKED = 1024  # elements; the stack has their square


def numerical_gradients(
    case: Case, inputs: Sequence[Array], undefined: Array
) -> Iterator[tuple[str, Array, Array, Array]]:
    """For each wanted input: the dtype, the values, their unit of error, and which of them are scored."""
    wide = [array[0, ...] for array in widened(case, inputs)]
    reference = bound_reference(case)
    outputs = as_outputs(reference(*wide))
    pool = inputs[-1][0].real.astype(np.float64)
    upstream = [np.resize(np.roll(pool, -index), output.shape) for index, output in enumerate(outputs)]
    # An output that overflows has no gradient worth the name, and NaN carries that to whatever it depends on.
    largest = dtypes.precision(case.dtype).largest
    upstream = [np.where(undefined | (np.abs(y) > largest), np.nan, g) for y, g in zip(outputs, upstream, strict=True)]
    for position in case.gradient:

        def changes(moved: Array, position: int = position) -> list[Array]:
            """How each output moves, weighted by its upstream gradient."""
            if _can_stack(case):
                return _stacked_changes(case, wide, position, moved, upstream)
            results = as_outputs(reference(*wide[:position], moved, *wide[position + 1 :]))
            parts = zip(results, outputs, upstream, strict=True)
            return [(now - before).real * weight for now, before, weight in parts if before.dtype.kind in "fc"]

        point = wide[position]
        weighted = [np.abs(output * weight) for output, weight in zip(outputs, upstream, strict=True)]
        # A complex gradient holds the slope along each axis of the plane, as in PyTorch and Paddle.
        directions = (1, 1j) if point.dtype.kind == "c" else (1,)
        slopes = [_slope(case, changes, point, direction, weighted) for direction in directions]
        gradient, roughness, noise = (sum(parts[1:], parts[0]) for parts in zip(*slopes, strict=True))
        name = case.operands[position].dtype
        unit, scored = _unit(case, name, gradient, roughness, noise)
        yield name, gradient[None], np.maximum(unit, least_unit(case, wide))[None], scored[None]


def _slope(
    case: Case, changes: Callable[[Array], list[Array]], point: Array, direction: complex, weighted: list[Array]
) -> tuple[Array, Array, Array]:
    """The derivative along one direction, how rough the function is there, and the rounding noise."""
    # A power of two, so that the moved points are exact.
    step = np.exp2(np.floor(np.log2(np.where(point == 0, 1, np.minimum(np.abs(point), 1))))) * _STEP
    if case.op.family.elementwise:
        samples = [_sum_to(changes(point + offset * direction * step)[0], point.shape) for offset in _OFFSETS]
        magnitude = _sum_to(weighted[0], point.shape)
    else:
        each_element = _all_at_once if _can_stack(case) else _one_at_a_time
        samples, magnitude = each_element(changes, point, direction * step, weighted)
    far_left, left, right, far_right = samples
    gradient = (8 * (right - left) - (far_right - far_left)) / (12 * step)
    roughness = np.abs(far_left + far_right - 4 * (left + right)) / step
    # A jump, or a kink in the slope, can be odd about the point and leave no fourth difference.
    odd = np.abs(far_right - far_left - 2 * (right - left)) / step
    roughness = np.where(odd > _ODD_ROUGHNESS * (np.abs(gradient) + _usual_size(gradient)), odd, roughness)
    return gradient * direction, roughness, np.finfo(point.dtype).eps * magnitude / step


def _sum_to(values: Array, shape: tuple[int, ...]) -> Array:
    """Undoes a broadcast."""
    values = values.sum(axis=tuple(range(values.ndim - len(shape))))
    return np.asarray(values.sum(axis=tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True))


def _one_at_a_time(
    changes: Callable[[Array], list[Array]], point: Array, step: Array, weighted: list[Array]
) -> tuple[list[Array], Array]:
    samples = np.zeros((len(_OFFSETS), point.size), point.real.dtype)
    magnitude = np.zeros(point.size, point.real.dtype)
    for index in range(point.size):
        for row, offset in enumerate(_OFFSETS):
            moved = point.copy()
            moved.flat[index] += offset * step.flat[index]
            parts = changes(moved)
            samples[row, index] = sum(part.sum() for part in parts)
        # Only the outputs that moved add rounding noise.
        magnitude[index] = sum(
            np.sqrt(np.sum(size[part != 0] ** 2)) for size, part in zip(weighted, parts, strict=False)
        )
    return [row.reshape(point.shape) for row in samples], magnitude.reshape(point.shape)


def _can_stack(case: Case) -> bool:
    return (
        case.op.stacks
        and all(0 < math.prod(shape) <= _MOST_STACKED for shape in case.shapes)
        and len(case.shapes[0]) > 1
    )


def _all_at_once(
    changes: Callable[[Array], list[Array]], point: Array, step: Array, weighted: list[Array]
) -> tuple[list[Array], Array]:
    """As `_one_at_a_time`, with a stack of points in each call."""
    moves = np.diag(step.reshape(-1)).reshape(point.size, *point.shape)
    samples = []
    for offset in _OFFSETS:
        parts = [part.reshape(point.size, -1) for part in changes(point + offset * moves)]
        samples.append(np.reshape(sum(part.sum(axis=1) for part in parts), point.shape))
    squares = (np.where(part != 0, size.reshape(-1) ** 2, 0) for size, part in zip(weighted, parts, strict=False))
    return samples, np.reshape(sum(np.sqrt(each.sum(axis=1)) for each in squares), point.shape)


def _stacked_changes(case: Case, wide: list[Array], position: int, moved: Array, upstream: list[Array]) -> list[Array]:
    point, rank, keywords = wide[position], max(each.ndim for each in wide), dict(case.all_keywords)
    if "axis" in keywords:
        axes = np.arange(rank) if keywords["axis"] is None else np.array(keywords["axis"])
        keywords["axis"] = tuple(axes % rank - rank) if axes.ndim else int(axes) % rank - rank
    # The point itself goes first, so that an output which does not move is computed alike, to the last bit.
    stack = np.concatenate([point[None], moved]).reshape(-1, *(1,) * (rank - point.ndim), *point.shape)
    results = as_outputs(case.op.reference(*wide[:position], stack, *wide[position + 1 :], **keywords))
    parts = zip(results, upstream, strict=True)
    stacked = ((np.broadcast_to(y, (len(stack), *weight.shape)), weight) for y, weight in parts if y.dtype.kind in "fc")
    return [(y[1:] - y[0]).real * weight for y, weight in stacked]


def _usual_size(gradient: Array) -> float:
    size = np.abs(gradient[np.isfinite(gradient)])
    return float(np.quantile(size, 0.9)) if size.size else 1.0


def least_scale(case: Case, gradient: Array) -> float:
    """Derivative formulas cancel (1 - tanh²), so errors are set against the gradient's size, not each element's."""
    if case.values == "confident":
        return float(np.abs(gradient).max(initial=0))  # that of the labelled classes, which all others add up to
    # That of a saturated op is nothing but such cancellation, as is that of softmax under a constant upstream gradient.
    cancels = case.values not in ("normal", GIVEN) or case.upstream_layout == "broadcast_all"
    return max(_usual_size(gradient), 1.0 if cancels else 0.0)


def _unit(case: Case, dtype: str, gradient: Array, roughness: Array, noise: Array) -> tuple[Array, Array]:
    limits = dtypes.precision(dtype)
    size = np.abs(gradient)
    finite = size < limits.largest / 4
    scale = np.maximum(size, least_scale(case, gradient[finite]) or 1.0)
    truncation = scale * (roughness / scale) ** (4 / 3)
    unit = np.maximum(dtypes.spacing(scale, dtype), 4 * noise + truncation)
    return unit, finite & (roughness <= _ROUGHNESS * scale + 64 * noise)
