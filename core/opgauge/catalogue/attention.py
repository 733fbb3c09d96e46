"""Attention, and the rotary embedding of its queries and keys. Arrays are [batch, heads, positions, width]."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opgauge.calls.call import Shapes
from opgauge.catalogue.definition import ACCUMULATED, Definition, Input, Setting, further
from opgauge.catalogue.families import MODEL_DTYPES, MODERATE_CLASSES, shaped
from opgauge.catalogue.layers import softmax
from opgauge.catalogue.places import ANY, WEIGHT
from opgauge.numerics.formats import Array, Shape


def _scores(q: Array, k: Array, scale: float | None) -> Any:
    return q @ k.swapaxes(-1, -2) * (1 / np.sqrt(q.dtype.type(q.shape[-1])) if scale is None else scale)


def _weighted(scores: Array, visible: Array, v: Array) -> Any:
    """A query that sees no key gives zeros."""
    weights = softmax(np.where(visible, scores, -np.inf), -1)
    return np.where(visible.any(axis=-1, keepdims=True), weights, 0) @ v


def _shared_by_neighbours(x: Array, times: int) -> Array:
    return np.repeat(x, times, -3)


def _attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool,
    scale: float | None,
    bottom_right: bool,
    window: int | None,
    softcap: float | None,
    enable_gqa: bool,
    share: Callable[[Array, int], Array] = _shared_by_neighbours,
) -> Any:
    if q.ndim > 2 and k.ndim > 2 and q.shape[-3] > k.shape[-3]:  # `enable_gqa` only says that a kernel can
        k, v = (share(each, q.shape[-3] // each.shape[-3]) for each in (k, v))
    scores = _scores(q, k, scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if not (causal or window):
        return softmax(scores, -1) @ v
    queries, keys = scores.shape[-2:]
    behind = np.arange(queries)[:, None] + (keys - queries) * bottom_right - np.arange(keys)
    return _weighted(scores, ((behind >= 0) | (not causal)) & (np.abs(behind) < (window or np.inf)), v)


def _changed(**changes: Callable[[Any], Any]) -> Callable[..., Any]:
    """Attention that misreads some of its keywords."""
    return lambda *inputs, **keywords: _attention(
        *inputs, **keywords | {name: change(keywords[name]) for name, change in changes.items()}
    )


def _masked_attention(q: Array, k: Array, v: Array, mask: Array, scale: float | None) -> Any:
    return _weighted(_scores(q, k, scale), mask, v)


def _mask_by(stand_in: float) -> Callable[..., Any]:
    return lambda q, k, v, mask, scale: softmax(np.where(mask, _scores(q, k, scale), stand_in), -1) @ v


def _rotary(x: Array, cos: Array, sin: Array, interleaved: bool) -> Any:
    """Elements past twice the tables' width pass through."""
    half = cos.shape[-1]
    first, second = (
        (slice(0, 2 * half, 2), slice(1, 2 * half, 2)) if interleaved else (slice(half), slice(half, 2 * half))
    )
    rotated = x.copy()
    rotated[..., first] = x[..., first] * cos - x[..., second] * sin
    rotated[..., second] = x[..., second] * cos + x[..., first] * sin
    return rotated


def _table(function: Callable[[Array], Array]) -> Input:
    def draw(rng: np.random.Generator, shape: Shape, shapes: Shapes) -> Array:
        # Far enough along for the slowest pair to have turned.
        positions = 5000 + 7 * np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
        return function(positions * 10000 ** (-np.arange(shape[-1]) / shape[-1]))

    return Input(draw=draw, constant=True)


def _qkv(q: Shape, keys: int, heads: int | None = None) -> Shapes:
    return (q, *[(q[0], heads or q[1], keys, q[3])] * 2)


def _with_mask(q: Shape, keys: int) -> Shapes:
    return (*_qkv(q, keys), (q[0], 1, q[2], keys))


