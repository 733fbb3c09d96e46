"""Kinds of input values. Each generator gives float64 (or integers) of shape [draws, rows, row]."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.op import Op
from opgauge.cases.patterns import PATTERNS
from opgauge.numerics.formats import Array, Precision, Shape, is_inexact, precision


class Draw(NamedTuple):
    rng: np.random.Generator
    shape: Shape
    dtype: str
    op: Op
    terms: int
    position: int  # which input
    shared_seed: int  # the same for all inputs of a case

    @property
    def limits(self) -> Precision:
        return precision(self.dtype)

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


def special_values(draw: Draw) -> Array:
    limits = draw.limits
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0]
    if not _overflow_is_ambiguous(draw):
        values += [limits.largest, -limits.largest, limits.smallest_subnormal]
    return np.array(values)


def _overflow_is_ambiguous(draw: Draw) -> bool:
    """Nothing says in which order a user's op combines its inputs, so none of their products may overflow."""
    return not draw.op.domain.is_known and len(draw.op.inputs) > 1


def _special(draw: Draw) -> Array:
    values = draw.normal().astype(np.float64)
    specials = special_values(draw)
    flat = values.reshape(-1)
    # About half of the outputs stay free of them.
    count = round(flat.size * min(0.3, 0.7 / max(draw.terms, 1)))
    flat[draw.rng.integers(0, flat.size, count)] = np.resize(specials, count)
    pairs = len(specials) ** 2
    if draw.op.family.elementwise and flat.size >= 2 * pairs:
        places = np.random.default_rng(draw.shared_seed).choice(flat.size, pairs, replace=False)
        flat[places] = (np.repeat if draw.position % 2 else np.tile)(specials, len(specials))
    return values


