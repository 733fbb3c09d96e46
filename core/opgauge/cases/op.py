"""What is under test. Whichever way a suite names it, it becomes an Op, and nothing after that asks which."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opgauge.calls.call import Keywords, Shapes, Signature
from opgauge.cases.oracle import Oracle
from opgauge.catalogue.definition import Combination, Family, Input, Result
from opgauge.numerics.formats import Precision


class Domain(NamedTuple):
    """Which values mean something to an op."""

    is_known: bool = False  # otherwise nothing says how it combines its inputs, or what its integers stand for
    classes: tuple[str, ...] | None = None  # the input classes that have a meaning; None for all
    patterns: tuple[str, ...] | None = None  # likewise, of those in patterns.py
    hard: Callable[[Precision], Sequence[float]] | None = None  # roots, domain edges, tails, overflow
    roots: tuple[float, ...] = ()  # where an exact input is owed a result that is relatively accurate
    pointless: Callable[[Combination], bool] | None = None  # combinations in which no output can be judged
    algebraic: bool = False  # complex inputs of any magnitude have a well-conditioned result
    depends_on_order: bool = False  # sorted data is timed too
    switches: Sequence[Keywords] = ()  # keywords that take another path, and are timed too
    has_undefined: bool = False  # some special values leave a whole row with no right answer
    promotes: bool = True  # its operands may be of two dtypes


class Limits(NamedTuple):
    """Of one axis."""

    multiple_of: int = 1
    min: int = 1
    max: int = 2**62

    def admit(self, length: int) -> bool:
        return self.min <= length <= self.max and length % self.multiple_of == 0


class Space(NamedTuple):
    """How a kernel's listed calls may be moved."""

    axes: Mapping[Shapes, tuple[tuple[str | None, ...], ...]] = {}  # of a listed call, the name of each axis
    limits: Mapping[str, Limits] = {}  # by an axis's name, or by its place, as in "x.1"
    # Each of these is a setting that `Op.adjust` takes.
    sizes: Mapping[str, int] = {}  # those of a function that builds whole calls
    lengths: Mapping[str, Any] = {}  # whole numbers, or tuples of them, that may repeat the length of an axis
    flags: Mapping[str, tuple[Any, ...]] = {}  # with the other values that each can have


@dataclass(frozen=True, eq=False)
class Op:
    """A kernel with examples is one Op for each, all of one name."""

    name: str
    oracle: Oracle
    family: Family  # its shapes
    inputs: tuple[Input, ...]
    dtypes: tuple[str, ...]
    domain: Domain = field(default_factory=Domain)
    keywords: Keywords = field(default_factory=dict)  # the defaults
    variants: Sequence[Keywords] = ()  # other values of the keywords
    result: tuple[Result, ...] = ("inferred",)
    operator: str | None = None
    has_gradient: bool = True
    no_gradient: str = ""  # why it has none, where a reader would expect one
    unchecked: tuple[str, ...] = ()  # what else its cases leave out, in words
    signature: Signature | None = None  # None for the framework's own op
    listed: tuple[Shapes, ...] = ()  # the shapes that its suite or its example gives
    space: Space | None = None  # None where the listed calls are all that is asked
    tf32: bool = False  # its suite allows that
    label: str = ""  # tells it from the other ops of its name
    settings: Keywords = field(default_factory=dict)  # those that it was adjusted by
    adjust: Callable[[Keywords], "Op"] | None = None  # raises OpgaugeError where they make no valid call

    @property
    def arguments(self) -> tuple[Input, ...]:
        """Its inputs without a module's parameters and buffers."""
        return tuple(role for role in self.inputs if not role.is_state)


def kind_of(op: Op) -> object:
    """The same for the examples of a kernel that differ by their sizes alone."""
    return op.label, op.dtypes, tuple(role.dtype for role in op.inputs), tuple(map(len, op.family.settings[0].shapes))
