"""A case: one call of one op, named by all that makes it."""

import json
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import xxhash

from opgauge.calls.call import Call, Form, Keywords, Operand, Shapes
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases.op import Op
from opgauge.catalogue.definition import Setting
from opgauge.numerics.formats import is_inexact

TIMED = "timed"
SEARCHED = "searched"
LITERAL = "literal"
GIVEN = "given"  # the values of a user's example
# Options that change how a call is launched or watched, and not its inputs.
LAUNCH_OPTIONS = ("config", "opcheck", "invariant", "batched", "batches")
_DRAWS_WHEN_EXACT = 40  # one wrong output decides, so there are no statistics to pool for


# "listed": the suite asks for it, so the kernel must take it. "varied": other values or layouts at a listed size.
# "moved": a size or a flag that nobody listed, which the kernel may refuse. "searched": one that the search made.
Origin = Literal["listed", "varied", "moved", "searched"]


_SHARED_WITH_CALL = (
    "dtype", "operands", "keywords", "draws", "form", "out_layout", "gradient", "upstream_layout", "mode", "must_raise",
    "timed", "options",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Case:
    op: Op
    dtype: str
    operands: tuple[Operand, ...]
    values: str  # the input class
    keywords: Keywords = field(default_factory=dict)  # those that the case sets; the rest have their defaults
    draws: int = 1  # calls on fresh inputs, whose outputs are pooled
    form: Form = "plain"
    out_layout: str = CONTIGUOUS  # or "resized": handed over empty
    gradient: tuple[int, ...] = ()  # the inputs to differentiate by
    upstream_layout: str = CONTIGUOUS  # of the gradient that the backward pass is given
    mode: str = "eager"
    must_raise: bool = False
    timed: bool = False
    literal: tuple[Any, ...] | None = None  # the inputs, as nested lists
    options: Keywords = field(default_factory=dict)  # how the backend is to make the call, such as a storage format
    unsupported: str | None = None  # why it is listed but cannot be run
    shares_inputs: bool = False  # with the case that differs by layouts alone, so that one reference serves both
    origin: Origin = "varied"

    @property
    def shapes(self) -> Shapes:
        return tuple(operand.shape for operand in self.operands)

    @property
    def argument_shapes(self) -> Shapes:
        return self.shapes[: len(self.op.arguments)]

    @property
    def is_unlisted(self) -> bool:
        return self.origin in ("moved", "searched")

    @property
    def size(self) -> int:
        return self.draws * sum(map(math.prod, self.shapes))

    @cached_property
    def call(self) -> Call:
        op, shared = self.op, {name: getattr(self, name) for name in _SHARED_WITH_CALL}
        names = tuple(role.name for role in op.inputs)
        return Call(
            op.name, names=names, signature=op.signature, defaults=op.keywords, operator=op.operator, result=op.result,
            **shared,
        )  # fmt: skip

    @cached_property
    def all_keywords(self) -> Keywords:
        return {**self.op.keywords, **self.keywords}

    @cached_property
    def terms(self) -> int:
        return 1 if self.must_raise else self.op.family.terms(self.shapes, self.all_keywords)

    @cached_property
    def id(self) -> str:
        return self.id_in_any_mode if self.mode == "eager" else f"{self.id_in_any_mode}/{self.mode}"

    @cached_property
    def id_in_any_mode(self) -> str:
        shown = self.operands[: len(self.op.arguments)]
        own = [operand for operand, role in zip(shown, self.op.inputs, strict=False) if role.follows_case]
        own = [operand for operand in own if is_inexact(operand.dtype) == is_inexact(self.dtype)]
        parts = [
            self.op.name,
            _listed([operand.dtype for operand in own]) or self.dtype,
            _listed([_shape_name(operand) for operand in shown]),
            self._values_name(),
        ]
        if self.op.label:
            parts.append(self.op.label)
        if self.op.settings:
            parts.append(f"at:{assignments(self.op.settings)}")
        if self.keywords:
            parts.append(assignments(self.keywords))
        if any(operand.layout != CONTIGUOUS for operand in self.operands):
            parts.append(_listed([operand.layout for operand in shown]))
        if self.form != "plain":
            parts.append(self.form if self.out_layout == CONTIGUOUS else f"{self.form}-{self.out_layout}")
        if self.options:
            parts.append(f"with:{assignments(self.options)}")
        if self.upstream_layout != CONTIGUOUS:
            parts.append(f"upstream-{self.upstream_layout}")
        if self.gradient:
            of = [str(index) for index in self.gradient if index < len(shown)]
            parts.append("grad" + "+".join(of + ["parameters"] * (len(of) < len(self.gradient))))
        if self.must_raise:
            parts.append("raises")
        if self.origin == "searched":
            parts.append(SEARCHED)
        return "/".join(parts)

    @cached_property
    def inputs_id(self) -> str:
        """Seeds the inputs. Every mode gets the same ones."""
        if self.options and all(name in LAUNCH_OPTIONS for name in self.options):
            return replace(self, options={}).inputs_id
        if not self.shares_inputs:
            return self.id_in_any_mode
        operands = tuple(operand._replace(layout=CONTIGUOUS) for operand in self.operands)
        return replace(self, operands=operands, upstream_layout=CONTIGUOUS).id_in_any_mode

    def _values_name(self) -> str:
        if self.literal is not None:
            return f"{LITERAL}-{xxhash.xxh32_hexdigest(json.dumps(self.literal, default=str).encode())}"
        if self.timed:
            return TIMED if self.values == "normal" else f"{TIMED}-{self.values}"
        return self.values


def _listed(names: list[str]) -> str:
    return names[0] if len(set(names)) == 1 else ",".join(names)


def _shape_name(operand: Operand) -> str:
    return "scalar" if operand.scalar else "x".join(map(str, operand.shape)) or "0d"


def assignments(keywords: Keywords) -> str:
    return ",".join(f"{key}={_keyword_name(keywords[key])}" for key in sorted(keywords))


def _keyword_name(value: Any) -> str:
    return f"({','.join(map(_keyword_name, value))})" if isinstance(value, tuple | list) else str(value)


def make_case(op: Op, dtype: str, setting: Setting, values: str, **rest: Any) -> Case:
    """`setting` has the shapes of the arguments. A module's state has its own."""
    shapes = [
        *setting.shapes,
        *(role.example.shape for role in op.inputs if role.is_state and role.example is not None),
    ]
    operands = tuple(
        Operand(role.dtype_in(dtype, shape), shape, role.layout if values == GIVEN else CONTIGUOUS)
        for role, shape in zip(op.inputs, shapes, strict=True)
    )
    exact = op.oracle.bound.ulp == 0 or not is_inexact(dtype)
    draws = min(setting.draws, _DRAWS_WHEN_EXACT) if exact else setting.draws
    if values == "zero_blocks":
        draws = max(draws, 2)  # the last is all zeros
    return Case(op, dtype, operands, values, dict(setting.keywords), draws, **rest)
