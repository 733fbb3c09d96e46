"""The layers of neural networks: softmax, norms, convolution, pooling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgauge.calls.call import Keywords, Shapes
from opgauge.catalogue import undefined
from opgauge.catalogue.definition import ACCUMULATED, EXACT, Definition, Family, Input, Setting, further
from opgauge.catalogue.families import (
    ALIGNED,
    FEW,
    LONG_CLASSES,
    MODEL_DTYPES,
    MODERATE_CLASSES,
    ROWS,
    SMALL,
    TIMED_SHAPES,
    along_axis,
    last_length,
    shaped,
    single,
)
from opgauge.catalogue.places import ANY, WEIGHT
from opgauge.catalogue.reductions import accurate_sum, indices_into, split_logsumexp, variance
from opgauge.numerics.formats import Array, Shape


def softmax(x: Array, axis: int) -> Any:
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    return weights / accurate_sum(weights, axis, True)


def log_softmax(x: Array, axis: int) -> Any:
    top, rest = split_logsumexp(x, axis)
    return (x - top) - rest


def _standardised(x: Array, eps: float) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    return (centred - centred.mean(axis=-1, keepdims=True)) / np.sqrt(variance(x, -1, True) + eps)


def _per_channel(values: Array, x: Array) -> Array:
    return values.reshape((-1,) + (1,) * (x.ndim - 2))


def _group_norm(x: Array, weight: Array, bias: Array, groups: int, eps: float) -> Any:
    normalised = _standardised(x.reshape(len(x), groups, -1), eps).reshape(x.shape)
    return normalised * _per_channel(weight, x) + _per_channel(bias, x)


def _batch_norm(x: Array, weight: Array, bias: Array, eps: float) -> Any:
    by_channel = x.swapaxes(0, 1)
    normalised = _standardised(by_channel.reshape(len(by_channel), -1), eps).reshape(by_channel.shape)
    return normalised.swapaxes(0, 1) * _per_channel(weight, x) + _per_channel(bias, x)


def _local_response_norm(x: Array, size: int, alpha: float, beta: float, bias: float) -> Any:
    squares = np.pad(x * x, [(0, 0), (size // 2, (size - 1) // 2), (0, 0), (0, 0)])
    return x / (bias + alpha * sliding_window_view(squares, size, 1).mean(axis=-1)) ** beta


def _windows(x: Array, size: Shape, stride: int, padding: int, fill: float, dilation: int = 1) -> Array:
    """[batch, channel, *positions, *window]"""
    rank = len(size)
    if padding:
        x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    spans = [dilation * (length - 1) + 1 for length in size]
    windows: Any = sliding_window_view(x, spans, tuple(range(2, 2 + rank)))
    picked: Array = windows[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]
    return picked


def _convolve(x: Array, weight: Array, stride: int, padding: int, dilation: int, groups: int) -> Any:
    rank = x.ndim - 2
    windows = _windows(x, weight.shape[2:], stride, padding, 0, dilation)
    axes = ([1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank)))
    parts = zip(np.split(windows, groups, axis=1), np.split(weight, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(part, filters, axes) for part, filters in parts], axis=-1), -1, 1)


def _row_norm(parameters: int) -> Family:
    def expand(shape: Shape) -> Shapes:
        return (shape,) + (shape[-1:],) * parameters

    long = Setting(expand((16, 4099)), values=(*LONG_CLASSES, "offset", "large"))
    family = shaped(expand, ROWS, (3, 5, 33), (0, 3), long, gradient=SMALL, timed=TIMED_SHAPES, terms=last_length)
    # A backward pass splits long rows into blocks, and many rows among partial sums of the weight's gradient.
    large = (further(expand(shape), dtypes=MODEL_DTYPES) for shape in ((3, 4099), (1031, 16)))
    return family.with_settings(further(expand(ALIGNED))).with_gradients(further(expand(FEW)), *large)


def _rms_norm(x: Array, weight: Array, eps: float) -> Any:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight


def _add_rms_norm(x: Array, residual: Array, weight: Array, eps: float) -> tuple[Array, Array]:
    return _rms_norm(x + residual, weight, eps), x + residual


def _convolution(main: Shape, gradient: Shape, timed: Shape) -> Family:
    def expand(shape: Shape) -> Shapes:
        return shape, (6, shape[1]) + (3,) * (len(shape) - 2)

    def flops(shapes: Shapes, keywords: Keywords) -> float:
        x, weight = shapes
        positions = math.prod(length - window + 1 for length, window in zip(x[2:], weight[2:], strict=True))
        return 2.0 * x[0] * positions * math.prod(weight)

    grouped = Setting((main, (6, main[1] // 2) + (3,) * (len(main) - 2)), {"groups": 2})
    few = further(((2, 2) + (5,) * (len(main) - 2), (2, 2) + (2,) * (len(main) - 2)), dtypes=MODEL_DTYPES)
    return shaped(expand, main, grouped, gradient=gradient, timed=[timed], flops=flops,
                  terms=lambda shapes, keywords: math.prod(shapes[1][1:])).with_gradients(few)  # fmt: skip


def _pool(reduce: Any, fill: float) -> Any:
    def reference(x: Array, kernel_size: int, stride: int | None, padding: int) -> Any:
        return reduce(_windows(x, (kernel_size,) * 2, stride or kernel_size, padding, fill), axis=(-2, -1))

    return reference


_EPS: Mapping[str, Any] = {"variants": [{"eps": 1e-8}, {"eps": 0.25}, {"eps": 2.0}]}
_CHANNELS = shaped(
    lambda shape: (shape, shape[1:2], shape[1:2]),
    (32, 8, 33),
    (4, 4, 5, 7),
    gradient=(4, 4, 17),
    timed=[(32, 64, 256)],
    terms=lambda shapes, keywords: math.prod(shapes[0]) // min(shapes[0][:2]),
).with_gradients(further(((2, 4, 2, 3), (4,), (4,)), dtypes=MODEL_DTYPES))
_CONVOLUTION: Mapping[str, Any] = {
    "inputs": (ANY, WEIGHT),
    "keywords": {"stride": 1, "padding": 0, "dilation": 1, "groups": 1},
    "variants": [{"stride": 2}, {"padding": 2}, {"dilation": 2}],
    "classes": MODERATE_CLASSES,
    "undefined": undefined.sum_may_overflow,
}
_POOLS = shaped(single, (2, 5, 17, 19), gradient=(1, 2, 12, 12), timed=[(8, 32, 56, 56)],
                terms=lambda shapes, keywords: keywords["kernel_size"] ** 2,
                ).with_gradients(further(((2, 2, 4, 4),), dtypes=MODEL_DTYPES))  # fmt: skip
_POOL: Mapping[str, Any] = {
    "keywords": {"kernel_size": 2, "stride": None, "padding": 0},
    "variants": [{"kernel_size": 3, "stride": 2, "padding": 1}, {"stride": 1}],
}
_LINEAR = shaped(
    lambda shape: (shape, (64, shape[-1]), (64,)),
    (33, 67),
    (2, 5, 1031),
    timed=TIMED_SHAPES[1:],
    terms=last_length,
    flops=lambda shapes, keywords: 2.0 * math.prod(shapes[0]) * shapes[1][0],
).with_gradients(Setting(((16, 17), (16, 17), (16,))), further(((2, 3, 4), (5, 4), (5,))))
_SOFTMAX = (
    along_axis({})
    .with_settings(
        further(((2, 40_009),), values=("normal", "masked"), dtypes=MODEL_DTYPES)  # several blocks of 16,384
    )
    .with_gradients(further(((3, 4099),), dtypes=MODEL_DTYPES))
)
_SCORES: Mapping[str, Any] = {
    "keywords": {"axis": -1},
    "patterns": ("masked", "far_below"),
    "stacks": True,
    "undefined": undefined.row_has_infinite_weight,
}
_RESIDUAL = shaped(lambda shape: (shape, shape, shape[-1:]), (64, 67), ALIGNED, (0, 3), (4, 4099), gradient=FEW,
                   timed=TIMED_SHAPES[1:], terms=last_length)  # fmt: skip

OPS = [
    Definition("softmax", softmax, _SOFTMAX, ACCUMULATED, **_SCORES,
        wrong={"no shift by the maximum": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True)}),
    Definition("log_softmax", log_softmax, _SOFTMAX, ACCUMULATED, **_SCORES,
        pointless=lambda case: case.values == "masked" and bool(case.gradient)),
    Definition("layer_norm", lambda x, weight, bias, eps: _standardised(x, eps) * weight + bias, _row_norm(2),
        ACCUMULATED, inputs=(ANY, WEIGHT, WEIGHT), keywords={"eps": 1e-5}, **_EPS, stacks=True,
        wrong={"no bias": lambda x, weight, bias, eps: _standardised(x, eps) * weight}),
    Definition("rms_norm", _rms_norm, _row_norm(1), ACCUMULATED, inputs=(ANY, WEIGHT), keywords={"eps": 1e-6}, **_EPS,
        stacks=True),
    Definition("add_rms_norm", _add_rms_norm, _RESIDUAL, ACCUMULATED, MODEL_DTYPES, (ANY, ANY, WEIGHT), {"eps": 1e-6},
       [{"eps": 0.25}], ("same", "same"), (*MODERATE_CLASSES, "tiny"), patterns=("zero_blocks",), stacks=True,
       wrong={"the residual is added after the norm":
                  lambda x, residual, weight, eps: (_rms_norm(x, weight, eps) + residual, x + residual),
              "the residual is returned as it came":
                  lambda x, residual, weight, eps: (_rms_norm(x + residual, weight, eps), residual)}),
    Definition("group_norm", _group_norm, _CHANNELS, ACCUMULATED, inputs=(ANY, WEIGHT, WEIGHT),
        classes=MODERATE_CLASSES, keywords={"groups": 2, "eps": 1e-5},
        variants=[{"groups": 1}, {"groups": 4}, {"eps": 0.25}]),
    Definition("batch_norm", _batch_norm, _CHANNELS, ACCUMULATED, inputs=(ANY, WEIGHT, WEIGHT),
        classes=MODERATE_CLASSES, keywords={"eps": 1e-5}, **_EPS),
    Definition("local_response_norm", _local_response_norm,
       shaped(single, (2, 11, 5, 7), gradient=(1, 11, 5, 5), timed=[(1, 32, 32, 32)],
              terms=lambda shapes, keywords: keywords["size"]),
       ACCUMULATED, classes=MODERATE_CLASSES, keywords={"size": 5, "alpha": 2.0**-13, "beta": 0.75, "bias": 1.0},
       variants=[{"size": 3, "alpha": 0.5}, {"alpha": 2.0, "beta": 1.5}, {"bias": 2.0}]),
    Definition("linear", lambda x, weight, bias: x @ weight.T + bias, _LINEAR, ACCUMULATED,
        inputs=(ANY, WEIGHT, WEIGHT), undefined=undefined.sum_may_overflow),
    Definition("conv1d", _convolve, _convolution((2, 8, 67), (2, 2, 67), (8, 32, 1024)), ACCUMULATED, **_CONVOLUTION),
    Definition("conv2d", _convolve, _convolution((2, 8, 13, 11), (1, 2, 12, 11), (4, 32, 56, 56)), ACCUMULATED,
        **_CONVOLUTION),
    Definition("max_pool2d", _pool(np.max, -np.inf), _POOLS, EXACT, **_POOL, patterns=("masked", "far_below"),
        wrong={"padded with zeros": _pool(np.max, 0)}),
    Definition("avg_pool2d", _pool(np.mean, 0), _POOLS, ACCUMULATED, undefined=undefined.mean_may_overflow, **_POOL),
    Definition("embedding", lambda indices, table: table[indices],
       shaped(lambda shape: (shape[:-1], (17, shape[-1])), (4, 9, 33), (0, 33), gradient=(40, 16), timed=[(2000, 256)]
              ).with_gradients(further(((2, 6), (5, 8)))),
       EXACT, inputs=(indices_into(1, 0), Input())),
]  # fmt: skip
