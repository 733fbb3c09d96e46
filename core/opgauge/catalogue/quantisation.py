"""Symmetric quantisation to int8 and float8 (e4m3), with one scale for each block of a row."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opgauge.catalogue.definition import ACCUMULATED, ROUNDED, Bound, Definition, Evaluation, Input, Setting
from opgauge.catalogue.families import GRID, MODEL_DTYPES, last_length, shaped, single
from opgauge.numerics.formats import Array

_SCALED_AND_ROUNDED = Bound(2, "a quotient for the scale; each value is correctly rounded", narrow_ulp=0.5)
_SCALE = Input(draw=lambda rng, shape, shapes: rng.uniform(0.5, 2, shape) / 256)


def _largest_in_blocks(x: Array, block: int | None) -> Array:
    """The last block of a row may be short."""
    return np.maximum.reduceat(np.abs(x), np.arange(0, x.shape[-1], block or x.shape[-1]), axis=-1)


def _in_steps(x: Array, block: int | None, limit: float) -> tuple[Array, Array]:
    scale = _largest_in_blocks(x, block) / limit
    return x / np.repeat(scale, block or x.shape[-1], -1)[..., : x.shape[-1]], scale


def _quantize(x: Array, block: int | None, limit: float, rounding: Callable[[Array], Array], of_zeros: int = 0) -> Any:
    steps, scale = _in_steps(x, block, limit)
    return rounding(np.where(np.isnan(steps), of_zeros, steps)), scale


def _any_scale_for_zeros(values: Array, scale: Array, block: int | None) -> tuple[Array, Array]:
    """Kernels give a block of zeros the scale 0, 1 or a small constant, and each is right."""
    return values, np.where((_largest_in_blocks(values, block) == 0) & np.isfinite(scale), 0, scale)


def _near_a_tie(case: Evaluation) -> tuple[Array, Array]:
    """Dividing by the scale and multiplying by its reciprocal round these apart."""
    steps, _ = _in_steps(case.inputs[0], case.call.keywords["block"], 127)  # type: ignore[attr-defined]
    return np.abs(steps % 1 - 0.5) < 1e-4, np.zeros((1,) * steps.ndim, bool)


def _blocks(values: Array, scale: Array) -> Array:
    """[..., block, element], scaled. A row has as many blocks, of equal length, as it has scales."""
    count = scale.shape[-1]
    return np.asarray(values.reshape(*values.shape[:-1], count, values.shape[-1] // count) * scale[..., None])


def _dequantize(values: Array, scale: Array) -> Array:
    return _blocks(values, scale).reshape(values.shape)


def _scaled_matmul(x: Array, weight: Array, x_scale: Array, weight_scale: Array) -> Any:
    return _dequantize(x, x_scale) @ _dequantize(weight, weight_scale).T


def _to_integers(rounding: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda steps: rounding(steps).astype(np.int64)


_ROWS = shaped(single, GRID, (2, 3, 256), (3, 4099), timed=[(200, 256), (2000, 256)])
_SCALED_ROWS = shaped(
    lambda shape: (shape, (*shape[:-1], 1)), GRID, Setting(((2, 3, 256), (2, 3, 8))), timed=[(200, 256), (2000, 256)]
)
_PRODUCTS = shaped(
    lambda shape: (shape, (19, shape[-1]), (*shape[:-1], 1), (19, 1)),
    (33, 67),
    Setting(((16, 256), (16, 256), (16, 2), (16, 2))),
    (3, 4099),
    timed=[(256, 256)],
    terms=last_length,
    flops=lambda shapes, keywords: 2.0 * math.prod(shapes[0]) * shapes[1][0],
)


def _ops(name: str, dtype: Any, limit: float, rounding: Callable[[Array], Array], **rest: Any) -> Iterator[Definition]:
    stored = Input(dtype=dtype, values="spread")
    shared: dict[str, Any] = {"dtypes": MODEL_DTYPES, "patterns": ("zero_blocks",), "differentiable": False}
    quantize = partial(_quantize, limit=limit, rounding=rounding)
    wrong = {"a block of zeros is divided by 0": partial(quantize, of_zeros=-128), **rest.pop("wrong")}
    yield Definition(f"quantize_{name}", quantize, _ROWS, _SCALED_AND_ROUNDED, keywords={"block": None},
        variants=[{"block": 32}, {"block": 128}], result=(dtype, "float32"), canonical=_any_scale_for_zeros,
        classes=("normal", "positive", "negative", "tiny", "large", "dominant"), wrong=wrong, **shared,
        **rest)  # fmt: skip
    yield Definition(f"dequantize_{name}", _dequantize, _SCALED_ROWS, ROUNDED, inputs=(stored, _SCALE),
        classes=("normal",), wrong={"one scale for a row": lambda values, scale: _dequantize(values, scale[..., :1])},
        **shared)  # fmt: skip
    yield Definition(f"scaled_matmul_{name}", _scaled_matmul, _PRODUCTS, ACCUMULATED,
        inputs=(stored, stored, _SCALE, _SCALE), classes=("normal",), **shared,
        wrong={"one scale for a row": lambda x, weight, x_scale, weight_scale:
                   _scaled_matmul(x, weight, x_scale[..., :1], weight_scale[..., :1]),
               "one scale for the weights": lambda x, weight, x_scale, weight_scale:
                   _scaled_matmul(x, weight, x_scale, weight_scale[:1])})  # fmt: skip


OPS = [
    *_ops("int8", "int8", 127, _to_integers(np.rint), undefined=_near_a_tie,
          wrong={"truncating": partial(_quantize, limit=127, rounding=_to_integers(np.trunc))}),
    *_ops("float8", "float8_e4m3fn", 448, np.asarray,
          wrong={"another format's range": partial(_quantize, limit=240, rounding=np.asarray)}),
]  # fmt: skip
