"""Gradients by central differences of the reference, which owe nothing to any framework's derivative formulas."""

from collections.abc import Callable, Sequence

import numpy as np

from opgauge.cases.case import GIVEN, Case
from opgauge.cases.patterns import least_unit
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, Shape, precision, spacing

_STEP = 2.0**-13
_OFFSETS = (-2, -1, 1, 2)
# A fourth difference above this share of the gradient's size marks a kink or a pole, where no value is right.
_ROUGHNESS = 1e-7
_ODD_ROUGHNESS = 1e-6
_STACKED = 256  # points in one call

# Gets an input's position and a stack of points for it. Gives the outputs at each.
OutputsAt = Callable[[int, Array], list[Array]]


def upstream_of(trial: Trial, index: int, shape: Shape) -> Array:
    """The gradient that a call's output of that number is handed."""
    return np.resize(np.roll(trial.inputs[-1][0].real.astype(np.float64), -index), shape)


def numerical_gradients(
    trial: Trial, points: Sequence[Array], outputs_at: OutputsAt, undefined: Array
) -> dict[str, Expected]:
    """`points` are the widened inputs, and `undefined` the outputs that have no right value."""
    case, found = trial.case, {}
    outputs = [each[0, ...] for each in outputs_at(0, points[0][None])]
    floats = [index for index, output in enumerate(outputs) if output.dtype.kind in "fc"]
    # An output that overflows has no gradient worth the name, and NaN carries that to whatever it depends on.
    lost = [undefined | (np.abs(outputs[index]) > precision(case.dtype).largest) for index in floats]
    upstream = [
        np.where(each, np.nan, upstream_of(trial, at, outputs[at].shape)) for each, at in zip(lost, floats, strict=True)
    ]
    weighted = [np.abs(outputs[index] * weight) for index, weight in zip(floats, upstream, strict=True)]
    for name, position in zip(case.call.gradient_names, case.gradient, strict=True):
        point, dtype = points[position], case.operands[position].dtype

        def changes(moved: Array, position: int = position, point: Array = point) -> list[Array]:
            """How each output moves at each of the points, weighted by its upstream gradient."""
            # The point itself goes first, so that an output which does not move is computed alike, to the last bit.
            results = outputs_at(position, np.concatenate([point[None], moved]))
            return [
                (results[at][1:] - results[at][0]).real * weight for at, weight in zip(floats, upstream, strict=True)
            ]

        # A complex gradient holds the slope along each axis of the plane, as in PyTorch and Paddle.
        slopes = [
            _slope(case, changes, point, each, weighted) for each in ((1, 1j) if point.dtype.kind == "c" else (1,))
        ]
        gradient, roughness, noise = (sum(parts[1:], parts[0]) for parts in zip(*slopes, strict=True))
        unit, scored = _unit(case, dtype, gradient, roughness, noise)
        found[name] = Expected(
            dtype, gradient[None], np.maximum(unit, least_unit(case, trial.inputs))[None], scored[None]
        )
    return found


def _slope(
    case: Case, changes: Callable[[Array], list[Array]], point: Array, direction: complex, weighted: list[Array]
) -> tuple[Array, Array, Array]:
    """The derivative along one direction, how rough the function is there, and the rounding noise."""
    # A power of two, so that the moved points are exact.
    step = np.exp2(np.floor(np.log2(np.where(point == 0, 1, np.minimum(np.abs(point), 1))))) * _STEP
    if case.op.family.elementwise:
        moved = sum(changes(np.stack([point + offset * direction * step for offset in _OFFSETS])))
        samples, magnitude = (
            [_sum_to(each, point.shape) for each in np.asarray(moved)],
            _sum_to(np.asarray(sum(weighted)), point.shape),
        )
    else:
        samples, magnitude = _each_element(changes, point, direction * step, weighted)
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


def _each_element(
    changes: Callable[[Array], list[Array]], point: Array, step: Array, weighted: list[Array]
) -> tuple[list[Array], Array]:
    samples, magnitude = np.zeros((len(_OFFSETS), point.size), point.real.dtype), np.zeros(point.size, point.real.dtype)
    for start in range(0, point.size, _STACKED):
        chosen = np.arange(start, min(start + _STACKED, point.size))
        moves = (np.eye(len(chosen), point.size, start) * step.reshape(-1)).reshape(len(chosen), *point.shape)
        for row, offset in enumerate(_OFFSETS):
            parts = [part.reshape(len(chosen), -1) for part in changes(point + offset * moves)]
            samples[row, chosen] = sum(part.sum(axis=1) for part in parts)
        # Only the outputs that moved add rounding noise.
        squares = (np.where(part != 0, size.reshape(-1) ** 2, 0) for size, part in zip(weighted, parts, strict=True))
        magnitude[chosen] = sum(np.sqrt(each.sum(axis=1)) for each in squares)
    return [row.reshape(point.shape) for row in samples], magnitude.reshape(point.shape)


def _usual_size(gradient: Array) -> float:
    sample = gradient.reshape(-1)[:: gradient.size // 2**14 | 1]
    size = np.abs(sample[np.isfinite(sample)])
    return float(np.quantile(size, 0.9)) if size.size else 1.0


def is_cancelling(case: Case) -> bool:
    """A saturated op's gradient is nothing but cancellation, as is softmax's under a constant upstream one."""
    return case.values not in ("normal", GIVEN) or case.upstream_layout == "broadcast_all"


def least_scale(case: Case, gradient: Array, usual: float) -> float:
    """Derivative formulas cancel (1 - tanh²), so errors are set against the gradient's size, not each element's."""
    if case.values == "confident":
        return float(np.abs(gradient).max(initial=0))  # that of the labelled classes, which all others add up to
    return max(_usual_size(gradient), usual)


def _unit(case: Case, dtype: str, gradient: Array, roughness: Array, noise: Array) -> tuple[Array, Array]:
    limits = precision(dtype)
    size = np.abs(gradient)
    finite = size < limits.largest / 4
    scale = np.maximum(size, least_scale(case, gradient[finite], float(is_cancelling(case))) or 1.0)
    truncation = scale * (roughness / scale) ** (4 / 3)
    unit = np.maximum(spacing(scale, dtype), 4 * noise + truncation)
    return unit, finite & (roughness <= _ROUGHNESS * scale + 64 * noise)
