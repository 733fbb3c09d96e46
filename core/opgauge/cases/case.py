"""A case: one call of one op, named by all that makes it."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import xxhash

from opgauge import dtypes
from opgauge.catalogue.definition import Keywords, Op, Shapes
from opgauge.dtypes import Shape

Form = Literal["plain", "out", "inplace", "operator", "augmented"]
CONTIGUOUS = "contiguous"
TIMED = "timed"
LITERAL = "literal"
GIVEN = "given"  # the values of a user's example


class Operand(NamedTuple):
    dtype: str
    shape: Shape
    layout: str = CONTIGUOUS  # see layouts.py
    scalar: bool = False  # passed as a Python number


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

    @property
    def shapes(self) -> Shapes:
        return tuple(operand.shape for operand in self.operands)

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
        signature = self.op.signature
        shown = self.operands[: len(self.operands) - signature.state] if signature else self.operands
        own = [operand for operand, role in zip(shown, self.op.inputs, strict=False) if role.follows_case]
        own = [operand for operand in own if dtypes.is_inexact(operand.dtype) == dtypes.is_inexact(self.dtype)]
        parts = [
            self.op.name,
            _listed([operand.dtype for operand in own]) or self.dtype,
            _listed([_shape_name(operand) for operand in shown]),
            self._values_name(),
        ]
        if signature and signature.label:
            parts.append(signature.label)
        if self.keywords:
            parts.append(_assignments(self.keywords))
        if any(operand.layout != CONTIGUOUS for operand in self.operands):
            parts.append(_listed([operand.layout for operand in shown]))
        if self.form != "plain":
            parts.append(self.form if self.out_layout == CONTIGUOUS else f"{self.form}-{self.out_layout}")
        if self.options:
            parts.append(f"with:{_assignments(self.options)}")
        if self.upstream_layout != CONTIGUOUS:
            parts.append(f"upstream-{self.upstream_layout}")
        if self.gradient:
            of = [str(index) for index in self.gradient if index < len(shown)]
            parts.append("grad" + "+".join(of + ["parameters"] * (len(of) < len(self.gradient))))
        if self.must_raise:
            parts.append("raises")
        return "/".join(parts)

    @cached_property
    def inputs_id(self) -> str:
        """Seeds the inputs. Every mode gets the same ones."""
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


def _assignments(keywords: Keywords) -> str:
    return ",".join(f"{key}={_keyword_name(keywords[key])}" for key in sorted(keywords))


def _keyword_name(value: Any) -> str:
    return f"({','.join(map(_keyword_name, value))})" if isinstance(value, tuple | list) else str(value)