_GROUPED = {"enable_gqa": True}
_EQUAL_LENGTHS = shaped(
    lambda shape: (shape,) * 3,
    (2, 2, 33, 16),
    Setting(_qkv((1, 2, 9, 16), 531), values=("normal", "positive")),
    further(_qkv((2, 3, 1, 64), 37)),  # one step of decoding
    further(_qkv((1, 2, 37, 16), 13)),
    further(_qkv((1, 1, 133, 16), 133)),  # more than one block of queries
    further(_qkv((1, 2, 3, 16), 0)),
    further(_qkv((2, 6, 9, 16), 21, heads=2), _GROUPED),
    further(_qkv((1, 4, 9, 16), 9, heads=1), _GROUPED),
    gradient=(1, 2, 17, 8),
    timed=[(2, 4, 128, 64)],
    terms=lambda shapes, keywords: sum(shapes[1][-2:]),
    flops=lambda shapes, keywords: 4.0 * math.prod(shapes[0]) * shapes[1][-2],
)
_ATTENTION = _EQUAL_LENGTHS.with_gradients(
    further(_qkv((2, 2, 3, 2), 5)),
    further(_qkv((1, 4, 4, 2), 3, heads=2), _GROUPED),
    # The gradients of keys and values are gathered over several blocks of queries.
    *(further(_qkv((1, 1, 133, 16), 133), each, dtypes=MODEL_DTYPES) for each in ({}, {"causal": True})),
)
_MASKED = replace(
    _EQUAL_LENGTHS,
    settings=[
        Setting(_with_mask((2, 2, 33, 16), 33), values=None),
        Setting(_with_mask((2, 1, 9, 16), 531), values=("normal", "masked")),
    ],
    gradients=[Setting(_with_mask((2, 2, 4, 2), 5), values=("normal", "masked"))],
    timed=[Setting(_with_mask((2, 4, 128, 64), 128))],
    expand=lambda shape: _with_mask(shape, shape[2]),
)
_ROTARY = shaped(
    lambda shape: (shape, *[(shape[-2], shape[-1] // 2)] * 2),
    (2, 3, 9, 32),
    (3, 1, 80),
    Setting(((2, 2, 5, 64), (5, 8), (5, 8))),
    Setting(((2, 3, 5, 16), (2, 1, 5, 8), (2, 1, 5, 8))),  # each sequence has positions of its own
    gradient=(2, 2, 3, 4),
    timed=[(2, 8, 256, 64)],
    terms=lambda shapes, keywords: 2,
)

OPS = [
    Definition("attention", _attention, _ATTENTION, ACCUMULATED, inputs=(ANY, ANY, WEIGHT), classes=MODERATE_CLASSES,
       patterns=("far_below",), stacks=True,
       keywords={"causal": False, "scale": None, "bottom_right": False, "window": None, "softcap": None,
                 "enable_gqa": False},
       untimed=("bottom_right", "enable_gqa"),
       variants=[{"causal": True}, {"scale": 0.125}, {"scale": 1.5}, {"causal": True, "bottom_right": True},
                 {"window": 4}, {"softcap": 2.0}],
       wrong={"the causal mask at the other corner": _changed(bottom_right=lambda corner: not corner),
              "a window one too wide": _changed(window=lambda window: window and window + 1),
              "heads shared in turn, not by neighbours":
                  partial(_attention, share=lambda x, times: np.concatenate([x] * times, -3))}),
    Definition("masked_attention", _masked_attention, _MASKED, ACCUMULATED, MODEL_DTYPES,
        (ANY, ANY, WEIGHT, Input(dtype="bool")), {"scale": None}, [{"scale": 0.125}],
        classes=("normal", "positive", "large"), patterns=("masked", "far_below"), stacks=True,
        wrong={"NaN for a query that sees no key": _mask_by(-np.inf), "-1e9 for -inf": _mask_by(-1e9)}),
    Definition("rotary_embedding", _rotary, _ROTARY, ACCUMULATED, MODEL_DTYPES, (ANY, _table(np.cos), _table(np.sin)),
       {"interleaved": False}, [{"interleaved": True}], classes=("normal", "positive", "tiny", "large", "offset"),
       wrong={"turned the other way": lambda x, cos, sin, interleaved: _rotary(x, cos, -sin, interleaved),
              "every position as the first": lambda x, cos, sin, interleaved:
                  _rotary(x, cos[..., :1, :], sin[..., :1, :], interleaved)}),
]  # fmt: skip
