"""Kinds of input values. Each generator gives float64 (or integers) of shape [draws, rows, row]."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.patterns import PATTERNS
from opgauge.catalogue.definition import Op
from opgauge.dtypes import Array, Precision, Shape


class Request(NamedTuple):
    rng: np.random.Generator
    shape: Shape
    dtype: str
    op: Op
    terms: int
    position: int  # which input
    shared_seed: int  # the same for all inputs of a case

    @property
    def limits(self) -> Precision:
        return dtypes.precision(self.dtype)

    def normal(self) -> Array:
        # Narrower dtypes round away what float64 draws would add, and these are twice as fast.
        return np.asarray(self.rng.standard_normal(self.shape, "f8" if self.dtype == "float64" else "f4"))

    def signs(self, shape: Shape | None = None) -> Array:
        return np.asarray(self.rng.integers(0, 2, shape or self.shape, bool) * 2.0 - 1)

    def between_powers(self, low: float, high: float, shape: Shape | None = None) -> Array:
        """Either sign, with exponents spread evenly from 2**low to 2**high."""
        return np.asarray(self.signs(shape) * np.exp2(self.rng.uniform(low, high, shape or self.shape)))

    @property
    def per_row(self) -> Shape:
        return (*self.shape[:-1], 1)


def special_values(request: Request) -> Array:
    limits = request.limits
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
    if not _overflow_is_ambiguous(request):
        values += [limits.largest, -limits.largest, limits.smallest_subnormal]
    return np.array(values)


def _overflow_is_ambiguous(request: Request) -> bool:
    """Nothing says in which order a user's op combines its inputs, so none of their products may overflow."""
    return bool(request.op.reference_key) and len(request.op.inputs) > 1


def _special(request: Request) -> Array:
    values = request.normal().astype(np.float64)
    specials = special_values(request)
    flat = values.reshape(-1)
    # About half of the outputs stay free of them.
    count = round(flat.size * min(0.3, 0.7 / max(request.terms, 1)))
    flat[request.rng.integers(0, flat.size, count)] = request.rng.choice(specials, count)
    pairs = len(specials) ** 2
    if request.op.family.elementwise and flat.size >= 2 * pairs:
        places = np.random.default_rng(request.shared_seed).choice(flat.size, pairs, replace=False)
        flat[places] = (np.repeat if request.position % 2 else np.tile)(specials, len(specials))
    return values


