"""The cases of one op in one dtype."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opgauge import dtypes
from opgauge.cases.case import CONTIGUOUS, Case, Operand
from opgauge.cases.input_classes import classes_for
from opgauge.cases.inputs import EXHAUSTIVE_CHUNK, EXHAUSTIVE_PREFIX
from opgauge.catalogue.definition import Op, Setting
from opgauge.dtypes import Shape

SWEEP_LENGTHS = {"float64": 8192, **dict.fromkeys(dtypes.FLOAT8, 256)}
_DRAWS_WHEN_EXACT = 40  # one wrong output decides, so there are no statistics to pool for
# Pairs whose promotion the array API standard defines.
MIXED_PARTNERS = {"float32": "float16", "float64": "float32", "int32": "int8", "int16": "uint8"}
# Layouts of the inputs and of `out`. Vector loops special-case strides of 4 and 8 elements.
OUT_LAYOUTS = (
    (CONTIGUOUS, CONTIGUOUS),
    (CONTIGUOUS, "transposed"),
    (CONTIGUOUS, "resized"),
    ("step4", "step2"),
    ("step8", "step3"),
)


def make_case(op: Op, dtype: str, setting: Setting, values: str, **rest: Any) -> Case:
    operands = tuple(
        Operand(role.dtype_in(dtype, shape), shape) for role, shape in zip(op.inputs, setting.shapes, strict=True)
    )
    exact = op.bound.ulp == 0 or not dtypes.is_inexact(dtype)
    draws = min(setting.draws, _DRAWS_WHEN_EXACT) if exact else setting.draws
    return Case(op, dtype, operands, values, dict(setting.keywords), draws, **rest)


def is_strided(case: Case) -> bool:
    return case.out_layout not in (CONTIGUOUS, "resized") or any(each.layout != CONTIGUOUS for each in case.operands)


def accuracy_cases(op: Op, dtype: str, forms: Collection[str], *, gradients: bool, exhaustive: bool) -> Iterator[Case]:
    yield from _from_settings(op, dtype, op.family.settings)
    yield from _variants(op, dtype)
    yield from _sweeps(op, dtype, exhaustive)

    plain = make_case(op, dtype, op.family.settings[0], "normal")
    yield from _layouts(plain)
    yield from _forms(plain, forms)
    if "raises" in forms and dtype == op.dtypes[0]:
        yield from (make_case(op, dtype, setting, "normal", must_raise=True) for setting in op.family.refused)
    if gradients and op.has_gradient and dtype in dtypes.FLOATS:
        yield from _gradients(op, dtype)


def few_signatures(
    op: Op, dtype: str, forms: Collection[str], *, gradients: bool, exhaustive: bool, leading: bool, own_shapes: bool
) -> Iterator[Case]:
    """Those of the accuracy cases that are worth a compilation for each shape, layout, form and set of keywords.

    Further input classes cost nothing, and it is they that show most of a compiler's faults.
    """
    first, *others = op.family.settings
    # For an elementwise op the scalar loop, and for others another axis or length.
    awkward = [each for each in others if "special" in (each.values or ())][:1]
    # Long sums are split among accumulators by code of their own.
    long = [max(others, key=lambda each: math.prod(each.shapes[0]))] if leading and op.bound.grows and others else []
    yield from _from_settings(op, dtype, op.family.settings if own_shapes else [first, *awkward, *long])
    yield from _sweeps(op, dtype, exhaustive)
    if gradients and op.has_gradient and dtype in dtypes.FLOATS:
        yield from map(_with_gradient, _from_settings(op, dtype, op.family.gradients[:1]))
    if leading:
        yield from _variants(op, dtype)
        plain = make_case(op, dtype, first, "normal")
        yield _laid_out(plain, "transposed", first_only=True)
        written = (case for case in _forms(plain, forms) if case.form != "plain" and not case.must_raise)
        yield from (case for case in written if case.values == "normal" and not is_strided(case))


def timed_cases(op: Op, dtype: str, shapes: Sequence[Shape], *, gradients: bool, own_shapes: bool) -> list[Case]:
    """At `shapes`, or a kernel's own, or the catalogue's with the operands and keywords that take other paths."""
    usual = op.family.timed
    settings = [Setting(op.family.expand(shape), usual[0].keywords) for shape in shapes if op.family.fits(shape)]
    cases = [make_case(op, dtype, setting, "normal", timed=True) for setting in settings or usual]
    if gradients and op.has_gradient and dtype in dtypes.FLOATS:
        cases += [_with_gradient(case) for case in cases]
    if not settings and not own_shapes:
        middle = cases[min(1, len(usual) - 1)]
        cases.append(_laid_out(middle, "step2", first_only=True))
        if op.depends_on_order:
            # Ordinary integers are few and repeat.
            distinct = ["spread"] if dtype in dtypes.INTEGERS else []
            cases += [replace(middle, values=values) for values in ("sorted", *distinct)]
        switches = [each for each in op.variants if all(value is None or value is True for value in each.values())]
        cases += [replace(middle, keywords={**middle.keywords, **keywords}) for keywords in switches]
    return cases


def _from_settings(op: Op, dtype: str, settings: Sequence[Setting]) -> Iterator[Case]:
    for setting in settings:
        if setting.dtypes is None or dtype in setting.dtypes:
            yield from (make_case(op, dtype, setting, values) for values in classes_for(op, dtype, setting.values))


def _variants(op: Op, dtype: str) -> Iterator[Case]:
    first = op.family.settings[0]
    for keywords in op.variants:
        # An eps shows only where the variance is small, and a side only among equal values.
        values = ("normal", "tiny" if "eps" in keywords else "special", *(["ties"] if "side" in keywords else []))
        yield from _from_settings(op, dtype, [first._replace(keywords={**first.keywords, **keywords}, values=values)])
        if "dtype" in keywords:
            yield from (replace(case, keywords=keywords) for case in _sweeps(op, dtype, False))


def _sweeps(op: Op, dtype: str, exhaustive: bool) -> Iterator[Case]:
    if not op.family.elementwise or len(op.inputs) > 1 or dtype not in dtypes.FLOATS + dtypes.FLOAT8:
        return
    yield make_case(op, dtype, Setting(((SWEEP_LENGTHS.get(dtype, 65536),),)), "sweep")
    if exhaustive and dtype == "float32":
        for chunk in range(2**32 // EXHAUSTIVE_CHUNK):
            yield make_case(op, dtype, Setting(((EXHAUSTIVE_CHUNK,),)), f"{EXHAUSTIVE_PREFIX}{chunk:04}")


def _laid_out(case: Case, layout: str, *, first_only: bool = False) -> Case:
    least_rank = 2 if layout == "transposed" else 1
    operands = tuple(
        operand._replace(layout=layout) if len(operand.shape) >= least_rank and not (first_only and index) else operand
        for index, operand in enumerate(case.operands)
    )
    return replace(case, operands=operands)


def _layouts(plain: Case) -> Iterator[Case]:
    yield _laid_out(plain, "transposed", first_only=True)
    yield _laid_out(plain, "step2")
    if plain.dtype == plain.op.dtypes[0]:
        yield _laid_out(plain, "transposed")
        yield _laid_out(plain, "step3", first_only=True)
        yield _laid_out(plain, "offset")


def _forms(plain: Case, forms: Collection[str]) -> Iterator[Case]:
    op = plain.op
    leading = plain.dtype in (op.dtypes[0], "float64")
    if "out" in forms and len(op.result) == 1:
        for inputs, out in OUT_LAYOUTS if leading else OUT_LAYOUTS[:1]:
            yield replace(_laid_out(plain, inputs), form="out", out_layout=out)
        # Results that are exactly zero, which a kernel that trusts a cleared buffer never writes.
        if leading and classes_for(op, plain.dtype, ("ties",)):
            yield replace(plain, form="out", values="ties")
    keeps_dtype = op.result[0] in ("same", "inferred") or (op.result[0] == "real" and plain.dtype in dtypes.REALS)
    # For a kernel that lists the form, the user knows that the shape is kept.
    in_place = keeps_dtype and op.inputs[0].follows_case and (op.family.elementwise or "operator" not in forms)
    if "inplace" in forms and in_place:
        yield replace(plain, form="inplace")
        if leading:
            yield replace(_laid_out(plain, "step2", first_only=True), form="inplace")
    has_operator = "operator" in forms and op.operator is not None
    if has_operator:
        yield replace(plain, form="operator")
    if not op.family.elementwise or len(op.inputs) != 2:
        return
    x, y = plain.operands
    if has_operator and in_place:
        yield replace(plain, form="augmented")
    if "raises" in forms and "inplace" in forms and in_place and leading:
        yield replace(plain, operands=(x._replace(shape=x.shape[1:]), y), form="inplace", must_raise=True)
    if "scalar" in forms and plain.dtype in dtypes.REALS:
        scalar = Operand(plain.dtype, (), scalar=True)
        yield replace(plain, operands=(x, scalar), draws=3)
        if has_operator:
            yield replace(plain, operands=(scalar, y), draws=3, form="operator")
    partner = MIXED_PARTNERS.get(plain.dtype)
    if "mixed" in forms and partner in op.dtypes and not op.needs_dtype:
        yield replace(plain, operands=(x, y._replace(dtype=str(partner))))


def _differentiable(case: Case) -> tuple[int, ...]:
    return tuple(index for index, operand in enumerate(case.operands) if dtypes.is_inexact(operand.dtype))


def _with_gradient(case: Case) -> Case:
    return replace(case, gradient=_differentiable(case))


def _gradients(op: Op, dtype: str) -> Iterator[Case]:
    if not op.family.gradients:
        return
    first = op.family.gradients[0]
    variants = [first._replace(keywords={**first.keywords, **each}, values=("normal",)) for each in op.variants]
    leading = dtype == op.dtypes[0]
    for case in _from_settings(op, dtype, [*op.family.gradients, *(variants if leading else ())]):
        if "dtype" not in case.keywords:
            yield _with_gradient(case)
    plain = make_case(op, dtype, first, "normal")
    if leading and len(_differentiable(plain)) > 1:
        yield from (replace(plain, gradient=(index,)) for index in _differentiable(plain))
