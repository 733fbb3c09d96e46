"""A call: a tree of named arguments, and how the function is to be called with them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opgauge.calls.layouts import CONTIGUOUS
from opgauge.numerics.formats import Shape

Keywords = Mapping[str, Any]
Shapes = tuple[Shape, ...]
Form = Literal["plain", "out", "inplace", "operator", "augmented"]


def variables(count: int) -> list[str]:
    """What source text calls a call's operands."""
    return ["x", "y", "z", *(f"x{index}" for index in range(3, count))][:count]


class Operand(NamedTuple):
    """One of a call's arrays."""

    dtype: str
    shape: Shape
    layout: str = CONTIGUOUS
    scalar: bool = False  # passed as a Python number


class Argument(NamedTuple):
    name: str
    source: str  # an expression of the operands' variables, such as "{'cos': y, 'sin': z}" or "1e-05"
    by_position: bool = True
    label: str = ""  # its plain values, for a case's id


class ModuleSetup(NamedTuple):
    """A module is a function of its parameters and buffers too. They are a call's last operands."""

    init: Keywords | None = None  # for the constructor, unless the module comes built
    parameters: tuple[str, ...] | None = None  # by name; None where each module keeps its own
    buffers: tuple[str, ...] = ()
    resets: bool = False  # it remembers earlier calls, so each starts from its state as built
    in_eval: bool = False
    # Where each module keeps its own parameters: the size and value of constant ones that both give the same noise.
    constants: tuple[tuple[int, float], ...] = ()


class Signature(NamedTuple):
    """How a kernel's call is put together from its operands, and what it may do to them."""

    arguments: tuple[Argument, ...]
    module: ModuleSetup | None = None
    listed_keywords: tuple[str, ...] = ()  # the suite says that it takes them
    written: tuple[int, ...] = ()  # the operands that are results too
    scratch: tuple[int, ...] = ()  # those that may be left in any state
    returns: bool = True  # otherwise what it returns is of no account
    own_backward: bool = False  # its gradients count only where it defines a backward pass itself
    random: bool = False
    untrusted: bool = False  # its calls are watched for work that is left unfinished or not done again


@dataclass(frozen=True)
class Call:
    op: str
    dtype: str
    operands: tuple[Operand, ...]
    names: tuple[str, ...]  # of the operands
    signature: Signature | None = None  # None for one of the framework's own ops
    keywords: Keywords = field(default_factory=dict)  # those that the case sets
    defaults: Keywords = field(default_factory=dict)  # of the others
    draws: int = 1  # how many times it is made, each on inputs of its own
    form: Form = "plain"
    out_layout: str = CONTIGUOUS  # or "resized": handed over empty
    gradient: tuple[int, ...] = ()  # the operands to differentiate by
    upstream_layout: str = CONTIGUOUS  # of the gradient that the backward pass is given
    mode: str = "eager"
    must_raise: bool = False
    timed: bool = False
    options: Keywords = field(default_factory=dict)  # how the backend is to make it, such as a storage format
    operator: str | None = None
    result: tuple[str, ...] = ("inferred",)  # the kind of each output, as the catalogue names them

    @property
    def shapes(self) -> Shapes:
        return tuple(operand.shape for operand in self.operands)

    @property
    def written(self) -> tuple[int, ...]:
        return self.signature.written if self.signature else ()

    @property
    def returned(self) -> str:
        """The name of what it returns."""
        return "returned" if "out" in self.names else "out"

    @property
    def gradient_names(self) -> list[str]:
        return [f"grad {self.names[index]}" for index in self.gradient]
