"""The elementwise functions of neural networks."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.catalogue import families, undefined
from opgauge.catalogue.definition import (
    COMPOSED,
    CONDITIONED,
    EXACT,
    ROUNDED,
    Bound,
    Definition,
    Evaluation,
    Reference,
    Setting,
)
from opgauge.catalogue.elementwise import binary, unary
from opgauge.catalogue.places import ANY, GAUSSIAN_TAILS, WEIGHT, at, exponential_limits
from opgauge.catalogue.special import ndtr, sigmoid
from opgauge.numerics.formats import Array, precision

_SCALED = Bound(2, "a rounded constant and a rounded product")
_TAILS = exponential_limits(-17, -5, 5, 17, 20)


def _softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _elu(x: Array, alpha: Any) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _selu(x: Array) -> Any:
    number = x.dtype.type
    return number("1.0507009873554804934193349852946") * _elu(x, number("1.6732632423543772848170429916717"))


def _gelu_tanh(x: Array) -> Any:
    number = x.dtype.type
    inner = np.sqrt(2 / np.arccos(number(-1))) * (x + number("0.044715") * x**3)
    return x * sigmoid(2 * inner)


def _hardsigmoid(x: Array) -> Any:
    return np.clip(x + 3, 0, 6) / 6


def _prelu(x: Array, slope: Array, axis: int) -> Any:
    return np.where(x >= 0, x, x * slope.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)))


def _scaled_term_overflows(case: Evaluation) -> Array:
    """A fused multiply-add survives what a separate product does not."""
    scaled = case.call.keywords["alpha"] * case.inputs[1]  # type: ignore[attr-defined]
    return np.asarray(np.isfinite(scaled) & (np.abs(scaled) > precision(case.dtype).largest))


def _gated(name: str, gate: Reference, bound: Bound, **rest: Any) -> Definition:
    return unary(name, lambda x: x * gate(x), bound, undefined=undefined.at_minus_infinity, **rest)


def _geglu(gate: Array, up: Array, approximate: str) -> Any:
    return (_gelu_tanh(gate) if approximate == "tanh" else gate * ndtr(gate)) * up


def _linear_unit(name: str, reference: Reference, **rest: Any) -> Definition:
    """An activation of one projection times another, as the feed-forward layer of a transformer has."""
    family = families.shaped(lambda shape: (shape, shape), families.GRID, families.ALIGNED, (0, 3), (3, 4099),
                             timed=families.TIMED_SHAPES)  # fmt: skip
    family = family.with_gradients(Setting(family.expand((2, 3, 48)), values=families.GRADIENT_CLASSES))
    wrong = {"gate and up swapped": lambda gate, up, **keywords: reference(up, gate, **keywords)}
    return Definition(name, reference, replace(family, elementwise=True), CONDITIONED, families.MODEL_DTYPES,
        (ANY, WEIGHT), undefined=undefined.at_minus_infinity, wrong=wrong, **rest)  # fmt: skip


_PRELU = families.shaped(
    lambda shape: (shape, (shape[1],)),
    families.GRID,
    (2, 3, 7, 7),
    (0, 3),
    Setting((families.GRID, (1,))),
    *(Setting(((5, 6, 11), ((5, 6, 11)[axis],)), {"axis": axis}) for axis in (0, 2, -1)),
    gradient=families.SMALL,
    timed=[(200, 256), (2000, 256)],
    refused=[Setting(((3, 4), (5,)))],
)

OPS = [
    unary("relu", lambda x: np.maximum(x, 0), EXACT),
    unary("relu6", lambda x: np.clip(x, 0, 6), EXACT, hard=at(6), wrong={"no ceiling": lambda x: np.maximum(x, 0)}),
    unary("hardtanh", lambda x: np.clip(x, -1, 1), EXACT, hard=at(-1, 1)),
    unary("leaky_relu", lambda x, alpha: np.where(x > 0, x, alpha * x), _SCALED, keywords={"alpha": 0.01},
          variants=[{"alpha": alpha} for alpha in (0.001, 0.2, 2.5, -0.5)],
          wrong={"the larger of x and alpha·x": lambda x, alpha: np.maximum(x, alpha * x)}),
    Definition("prelu", _prelu, _PRELU, ROUNDED, inputs=(ANY, WEIGHT), keywords={"axis": 1},
        wrong={"one slope for all": lambda x, slope, axis: _prelu(x, slope[:1], axis)}),
    binary("add_relu", lambda x, y, alpha: np.maximum(x + alpha * y, 0), CONDITIONED, keywords={"alpha": 1},
           variants=[{"alpha": alpha} for alpha in (3, 0.5, -2)], undefined=_scaled_term_overflows,
           wrong={"no clamp": lambda x, y, alpha: x + alpha * y}),
    unary("elu", _elu, COMPOSED, keywords={"alpha": 1.0}, variants=[{"alpha": 0.5}, {"alpha": 2.5}], hard=_TAILS),
    unary("selu", _selu, COMPOSED, hard=_TAILS),
    unary("sigmoid", sigmoid, COMPOSED, hard=_TAILS),
    unary("log_sigmoid", lambda x: -_softplus(-x), COMPOSED, hard=_TAILS),
    unary("softplus", _softplus, COMPOSED, hard=_TAILS),
    unary("softsign", lambda x: x / (1 + np.abs(x)), _SCALED, undefined=undefined.input_is_infinite),
    unary("hardsigmoid", _hardsigmoid, CONDITIONED, hard=at(-3, 3)),
    _gated("hardswish", _hardsigmoid, CONDITIONED, hard=at(-3, 3)),
    _gated("silu", sigmoid, COMPOSED, hard=_TAILS),
    _gated("mish", lambda x: np.tanh(_softplus(x)), COMPOSED._replace(ulp=13, basis="softplus (8) and tanh (5)"),
           hard=_TAILS),
    _gated("gelu", ndtr, CONDITIONED, hard=GAUSSIAN_TAILS, wrong={"the tanh form": _gelu_tanh}),
    unary("gelu_tanh", _gelu_tanh, CONDITIONED, hard=at(-10, -5, -3, 3, 5, math.sqrt(2)),
          undefined=undefined.at_minus_infinity),
    _linear_unit("swiglu", lambda gate, up: gate * sigmoid(gate) * up, hard=_TAILS),
    _linear_unit("geglu", _geglu, hard=GAUSSIAN_TAILS, keywords={"approximate": "none"},
                 variants=[{"approximate": "tanh"}]),
]  # fmt: skip
