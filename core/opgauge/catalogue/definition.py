"""What the catalogue knows of an op."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from opgauge import dtypes
from opgauge.calls.call import Keywords, Shapes
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.numerics.formats import Array, Precision, Shape, is_narrow

Reference = Callable[..., Any]
# "total" is the widened integer of a sum; "keyword" is the op's `dtype` keyword; "inferred" follows the reference.
Result = Literal[
    "same", "bool", "index", "real", "complex", "total", "keyword", "inferred", "float32", "int8", "float8_e4m3fn"
]


@dataclass(frozen=True, eq=False)
class Input:
    """How one operand is made. By default it has the case's dtype and takes the case's input class."""

    dtype: str | None = None
    values: str | None = None  # an input class of its own, as for weights
    fold: Callable[[Array], Array] | None = None  # brings normal draws into the op's domain
    repair: Callable[[Array], Array] | None = None  # removes, from every class, what the op must never get
    draw: Callable[[np.random.Generator, Shape, Shapes], Array] | None = None  # replaces the classes
    dtype_from_draw: bool = False  # integers and bools that `draw` returns keep their dtype
    constant: bool = False  # a kernel need give no gradient for it, as for a mask
    padding: str | None = None  # a keyword; where a case sets it, some of the elements take its value
    name: str = ""
    example: Array | None = None  # as its user made it
    layout: str = CONTIGUOUS  # of the example
    form: str | None = None  # what the example's values show, which other values keep: see cases/forms.py
    is_state: bool = False  # a module's parameter or buffer, which is always its example

    @property
    def follows_case(self) -> bool:
        return self.dtype is None

    def dtype_in(self, case_dtype: str, shape: Shape) -> str:
        if self.draw and self.dtype_from_draw:
            drawn = self.draw(np.random.default_rng(0), shape, (shape,)).dtype
            return drawn.name if drawn.kind in "biu" else case_dtype
        return self.dtype or case_dtype


class Setting(NamedTuple):
    """Shapes and keywords, from which a case is made for each dtype and input class."""

    shapes: Shapes
    keywords: Keywords = MappingProxyType({})
    values: tuple[str, ...] | None = ("normal",)  # None: every class
    draws: int = 1
    dtypes: tuple[str, ...] | None = None
    worth_compiling: bool = True  # a mode in which each shape costs seconds may choose it


def further(shapes: Shapes, keywords: Keywords = MappingProxyType({}), **rest: Any) -> Setting:
    """A setting that is worth a call, but not a compilation."""
    return Setting(shapes, keywords, worth_compiling=False, **rest)


@dataclass(frozen=True)
class Family:
    """The settings of ops that share a signature. The first setting also carries layouts and call forms."""

    settings: Sequence[Setting]
    gradients: Sequence[Setting]
    timed: Sequence[Setting]
    expand: Callable[[Shape], Shapes]  # all inputs' shapes from the first one's
    refused: Sequence[Setting] = ()  # calls that must raise
    terms: Callable[[Shapes, Keywords], int] = lambda shapes, keywords: 1  # inputs that meet in one output
    flops: Callable[[Shapes, Keywords], float] | None = None
    elementwise: bool = False
    fits: Callable[[Shape], bool] = lambda shape: True  # whether a first input may have this shape

    def with_settings(self, *settings: Setting) -> "Family":
        return replace(self, settings=[*self.settings, *settings])

    def with_gradients(self, *settings: Setting) -> "Family":
        return replace(self, gradients=[*self.gradients, *settings])


class Bound(NamedTuple):
    """A default tolerance in ULP, and where it comes from."""

    ulp: float
    basis: str
    narrow_ulp: float = 4.0  # cap for 16 bits and fewer, where only the last rounding should show
    grows: bool = False

    def limit(self, dtype: str, terms: int) -> float:
        if is_narrow(dtype):
            return min(self.ulp, self.narrow_ulp)
        return self.ulp + (2 * math.sqrt(terms) if self.grows else 0)

    @property
    def conditioned(self) -> bool:
        """Whether errors are measured against how far rounding the inputs moves the reference."""
        return self.grows or self == CONDITIONED


EXACT = Bound(0, "the result is representable")
ROUNDED = Bound(0.5, "IEEE 754: correctly rounded")
COMPOSED = Bound(8, "an exponential or logarithm (3 ULP each in OpenCL) and the roundings that join them")
CONDITIONED = Bound(16, "OpenCL's limit for erf, pow and gamma, in units that allow for rounded inputs", 8)
ACCUMULATED = Bound(16, "rounding errors of n terms add up like a random walk", 8, grows=True)


def opencl(ulp: float) -> Bound:
    return Bound(ulp, "OpenCL full profile")


class Evaluation(NamedTuple):
    """What a rule about outputs with no right value gets to see."""

    call: Reference  # the reference, keywords bound
    inputs: Sequence[Array]
    dtype: str
    terms: int


class Combination(Protocol):
    """What a rule about cases with nothing to judge gets to see."""

    @property
    def values(self) -> str: ...
    @property
    def gradient(self) -> tuple[int, ...]: ...
    @property
    def all_keywords(self) -> Keywords: ...
    @property
    def terms(self) -> int: ...


@dataclass(frozen=True)
class Definition:
    name: str
    reference: Reference  # computes in the precision of its inputs; integers come as Python's own
    family: Family
    bound: Bound
    dtypes: tuple[str, ...] = dtypes.FLOATS
    inputs: tuple[Input, ...] = (Input(),)
    keywords: Keywords = field(default_factory=dict)  # the defaults
    variants: Sequence[Keywords] = ()  # other values of the keywords
    result: tuple[Result, ...] = ("same",)
    classes: tuple[str, ...] | None = None  # the input classes that have a meaning; None for all
    patterns: tuple[str, ...] = ()  # those of the classes in cases/patterns.py that have a meaning too
    hard: Callable[[Precision], Sequence[float]] | None = None  # roots, domain edges, tails, overflow
    roots: tuple[float, ...] = ()  # where an exact input is owed a result that is relatively accurate
    # Outputs that have no right value: one mask for all of them, or one for each.
    undefined: Callable[[Evaluation], Array | tuple[Array, ...]] | None = None
    pointless: Callable[[Combination], bool] | None = None  # combinations in which no output can be judged
    canonical: Callable[..., tuple[Array, ...]] | None = None  # picks one of several right answers
    signed_zero: bool = False
    algebraic: bool = False  # complex inputs of any magnitude have a well-conditioned result
    normwise: bool = False  # stable algorithms bound the error of a whole matrix, not of each element
    differentiable: bool = True
    stacks: bool = False  # the reference takes further leading axes as a batch, once `axis` counts from the end
    needs_dtype: bool = False  # the reference takes the dtype's name as `within`
    depends_on_order: bool = False  # sorted data is timed too
    untimed: tuple[str, ...] = ()  # switches among the keywords that get no timed case of their own
    operator: str | None = None
    wrong: Mapping[str, Reference] = field(default_factory=dict)  # plausible faults of this op, for audits

    @property
    def has_gradient(self) -> bool:
        return self.differentiable and self.result[0] in ("same", "real", "total", "inferred")
