"""Grids: a vendor's kind of test table, where every combination of a row's lists is a case."""

import math
from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from itertools import product
from types import UnionType
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from opgauge.calls import layouts
from opgauge.calls.call import Keywords, Operand
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases import input_classes
from opgauge.cases.case import LITERAL, Case, make_case
from opgauge.cases.op import Op
from opgauge.catalogue.definition import Setting
from opgauge.names import unknown_name
from opgauge.numerics.formats import is_inexact
from opgauge.suite.fields import MAX_ELEMENTS, Dtype, KeywordValues, Many, ShapeField, nested, one_of
from opgauge.suite.sections import Mistake, Section, ToleranceEntry

MAX_CASES = 200_000
OPTIONS: Mapping[str, type | UnionType] = {
    "format": int | tuple, "named": bool, "legacy_axis": int, "out_shape": tuple, "out_fill": int | float,
    "reads_result": bool, "host_operand": int, "upstream": str, "scalar": int | float, "check": str,
}  # fmt: skip
_FORMS = ("plain", "out", "inplace", "operator")
_LAYOUT = (
    r"^(contiguous|scalar|transposed|offset|fused|unaligned|fortran|channels_last|broadcast|step[2-9]|swap\d-\d"
    r"|margin\d{1,3}(-\d{1,3})*)$"
)


def _values(given: Any) -> str:
    name = str(given).replace(" ", "").lower()
    if name not in input_classes.NAMES and not input_classes.uniform_range(name):
        raise ValueError(unknown_name("input class", given, [*input_classes.NAMES, "uniform(0,1)"]))
    return name


class Grid(Section):
    ops: Many[str] = Field(min_length=1)
    dtypes: Many[Dtype] = ["float32"]
    shapes: Annotated[list[list[ShapeField]], nested(3)] = []
    inputs: list[list[float]] | None = None  # given vectors, in place of shapes and values
    values: Many[Annotated[str, BeforeValidator(_values)]] = ["normal"]
    keywords: Many[KeywordValues] = [{}]
    forms: Many[Annotated[Literal["plain", "out", "inplace", "operator"], one_of("form", lambda: _FORMS)]] = ["plain"]
    layouts: list[Annotated[str, Field(pattern=_LAYOUT)]] = []  # one for each input
    gradients: Annotated[list[list[int]], nested(2)] = [[]]  # the inputs to differentiate by; none: the output
    options: KeywordValues = {}  # a list is tried value by value
    draws: int = Field(1, ge=1, le=256)
    raises: bool = False
    unsupported: str | None = None
    tolerance: ToleranceEntry | None = None

    @property
    def arity(self) -> int:
        return len(self.inputs or self.shapes[0])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.shapes) == bool(self.inputs):
            raise ValueError("give either shapes (one list of input shapes for each case) or inputs")
        if any(len(each) != self.arity for each in (*self.shapes, self.layouts or range(self.arity))):
            raise Mistake(f"each list of shapes or layouts needs {self.arity} entries, one for each input", "shapes")
        if any(index not in range(self.arity) for each in self.gradients for index in each):
            raise Mistake(f"inputs are numbered from 0 to {self.arity - 1}", "gradients")
        if any(self.gradients) and self.draws > 1:
            raise Mistake("a gradient has one draw", "draws")
        choices = _choices(self.options)
        for key, values in zip(self.options, choices, strict=True):
            if key not in OPTIONS:
                raise Mistake(unknown_name("option", key, OPTIONS), "options", key)
            if not all(isinstance(value, OPTIONS[key]) for value in values):
                raise Mistake(f"{key} cannot be {self.options[key]!r}", "options", key)
        lists: list[Sized] = [self.ops, self.dtypes, self.values, self.keywords, self.forms, self.gradients, *choices]
        if max(len(self.shapes), 1) * math.prod(map(len, lists)) > MAX_CASES:
            raise ValueError(f"a suite may have at most {MAX_CASES:,} cases")
        for shapes in self.shapes:
            for shape, layout in zip(shapes, self.layouts or [CONTIGUOUS] * self.arity, strict=True):
                if not _fits(layout, len(shape)):
                    raise Mistake(f"the shape {list(shape)} cannot have the layout {layout}", "layouts")
                if math.prod(shape) * self.draws > MAX_ELEMENTS:
                    raise Mistake(f"all draws of a tensor may have at most {MAX_ELEMENTS:,} elements", "draws")
        return self

    def cases(self, op: Op) -> Iterator[Case]:
        all_shapes = [tuple(map(np.shape, self.inputs))] if self.inputs else map(tuple, self.shapes)
        rest = {
            "must_raise": self.raises,
            "unsupported": self.unsupported,
            "literal": self.inputs and tuple(self.inputs),
        }
        lists = (self.dtypes, all_shapes, [LITERAL] if self.inputs else self.values, self.keywords)
        for dtype, shapes, values, keywords in product(*lists):
            plain = make_case(op, dtype, Setting(shapes, keywords, draws=self.draws), values, **rest)
            for form, gradient, options in product(self.forms, self.gradients, _combinations(self.options)):
                if not gradient:
                    options = {key: value for key, value in options.items() if key != "upstream"}
                elif not (op.has_gradient and is_inexact(dtype)):
                    continue
                operands = _padded(self._laid_out(plain.operands), options.get("legacy_axis", -1))
                yield replace(plain, operands=operands, form=form, gradient=tuple(gradient), options=options)

    def _laid_out(self, operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
        return tuple(
            operand._replace(scalar=True) if layout == "scalar" else operand._replace(layout=layout)
            for operand, layout in zip(operands, self.layouts or [CONTIGUOUS] * self.arity, strict=True)
        )


def _fits(layout: str, rank: int) -> bool:
    return rank == 0 if layout == "scalar" else layouts.fits(layout, rank)


def _choices(options: Keywords) -> list[tuple[Any, ...]]:
    return [value if isinstance(value, tuple) else (value,) for value in options.values()]


def _combinations(options: Keywords) -> list[Keywords]:
    return [dict(zip(options, chosen, strict=True)) for chosen in product(*_choices(options))]


def _padded(operands: tuple[Operand, ...], legacy_axis: int) -> tuple[Operand, ...]:
    """Trailing axes of length 1 make ordinary broadcasting put the lower-rank operand at Paddle's `axis`."""
    if legacy_axis == -1:
        return operands
    rank = max(len(operand.shape) for operand in operands)
    return tuple(each._replace(shape=each.shape + (1,) * (rank - legacy_axis - len(each.shape))) for each in operands)
