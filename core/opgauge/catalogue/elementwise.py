"""Arithmetic, comparisons and bit operations."""

from typing import Any

import numpy as np

from opgauge.catalogue import places, undefined
from opgauge.catalogue.definition import EXACT, ROUNDED, Bound, Definition, Evaluation, Input, Reference, opencl
from opgauge.catalogue.families import BINARY, TERNARY, UNARY
from opgauge.catalogue.places import ANY, POSITIVE
from opgauge.dtypes import BOOL, COMPLEX, FLOAT8, FLOATS, INEXACT, INTEGERS, NUMBERS, REALS
from opgauge.numerics.formats import Array, is_inexact, precision, spacing


def unary(name: str, reference: Reference, bound: Bound, domain: Input = ANY, **rest: Any) -> Definition:
    return Definition(name, reference, UNARY, bound, inputs=(domain,), **rest)


def binary(name: str, reference: Reference, bound: Bound, x: Input = ANY, y: Input = ANY, **rest: Any) -> Definition:
    return Definition(name, reference, BINARY, bound, inputs=(x, y), **rest)


def _is_integer(x: Array) -> bool:
    return x.dtype.kind in "iuO"


# Dividing by 0, or the lowest integer by -1, traps on most processors.
DIVISOR = Input(repair=lambda y: np.where((y == 0) | (y == -1), 3, y).astype(y.dtype) if _is_integer(y) else y)
EXPONENT = Input(repair=lambda y: y % 8 if _is_integer(y) else y)
SHIFT = Input(repair=lambda y: y % (8 * y.dtype.itemsize))


def _fmod(x: Array, y: Array) -> Any:
    return np.sign(x) * (abs(x) % abs(y)) if _is_integer(x) else np.fmod(x, y)


def _power(x: Array, y: Array) -> Any:
    # For one exponent NumPy takes short cuts, such as sqrt, that differ at -inf.
    return np.power(x, np.broadcast_to(y, np.broadcast_shapes(np.shape(x), np.shape(y))).copy())


def _round_half_away(x: Array) -> Any:
    return np.trunc(x + np.copysign(0.5, x))


def _nextafter(x: Array, y: Array, within: str) -> Array:
    size = np.minimum(np.abs(x), precision(within).largest)
    outward = (x == 0) | ((y > x) == (x > 0))
    # Below a power of two the gap halves.
    step = np.where(outward, spacing(size, within), -spacing(size * (1 - 2.0**-53), within))
    moved = np.copysign(np.where(np.isinf(x), size, size + step), np.where(x == 0, y, x))
    return np.where(np.isnan(x) | np.isnan(y), np.nan, np.where(x == y, y, moved))