def _one_nan(request: Request) -> Array:
    values = request.normal()
    values[..., request.shape[-1] // 2] = np.nan
    return values


def _spread(request: Request) -> Array:
    low, high = math.log2(request.limits.smallest_subnormal), math.log2(request.limits.largest)
    if _overflow_is_ambiguous(request):
        low, high = math.log2(request.limits.smallest_normal) / 4, high / 4
    if request.terms == 1:
        return request.between_powers(low, high)
    # A scale for each row; otherwise every row would be ruled by one term near the top of the range.
    return np.asarray(request.between_powers(low + 2, high - 3, request.per_row) * request.normal())


def _subnormal(request: Request) -> Array:
    if request.position and request.terms == 1:
        # Half of the partners are ordinary, so that products and quotients are subnormal too.
        return np.where(request.signs() > 0, request.normal(), _subnormal(request._replace(position=0)))
    limits = request.limits
    return request.between_powers(math.log2(limits.smallest_subnormal), math.log2(limits.smallest_normal) + 2)


def _tiny(request: Request) -> Array:
    bits = request.limits.fraction_bits
    return request.between_powers(max(-1.7 * bits, math.log2(request.limits.smallest_normal)), -0.4 * bits)


def _offset(request: Request) -> Array:
    size = 2.0 ** min(0.55 * request.limits.fraction_bits, 13)
    rows = np.random.default_rng(request.shared_seed).uniform(0.5, 1, request.per_row)
    return np.asarray(size * rows * np.where(rows > 0.8, -1, 1) + request.normal())


def _constant(request: Request) -> Array:
    rows = request.between_powers(-4, 1 if request.terms > 1000 else 10, request.per_row)
    if rows.size >= 16 and request.op.classes is None:
        specials = special_values(request)
        rows.reshape(-1)[: len(specials)] = specials
    return np.broadcast_to(rows, request.shape)


def _dominant(request: Request) -> Array:
    """One term of each row is 20 to 50 above the others; in half of the rows it is zero."""
    gap = request.rng.uniform(20, 50, request.per_row)
    top = np.where(request.signs(request.per_row) > 0, gap, 0)
    values = np.asarray(top - gap + request.normal())
    np.put_along_axis(values, request.rng.integers(0, request.shape[-1], request.per_row), top, -1)
    return values


def _sparse(request: Request) -> Array:
    """Rows that are all zero or free of zeros, half of them but for one place."""
    odd_one = request.rng.random(request.shape) < 0.7 / max(request.terms, 2)
    return np.where(odd_one ^ (request.signs(request.per_row) > 0), 0, np.ceil(3 * np.abs(request.normal())))


def _hard(request: Request) -> Array:
    assert request.op.hard is not None
    limits = request.limits
    points = np.array([point for point in request.op.hard(limits) if abs(point) <= limits.largest], float)
    nearness = request.between_powers(-limits.fraction_bits - 3, -1)
    values: Array = request.rng.choice(points, request.shape) * (1 + nearness)
    return values.clip(-limits.largest, limits.largest)


def _near_root(request: Request) -> Array:
    # No nearer than the references keep all their digits.
    nearness = request.between_powers(-min(request.limits.fraction_bits, 20), -3)
    return np.asarray(request.rng.choice(np.array(request.op.roots, float), request.shape) * (1 + nearness))


def _near_overflow(request: Request) -> Array:
    """Complex, with one part just short of the largest value, or of where its exponential overflows."""
    largest, uniform = request.limits.largest, partial(request.rng.uniform, size=request.shape)
    part = request.signs() * np.where(
        request.signs() > 0, largest * uniform(0.25, 1), math.log(largest) + uniform(-1, 1)
    )
    other = request.normal()
    return np.asarray(np.where(request.signs() > 0, part + 1j * other, other + 1j * part))


def _sweep(request: Request) -> Array:
    """Every binade in turn, with either sign; the rest goes to the binades that programs mostly use."""
    limits = request.limits
    count = math.prod(request.shape)
    every = np.arange(round(math.log2(limits.smallest_subnormal)), math.frexp(limits.largest)[1])
    whole_range = max(count // 2, 2 * len(every))
    exponents = np.concatenate(
        [np.resize(np.repeat(every, 2), whole_range), request.rng.integers(-7, 8, max(count - whole_range, 0))]
    )[:count]
    fractions = request.rng.uniform(1, 2, count)
    fractions[1::2] *= -1
    return np.asarray(np.ldexp(fractions, exponents)).reshape(request.shape)


FLOAT_CLASSES: dict[str, Callable[[Request], Array]] = {
    "normal": Request.normal,
    "positive": lambda request: request.rng.uniform(0.05, 2, request.shape),
    "negative": lambda request: -request.rng.uniform(0.05, 8, request.shape),
    "ties": lambda request: request.rng.integers(-6, 7, request.shape) / 2,
    "near_one": lambda request: 1 + request.between_powers(-request.limits.fraction_bits, -3),
    "tiny": _tiny,
    "large": lambda request: request.between_powers(3, 10 if request.limits.largest > 1e6 else 7),
    "offset": _offset,
    "spread": _spread,
    "subnormal": _subnormal,
    "special": _special,
    "constant": _constant,
    "dominant": _dominant,
    "sparse": _sparse,
    "hard": _hard,
    "one_nan": _one_nan,
    "sweep": _sweep,
    "sorted": lambda request: np.sort(request.normal(), axis=None).reshape(request.shape),
    "near_root": _near_root,
    "near_overflow": _near_overflow,
    **dict.fromkeys(PATTERNS, Request.normal),  # and arranged once all inputs are drawn
}


def _integers(request: Request, low: int, high: int) -> Array:
    info = np.iinfo(request.dtype)
    return request.rng.integers(max(low, info.min), min(high, info.max), request.shape, endpoint=True)


def _limits(request: Request) -> Array:
    info = np.iinfo(request.dtype)
    edges = np.array([info.min, info.min + 1, info.max - 1, info.max, 0, 1, 2, -1, -2])
    return np.where(request.signs() > 0, request.rng.choice(edges, request.shape), _integers(request, -100, 100))


def _powers(request: Request) -> Array:
    """Around the powers of two, where a narrower integer wraps and a float loses digits."""
    power = np.int64(1) << request.rng.integers(0, np.iinfo(request.dtype).bits - 1, request.shape)
    return np.asarray(request.signs().astype(np.int64) * power + request.rng.integers(-1, 2, request.shape))


INTEGER_CLASSES: dict[str, Callable[[Request], Array]] = {
    "normal": lambda request: _integers(request, -100, 100),
    "ties": lambda request: _integers(request, -3, 3),
    "spread": lambda request: _integers(request, -(2**63), 2**63),
    "limits": _limits,
    "powers": _powers,
    "sparse": lambda request: _sparse(request).astype(np.int64),
    "sorted": lambda request: np.sort(_integers(request, -(2**63), 2**63), axis=None).reshape(request.shape),
}
BOOL_CLASSES: dict[str, Callable[[Request], Array]] = {
    "normal": lambda request: request.signs() > 0,
    "sparse": lambda request: _sparse(request) > 0,
}
# C99 leaves most complex results with infinite parts open, so no input here has one.
COMPLEX_CLASSES = ("normal", "positive", "tiny", "large", "offset", "near_root", "near_overflow")
FLOAT8_CLASSES = ("normal", "positive", "ties", "sweep")

NAMES = tuple({**FLOAT_CLASSES, **INTEGER_CLASSES})
ORDINARY = (
    "normal", "positive", "negative", "ties", "near_one", "sparse", "sorted", "literal", "given", "confident",
    "zero_blocks",
)  # fmt: skip
_NUMBER = r"(-?\d+(?:\.\d+)?)"
# In "real-uniform", a complex first input has no imaginary part.
_UNIFORM = re.compile(rf"(?:real-)?uniform\({_NUMBER},{_NUMBER}\)")
_ON_REQUEST = ("one_nan", "sweep", "sorted")
_OF_ROWS = ("constant", "dominant", "sparse")


def uniform_range(name: str) -> tuple[float, float] | None:
    """Of a class such as uniform(0,100)."""
    found = _UNIFORM.fullmatch(name)
    return (float(found[1]), float(found[2])) if found else None


def classes_for(op: Op, dtype: str, wanted: tuple[str, ...] | None) -> list[str]:
    """Those of the wanted classes, or of all usual ones, that mean something for this op and dtype."""
    available: tuple[str, ...] = tuple(generators(dtype))
    if dtype in dtypes.COMPLEX + dtypes.FLOAT8:
        available = (COMPLEX_CLASSES + ("spread",) * op.algebraic) if dtype in dtypes.COMPLEX else FLOAT8_CLASSES
    available = tuple(name for name in available if _has_meaning(name, op, dtype))
    if wanted is None:
        skipped = _ON_REQUEST + (_OF_ROWS if op.family.elementwise else ())
        wanted = tuple(name for name in available if name not in skipped)
    allowed = (*(op.classes or ()), *op.patterns, "sorted")
    return [name for name in wanted if name in available and (op.classes is None or name in allowed)]


def _has_meaning(name: str, op: Op, dtype: str) -> bool:
    if name in PATTERNS:
        return bool(op.reference_key) or name in op.patterns
    if name == "near_root" and op.reference_key:  # its reference is float64, and errs there as a float64 kernel does
        return bool(op.roots) and dtype in dtypes.FLOATS and dtype != "float64"
    if name == "near_root":  # elsewhere the unit of error is relative already
        return bool(op.roots) and (op.conditioned or dtype in dtypes.COMPLEX)
    if name == "near_overflow":  # with a second input, the order of evaluation may decide what overflows
        return dtype in dtypes.COMPLEX and len(op.inputs) == 1 and (op.family.elementwise or bool(op.reference_key))
    return name != "hard" or op.hard is not None


def generators(dtype: str) -> dict[str, Callable[[Request], Array]]:
    return FLOAT_CLASSES if dtypes.is_inexact(dtype) else BOOL_CLASSES if dtype == "bool" else INTEGER_CLASSES