def _one_nan(draw: Draw) -> Array:
    values = draw.normal()
    values[..., draw.shape[-1] // 2] = np.nan
    return values


def _spread(draw: Draw) -> Array:
    low, high = math.log2(draw.limits.smallest_subnormal), math.log2(draw.limits.largest)
    if _overflow_is_ambiguous(draw):
        low, high = math.log2(draw.limits.smallest_normal) / 4, high / 4
    if draw.terms == 1:
        return draw.between_powers(low, high)
    # A scale for each row; otherwise every row would be ruled by one term near the top of the range.
    return np.asarray(draw.between_powers(low + 2, high - 3, draw.per_row) * draw.normal())


def _subnormal(draw: Draw) -> Array:
    if draw.position and draw.terms == 1:
        # Half of the partners are ordinary, so that products and quotients are subnormal too.
        return np.where(draw.signs() > 0, draw.normal(), _subnormal(draw._replace(position=0)))
    limits = draw.limits
    return draw.between_powers(math.log2(limits.smallest_subnormal), math.log2(limits.smallest_normal) + 2)


def _tiny(draw: Draw) -> Array:
    bits = draw.limits.fraction_bits
    return draw.between_powers(max(-1.7 * bits, math.log2(draw.limits.smallest_normal)), -0.4 * bits)


def _offset(draw: Draw) -> Array:
    size = 2.0 ** min(0.55 * draw.limits.fraction_bits, 13)
    rows = np.random.default_rng(draw.shared_seed).uniform(0.5, 1, draw.per_row)
    return np.asarray(size * rows * np.where(rows > 0.8, -1, 1) + draw.normal())


def _constant(draw: Draw) -> Array:
    rows = draw.between_powers(-4, 1 if draw.terms > 1000 else 10, draw.per_row)
    if rows.size >= 16 and draw.op.domain.classes is None:
        specials = special_values(draw)
        rows.reshape(-1)[: len(specials)] = specials
    return np.broadcast_to(rows, draw.shape)


def _dominant(draw: Draw) -> Array:
    """One term of each row is 20 to 50 above the others; in half of the rows it is zero."""
    gap = draw.rng.uniform(20, 50, draw.per_row)
    top = np.where(draw.signs(draw.per_row) > 0, gap, 0)
    values = np.asarray(top - gap + draw.normal())
    np.put_along_axis(values, draw.rng.integers(0, draw.shape[-1], draw.per_row), top, -1)
    return values


def _sparse(draw: Draw) -> Array:
    """Rows that are all zero or free of zeros, half of them but for one place."""
    odd_one = draw.rng.random(draw.shape) < 0.7 / max(draw.terms, 2)
    return np.where(odd_one ^ (draw.signs(draw.per_row) > 0), 0, np.ceil(3 * np.abs(draw.normal())))


def _hard(draw: Draw) -> Array:
    assert draw.op.domain.hard is not None
    limits = draw.limits
    points = np.array([point for point in draw.op.domain.hard(limits) if abs(point) <= limits.largest], float)
    nearness = draw.between_powers(-limits.fraction_bits - 3, -1)
    values: Array = draw.rng.choice(points, draw.shape) * (1 + nearness)
    return values.clip(-limits.largest, limits.largest)


def _near_root(draw: Draw) -> Array:
    # No nearer than the references keep all their digits.
    nearness = draw.between_powers(-min(draw.limits.fraction_bits, 20), -3)
    return np.asarray(draw.rng.choice(np.array(draw.op.domain.roots, float), draw.shape) * (1 + nearness))


def _near_overflow(draw: Draw) -> Array:
    """Complex, with one part just short of the largest value, or of where its exponential overflows."""
    largest, uniform = draw.limits.largest, partial(draw.rng.uniform, size=draw.shape)
    part = draw.signs() * np.where(draw.signs() > 0, largest * uniform(0.25, 1), math.log(largest) + uniform(-1, 1))
    other = draw.normal()
    return np.asarray(np.where(draw.signs() > 0, part + 1j * other, other + 1j * part))


def _sweep(draw: Draw) -> Array:
    """Every binade in turn, with either sign; the rest goes to the binades that programs mostly use."""
    limits = draw.limits
    count = math.prod(draw.shape)
    every = np.arange(round(math.log2(limits.smallest_subnormal)), math.frexp(limits.largest)[1])
    whole_range = max(count // 2, 2 * len(every))
    exponents = np.concatenate(
        [np.resize(np.repeat(every, 2), whole_range), draw.rng.integers(-7, 8, max(count - whole_range, 0))]
    )[:count]
    fractions = draw.rng.uniform(1, 2, count)
    fractions[1::2] *= -1
    return np.asarray(np.ldexp(fractions, exponents)).reshape(draw.shape)


FLOAT_CLASSES: dict[str, Callable[[Draw], Array]] = {
    "normal": Draw.normal,
    "positive": lambda draw: draw.rng.uniform(0.05, 2, draw.shape),
    "negative": lambda draw: -draw.rng.uniform(0.05, 8, draw.shape),
    "ties": lambda draw: draw.rng.integers(-6, 7, draw.shape) / 2,
    "near_one": lambda draw: 1 + draw.between_powers(-draw.limits.fraction_bits, -3),
    "tiny": _tiny,
    "large": lambda draw: draw.between_powers(3, 10 if draw.limits.largest > 1e6 else 7),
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
    "sorted": lambda draw: np.sort(draw.normal(), axis=None).reshape(draw.shape),
    "near_root": _near_root,
    "near_overflow": _near_overflow,
    **dict.fromkeys(PATTERNS, Draw.normal),  # and arranged once all inputs are drawn
}


def _integers(draw: Draw, low: int, high: int) -> Array:
    info = np.iinfo(draw.dtype)
    return draw.rng.integers(max(low, info.min), min(high, info.max), draw.shape, endpoint=True)


def _limits(draw: Draw) -> Array:
    info = np.iinfo(draw.dtype)
    edges = np.array([info.min, info.min + 1, info.max - 1, info.max, 0, 1, 2, -1, -2])
    return np.where(draw.signs() > 0, draw.rng.choice(edges, draw.shape), _integers(draw, -100, 100))


def _powers(draw: Draw) -> Array:
    """Around the powers of two, where a narrower integer wraps and a float loses digits."""
    power = np.int64(1) << draw.rng.integers(0, np.iinfo(draw.dtype).bits - 1, draw.shape)
    return np.asarray(draw.signs().astype(np.int64) * power + draw.rng.integers(-1, 2, draw.shape))


INTEGER_CLASSES: dict[str, Callable[[Draw], Array]] = {
    "normal": lambda draw: _integers(draw, -100, 100),
    "ties": lambda draw: _integers(draw, -3, 3),
    "spread": lambda draw: _integers(draw, -(2**63), 2**63),
    "limits": _limits,
    "powers": _powers,
    "sparse": lambda draw: _sparse(draw).astype(np.int64),
    "sorted": lambda draw: np.sort(_integers(draw, -(2**63), 2**63), axis=None).reshape(draw.shape),
}
BOOL_CLASSES: dict[str, Callable[[Draw], Array]] = {
    "normal": lambda draw: draw.signs() > 0,
    "sparse": lambda draw: _sparse(draw) > 0,
}
# C99 leaves most complex results with infinite parts open, so no input here has one.
COMPLEX_CLASSES = ("normal", "positive", "tiny", "large", "offset", "near_root", "near_overflow")
FLOAT8_CLASSES = ("normal", "positive", "ties", "sweep")

NAMES = tuple({**FLOAT_CLASSES, **INTEGER_CLASSES})
ORDINARY = (
    "normal", "positive", "negative", "ties", "near_one", "sparse", "sorted", "literal", "given", "confident",
    "zero_blocks", "equal", "cancelling",
)  # fmt: skip
_NUMBER = r"(-?\d+(?:\.\d+)?)"
# In "real-uniform", a complex first input has no imaginary part.
_UNIFORM = re.compile(rf"(?:real-)?uniform\({_NUMBER},{_NUMBER}\)")
_NEAR = re.compile(r"near\((.+)\)")
_ON_REQUEST = ("one_nan", "sweep", "sorted", "unread", "cancelling")
_OF_ROWS = ("constant", "dominant", "sparse")


def uniform_range(name: str) -> tuple[float, float] | None:
    """Of a class such as uniform(0,100)."""
    found = _UNIFORM.fullmatch(name)
    return (float(found[1]), float(found[2])) if found else None


def around(number: float) -> str:
    """The class of values at and beside a number of the kernel's own, such as a threshold."""
    return f"near({number:g})"


def generator_for(name: str, dtype: str) -> Callable[[Draw], Array]:
    """A dtype that lacks the class gets ordinary values."""
    if (found := _NEAR.fullmatch(name)) and is_inexact(dtype):
        return partial(_near, float(found[1]))
    return generators(dtype).get(name) or generators(dtype)["normal"]


def _near(number: float, draw: Draw) -> Array:
    """A third are ordinary, so that rows lie on both sides of it."""
    steps = draw.rng.choice([0, 0, 2.0**-20, 2.0**-6, 0.25, 0.9], draw.shape) * draw.signs()
    values = np.clip(number * (1 + steps), -draw.limits.largest, draw.limits.largest) * draw.signs(draw.per_row)
    return np.where(draw.rng.random(draw.shape) < 1 / 3, draw.normal(), values)


def classes_for(op: Op, dtype: str, wanted: tuple[str, ...] | None) -> list[str]:
    """Those of the wanted classes, or of all usual ones, that mean something for this op and dtype."""
    available: tuple[str, ...] = tuple(generators(dtype))
    if dtype in dtypes.COMPLEX + dtypes.FLOAT8:
        available = (COMPLEX_CLASSES + ("spread",) * op.domain.algebraic) if dtype in dtypes.COMPLEX else FLOAT8_CLASSES
    available = tuple(name for name in available if _has_meaning(name, op, dtype))
    if wanted is None:
        skipped = {*_ON_REQUEST, *(_OF_ROWS if op.family.elementwise else ())}
        skipped -= {"one_nan"} if op.listed and not op.family.elementwise else set()  # few rows get few special values
        wanted = tuple(name for name in available if name not in skipped)
    classes, allowed = op.domain.classes, (*(op.domain.classes or ()), *(op.domain.patterns or ()), "sorted")
    return [name for name in wanted if name in available and (classes is None or name in allowed)]


def _has_meaning(name: str, op: Op, dtype: str) -> bool:
    domain = op.domain
    if name in PATTERNS:
        return domain.patterns is None or name in domain.patterns
    if name == "near_root" and not domain.is_known:  # its oracle is float64, and errs there as a float64 kernel does
        return bool(domain.roots) and dtype in dtypes.FLOATS and dtype != "float64"
    if name == "near_root":  # elsewhere the unit of error is relative already
        return bool(domain.roots) and (op.oracle.bound.conditioned or dtype in dtypes.COMPLEX)
    if name == "near_overflow":  # with a second input, the order of evaluation may decide what overflows
        return dtype in dtypes.COMPLEX and len(op.inputs) == 1 and (op.family.elementwise or not domain.is_known)
    return name != "hard" or domain.hard is not None


def generators(dtype: str) -> dict[str, Callable[[Draw], Array]]:
    return FLOAT_CLASSES if is_inexact(dtype) else BOOL_CLASSES if dtype == "bool" else INTEGER_CLASSES