def _clip(x: Array, min: float | None, max: float | None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _astype(x: Array, dtype: str) -> Array:
    return x if is_inexact(dtype) else np.trunc(np.where(np.abs(x) < 2.0**31, x, 0)).astype(np.int64)


def _beyond_the_target(case: Evaluation) -> Array:
    """Casts to integers and to float8 may saturate or not."""
    target = case.call.keywords["dtype"]  # type: ignore[attr-defined]
    if target in FLOATS:
        return np.zeros((), bool)
    limit = precision(target).largest if target in FLOAT8 else 2.0**31 - 1
    return np.asarray(~(np.abs(case.inputs[0]) <= limit))


def _predicate(name: str, reference: Reference, kinds: tuple[str, ...], operator: str | None = None) -> Definition:
    return binary(name, reference, EXACT, dtypes=kinds, result=("bool",), operator=operator)


def _rounding(name: str, reference: Reference, wrong: Reference) -> Definition:
    return unary(name, reference, EXACT, hard=places.HALVES, differentiable=False, wrong={"another rounding": wrong})


OPS = [
    binary("add", np.add, ROUNDED, dtypes=NUMBERS, operator="+", signed_zero=True),
    binary("subtract", np.subtract, ROUNDED, dtypes=NUMBERS, operator="-", signed_zero=True,
           wrong={"swapped operands": lambda x, y: y - x}),
    binary("multiply", np.multiply, ROUNDED, dtypes=NUMBERS, algebraic=True, operator="*", signed_zero=True),
    binary("divide", np.divide, opencl(2.5), dtypes=INEXACT, algebraic=True, operator="/", signed_zero=True),
    binary("floor_divide", np.floor_divide, opencl(2.5), y=DIVISOR, dtypes=REALS, operator="//", differentiable=False,
           undefined=undefined.input_is_infinite, wrong={"truncating": lambda x, y: (x - _fmod(x, y)) // y}),
    binary("remainder", np.remainder, ROUNDED, y=DIVISOR, dtypes=REALS, operator="%", wrong={"C's fmod": _fmod}),
    binary("fmod", _fmod, EXACT, y=DIVISOR, dtypes=REALS, wrong={"Python's remainder": np.remainder}),
    binary("pow", _power, opencl(16), POSITIVE, EXPONENT, dtypes=NUMBERS, operator="**",
           wrong={"positive bases only": lambda x, y: abs(x) ** y}),
    binary("maximum", np.maximum, EXACT, dtypes=REALS, wrong={"ignoring NaN": np.fmax}),
    binary("minimum", np.minimum, EXACT, dtypes=REALS, wrong={"ignoring NaN": np.fmin}),
    binary("copysign", np.copysign, EXACT, signed_zero=True),
    binary("nextafter", _nextafter, EXACT, needs_dtype=True, differentiable=False),
    binary("heaviside", np.heaviside, EXACT, differentiable=False),
    unary("abs", np.abs, EXACT, dtypes=NUMBERS, algebraic=True, result=("real",), signed_zero=True),
    unary("negative", np.negative, EXACT, dtypes=NUMBERS, operator="-", signed_zero=True),
    unary("positive", np.positive, EXACT, dtypes=NUMBERS, operator="+", signed_zero=True),
    unary("sign", np.sign, EXACT, dtypes=NUMBERS, algebraic=True, differentiable=False),
    unary("square", np.square, ROUNDED, dtypes=NUMBERS, hard=places.square_limits),
    unary("reciprocal", np.reciprocal, opencl(2.5), dtypes=INEXACT, algebraic=True, signed_zero=True),
    unary("conj", np.conj, EXACT, dtypes=COMPLEX),
    unary("real", np.real, EXACT, dtypes=COMPLEX, result=("real",)),
    unary("imag", np.imag, EXACT, dtypes=COMPLEX, result=("real",)),
    _rounding("ceil", np.ceil, np.trunc),
    _rounding("floor", np.floor, np.trunc),
    _rounding("trunc", np.trunc, np.floor),
    _rounding("round", np.rint, _round_half_away),
    Definition("clip", _clip, UNARY, EXACT, REALS, keywords={"min": 0, "max": 1}, hard=places.at(1),
        variants=[{"min": 1, "max": 3}, {"min": None}, {"max": None}]),
    Definition("where", np.where, TERNARY, EXACT, NUMBERS, (Input(dtype="bool"), ANY, ANY),
        wrong={"blending by multiplication": lambda mask, x, y: mask * x + ~mask * y}),
    unary("astype", _astype, ROUNDED, dtypes=FLOATS + FLOAT8, keywords={"dtype": "float32"}, result=("keyword",),
          variants=[{"dtype": target} for target in (*FLOATS[1:], *FLOAT8, "int32")], undefined=_beyond_the_target),
    _predicate("equal", np.equal, NUMBERS + BOOL, "=="),
    _predicate("not_equal", np.not_equal, NUMBERS + BOOL, "!="),
    _predicate("greater", np.greater, REALS, ">"),
    _predicate("greater_equal", np.greater_equal, REALS, ">="),
    _predicate("less", np.less, REALS, "<"),
    _predicate("less_equal", np.less_equal, REALS, "<="),
    _predicate("logical_and", np.logical_and, BOOL),
    _predicate("logical_or", np.logical_or, BOOL),
    _predicate("logical_xor", np.logical_xor, BOOL),
    unary("logical_not", np.logical_not, EXACT, dtypes=BOOL, result=("bool",)),
    unary("isfinite", np.isfinite, EXACT, result=("bool",)),
    unary("isinf", np.isinf, EXACT, result=("bool",)),
    unary("isnan", np.isnan, EXACT, result=("bool",)),
    unary("signbit", np.signbit, EXACT, result=("bool",), undefined=lambda case: np.isnan(case.inputs[0]),
          wrong={"less than zero": lambda x: x < 0}),
    binary("bitwise_and", np.bitwise_and, EXACT, dtypes=INTEGERS + BOOL, operator="&"),
    binary("bitwise_or", np.bitwise_or, EXACT, dtypes=INTEGERS + BOOL, operator="|"),
    binary("bitwise_xor", np.bitwise_xor, EXACT, dtypes=INTEGERS + BOOL, operator="^"),
    unary("bitwise_invert", np.invert, EXACT, dtypes=INTEGERS + BOOL, operator="~"),
    binary("bitwise_left_shift", np.left_shift, EXACT, y=SHIFT, dtypes=INTEGERS, operator="<<"),
    binary("bitwise_right_shift", np.right_shift, EXACT, y=SHIFT, dtypes=INTEGERS, operator=">>"),
]  # fmt: skip
