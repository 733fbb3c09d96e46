"""The layers of neural networks: softmax, norms, convolution, pooling, attention, losses."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgauge.catalogue import undefined
from opgauge.catalogue.definition import ACCUMULATED, EXACT, Family, Input, Keywords, Op, Setting, Shapes
from opgauge.catalogue.families import (
    GRADIENT_CLASSES,
    LONG_CLASSES,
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
from opgauge.dtypes import Array, Shape

# Products of two such inputs stay far inside every dtype's range.
MODERATE_CLASSES = ("normal", "positive", "negative", "ties", "near_one", "large", "offset", "constant", "dominant")


def _softmax(x: Array, axis: int) -> Any:
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    return weights / accurate_sum(weights, axis, True)


def _log_softmax(x: Array, axis: int) -> Any:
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


def _attention(q: Array, k: Array, v: Array, causal: bool, scale: float | None) -> Any:
    scores = q @ k.swapaxes(-1, -2) * (1 / np.sqrt(q.dtype.type(q.shape[-1])) if scale is None else scale)
    if causal:
        scores = np.where(np.tri(q.shape[-2], k.shape[-2]) > 0, scores, -np.inf)
    return _softmax(scores, -1) @ v


def _cross_entropy(logits: Array, target: Array) -> Any:
    return -np.take_along_axis(_log_softmax(logits, -1), target[..., None], -1)[..., 0]


def _row_norm(parameters: int) -> Family:
    def expand(shape: Shape) -> Shapes:
        return (shape,) + (shape[-1:],) * parameters

    long = Setting(expand((16, 4099)), values=(*LONG_CLASSES, "offset", "large"))
    return shaped(expand, ROWS, (3, 5, 33), (0, 3), long, gradient=SMALL, timed=TIMED_SHAPES, terms=last_length)


def _convolution(main: Shape, gradient: Shape, timed: Shape) -> Family:
    def expand(shape: Shape) -> Shapes:
        return shape, (6, shape[1]) + (3,) * (len(shape) - 2)

    def flops(shapes: Shapes, keywords: Keywords) -> float:
        x, weight = shapes
        positions = math.prod(length - window + 1 for length, window in zip(x[2:], weight[2:], strict=True))
        return 2.0 * x[0] * positions * math.prod(weight)

    grouped = Setting((main, (6, main[1] // 2) + (3,) * (len(main) - 2)), {"groups": 2})
    return shaped(expand, main, grouped, gradient=gradient, timed=[timed], flops=flops,
                  terms=lambda shapes, keywords: math.prod(shapes[1][1:]))  # fmt: skip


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
)
_CONVOLUTION: Mapping[str, Any] = {
    "inputs": (ANY, WEIGHT),
    "keywords": {"stride": 1, "padding": 0, "dilation": 1, "groups": 1},
    "variants": [{"stride": 2}, {"padding": 2}, {"dilation": 2}],
    "classes": MODERATE_CLASSES,
    "undefined": undefined.sum_may_overflow,
}
_POOLS = shaped(single, (2, 5, 17, 19), gradient=(1, 2, 12, 12), timed=[(8, 32, 56, 56)],
                terms=lambda shapes, keywords: keywords["kernel_size"] ** 2)  # fmt: skip
_POOL: Mapping[str, Any] = {
    "keywords": {"kernel_size": 2, "stride": None, "padding": 0},
    "variants": [{"kernel_size": 3, "stride": 2, "padding": 1}, {"stride": 1}],
}
_ATTENTION = shaped(
    lambda shape: (shape,) * 3,
    (2, 2, 33, 16),
    Setting(((1, 2, 9, 16), (1, 2, 531, 16), (1, 2, 531, 16)), values=("normal", "positive")),
    gradient=(1, 2, 17, 8),
    timed=[(2, 4, 128, 64)],
    terms=lambda shapes, keywords: sum(shapes[1][-2:]),
    flops=lambda shapes, keywords: 4.0 * math.prod(shapes[0]) * shapes[1][-2],
)
_LOSSES = shaped(
    lambda shape: (shape, shape[:-1]),
    ROWS,
    Setting(((256, 1031), (256,)), values=("normal", "large")),
    timed=TIMED_SHAPES[1:],
    terms=last_length,
)
_LINEAR = shaped(
    lambda shape: (shape, (64, shape[-1]), (64,)),
    (33, 67),
    (2, 5, 1031),
    timed=TIMED_SHAPES[1:],
    terms=last_length,
    flops=lambda shapes, keywords: 2.0 * math.prod(shapes[0]) * shapes[1][0],
)

OPS = [
    Op("softmax", _softmax, along_axis({}), ACCUMULATED, keywords={"axis": -1},
       undefined=undefined.row_has_infinite_weight,
       wrong={"no shift by the maximum": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True)}),
    Op("log_softmax", _log_softmax, along_axis({}), ACCUMULATED, keywords={"axis": -1},
       undefined=undefined.row_has_infinite_weight),
    Op("layer_norm", lambda x, weight, bias, eps: _standardised(x, eps) * weight + bias, _row_norm(2), ACCUMULATED,
       inputs=(ANY, WEIGHT, WEIGHT), keywords={"eps": 1e-5}, **_EPS,
       wrong={"no bias": lambda x, weight, bias, eps: _standardised(x, eps) * weight}),
    Op("rms_norm", lambda x, weight, eps: x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight,
       _row_norm(1), ACCUMULATED, inputs=(ANY, WEIGHT), keywords={"eps": 1e-6}, **_EPS),
    Op("group_norm", _group_norm, _CHANNELS, ACCUMULATED, inputs=(ANY, WEIGHT, WEIGHT), classes=MODERATE_CLASSES,
       keywords={"groups": 2, "eps": 1e-5}, variants=[{"groups": 1}, {"groups": 4}, {"eps": 0.25}]),
    Op("batch_norm", _batch_norm, _CHANNELS, ACCUMULATED, inputs=(ANY, WEIGHT, WEIGHT), classes=MODERATE_CLASSES,
       keywords={"eps": 1e-5}, **_EPS),
    Op("local_response_norm", _local_response_norm,
       shaped(single, (2, 11, 5, 7), gradient=(1, 11, 5, 5), timed=[(1, 32, 32, 32)],
              terms=lambda shapes, keywords: keywords["size"]),
       ACCUMULATED, classes=MODERATE_CLASSES, keywords={"size": 5, "alpha": 2.0**-13, "beta": 0.75, "bias": 1.0},
       variants=[{"size": 3, "alpha": 0.5}, {"alpha": 2.0, "beta": 1.5}, {"bias": 2.0}]),
    Op("linear", lambda x, weight, bias: x @ weight.T + bias,
       replace(_LINEAR, gradients=[Setting(((16, 17), (16, 17), (16,)))]), ACCUMULATED,
       inputs=(ANY, WEIGHT, WEIGHT), undefined=undefined.sum_may_overflow),
    Op("conv1d", _convolve, _convolution((2, 8, 67), (2, 2, 67), (8, 32, 1024)), ACCUMULATED, **_CONVOLUTION),
    Op("conv2d", _convolve, _convolution((2, 8, 13, 11), (1, 2, 12, 11), (4, 32, 56, 56)), ACCUMULATED, **_CONVOLUTION),
    Op("max_pool2d", _pool(np.max, -np.inf), _POOLS, EXACT, **_POOL, wrong={"padded with zeros": _pool(np.max, 0)}),
    Op("avg_pool2d", _pool(np.mean, 0), _POOLS, ACCUMULATED, undefined=undefined.mean_may_overflow, **_POOL),
    Op("attention", _attention, _ATTENTION, ACCUMULATED, inputs=(ANY, ANY, WEIGHT), classes=MODERATE_CLASSES,
       keywords={"causal": False, "scale": None}, variants=[{"causal": True}, {"scale": 0.125}, {"scale": 1.5}]),
    Op("cross_entropy", _cross_entropy, replace(_LOSSES, gradients=[Setting((SMALL, (4,)), values=GRADIENT_CLASSES)]),
       ACCUMULATED, inputs=(ANY, indices_into(0, -1)), undefined=undefined.row_has_infinite_weight),
    Op("embedding", lambda indices, table: table[indices],
       shaped(lambda shape: (shape[:-1], (17, shape[-1])), (4, 9, 33), (0, 33), gradient=(40, 16), timed=[(2000, 256)]),
       EXACT, inputs=(indices_into(1, 0), Input())),
]  # fmt: skip
