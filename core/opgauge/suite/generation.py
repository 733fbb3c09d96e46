"""The cases of one op in one dtype."""

import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opgauge import dtypes
from opgauge.calls.call import Operand
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases import patterns
from opgauge.cases.case import GIVEN, Case, make_case
from opgauge.cases.input_classes import classes_for
from opgauge.cases.inputs import EXHAUSTIVE_CHUNK, EXHAUSTIVE_PREFIX, make_inputs
from opgauge.cases.op import Op
from opgauge.cases.variations import is_strided, with_gradient, with_layout
from opgauge.catalogue.definition import Setting
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Shape, is_inexact
from opgauge.suite.combinations import Factors

SWEEP_LENGTHS = {"float64": 8192, **dict.fromkeys(dtypes.FLOAT8, 256)}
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
# The classes that a guard is written for, which a second path through a kernel can lack.
_CROSSED_CLASSES = ("special", "large", "offset", *patterns.PATTERNS)
_CROSSED_DRAWS = 4
# Second operands that libraries have a short cut for: sqrt, a product or a quotient in place of pow, or no work.
_SPECIAL_SCALARS = (0.0, 1.0, -1.0, 2.0)
_SPECIAL_EXPONENTS = (*_SPECIAL_SCALARS, 0.5, -0.5, -2.0, 3.0)


def accuracy_cases(
    op: Op,
    dtype: str,
    forms: Collection[str],
    *,
    gradients: bool,
    exhaustive: bool,
    named: bool = False,
) -> Iterator[Case]:
    """All pairs are tried in a dtype that the suite has `named`, and otherwise only where they find the most."""
    gradients = gradients and op.has_gradient and dtype in dtypes.FLOATS
    cases = [*_one_at_a_time(op, dtype, forms, gradients=gradients, exhaustive=exhaustive)]
    leading = dtype == op.dtypes[0]
    is_plain = not op.listed and (op.family.elementwise or not (op.has_gradient or op.domain.patterns))
    factors = partial(_factors, op, dtype, forms)
    combined: list[Case] = []
    if (named and not op.listed) or (leading and not is_plain):
        combined += [case for each in factors(gradients=gradients) for case in each.pairs()]
        combined += _empty_inner_dimension(op, dtype)
    elif leading:
        forward, *backward = factors(gradients=gradients)
        combined += [*forward.each_shape_once(), *forward.each_layout_once()]
        combined += [case for each in backward for case in each.each_layout_once()]
    elif (named or dtype in ("float16", "bfloat16")) and not is_plain:  # these often have a loop of their own
        combined += [case for each in factors(gradients=gradients and named) for case in each.each_layout_once()]
    cases += filter(_has_a_point, combined)
    unique: dict[str, Case] = {}
    for case in cases:
        unique.setdefault(case.id, case)
    return iter(unique.values())


def _has_a_point(case: Case) -> bool:
    if (
        case.values == "special"
        and case.operands[0].layout == "broadcast"
        and case.terms > 1
        and case.op.domain.has_undefined
    ):
        return False  # a row that has no right value would be the only row
    return patterns.applies(case) and not (case.op.domain.pointless and case.op.domain.pointless(case))


def _one_at_a_time(op: Op, dtype: str, forms: Collection[str], *, gradients: bool, exhaustive: bool) -> Iterator[Case]:
    """The op's settings, and the first of them with one thing changed."""
    yield from _from_settings(op, dtype, op.family.settings)
    yield from filter(_has_a_point, _variants(op, dtype))
    yield from _sweeps(op, dtype, exhaustive)

    plain = make_case(op, dtype, op.family.settings[0], "normal")
    yield from _layouts(plain)
    yield from _forms(plain, forms)
    if "raises" in forms and dtype == op.dtypes[0]:
        yield from (make_case(op, dtype, setting, "normal", must_raise=True) for setting in op.family.refused)
    if gradients:
        yield from _gradients(op, dtype)


def _factors(op: Op, dtype: str, forms: Collection[str], *, gradients: bool) -> Iterator[Factors]:
    in_place = "inplace" in forms and "operator" not in forms
    crossed = _CROSSED_CLASSES[:1] if op.family.elementwise else _CROSSED_CLASSES
    tried = classes_for(op, dtype, op.family.settings[0].values)
    first = op.family.settings[0]
    classes = [name for name in crossed if name in tried and patterns.applies(make_case(op, dtype, first, name))]
    yield Factors(_plain_cases(op, dtype, op.family.settings), classes, op.variants, in_place)
    if gradients:
        plain = [*map(with_gradient, _plain_cases(op, dtype, op.family.gradients))]
        variants = [keywords for keywords in op.variants if "dtype" not in keywords]
        classes = [name for name in classes if name in ("large", "masked", "confident")]
        yield Factors(plain, classes, variants, in_place)


def _plain_cases(op: Op, dtype: str, settings: Sequence[Setting]) -> list[Case]:
    """One for each setting that has elements to lay out."""
    cases = (
        make_case(op, dtype, setting._replace(draws=min(setting.draws, _CROSSED_DRAWS)), "normal", shares_inputs=True)
        for setting in settings
        if dtype in (setting.dtypes or [dtype]) and all(map(math.prod, setting.shapes))
    )
    return [*{case.id: case for case in cases if math.prod(case.shapes[0]) > 1}.values()]


def _empty_inner_dimension(op: Op, dtype: str) -> Iterator[Case]:
    """Where the op sums over an axis that its first two inputs share, the sum of no terms."""
    setting = op.family.settings[0]
    if op.family.elementwise or len(setting.shapes) < 2 or min(map(len, setting.shapes[:2])) < 2:
        return
    if any(role.example is not None for role in op.inputs):
        return  # some of its arrays have one shape only
    if not op.oracle.has_values or (op.signature and op.signature.untrusted):
        return  # nothing says what it should give there
    first, second, *others = setting.shapes
    if not op.domain.is_known and any(len(shape) == len(first) > 2 for shape in others):
        return  # attention, whose scale divides by that length
    for axis in (len(second) - 2, len(second) - 1):
        if second[axis] == first[-1]:
            shapes = ((*first[:-1], 0), (*second[:axis], 0, *second[axis + 1 :]), *others)
            case = make_case(op, dtype, Setting(shapes, setting.keywords), "normal")
            try:
                with warnings.catch_warnings(action="ignore"):  # of the mean of nothing
                    outputs = op.oracle.evaluate(case, make_inputs(case)).values()
            except (OpgaugeError, ValueError):
                continue  # this axis is not such a one
            if all(each.size and (each.dtype.kind != "f" or np.isfinite(each).all()) for each in outputs):
                yield case


def few_signatures(
    op: Op, dtype: str, forms: Collection[str], *, gradients: bool, exhaustive: bool, leading: bool
) -> Iterator[Case]:
    """Those of the accuracy cases that are worth a compilation for each shape, layout, form and set of keywords.

    Further input classes cost nothing, and it is they that show most of a compiler's faults.
    """
    first, *others = (setting for setting in op.family.settings if setting.worth_compiling)
    # For an elementwise op the scalar loop, and for others another axis or length.
    awkward = [each for each in others if "special" in (each.values or ())][:1]
    # Long sums are split among accumulators by code of their own.
    long = (
        [max(others, key=lambda each: math.prod(each.shapes[0]))]
        if leading and op.oracle.bound.grows and others
        else []
    )
    yield from _from_settings(op, dtype, op.family.settings if op.listed else [first, *awkward, *long])
    yield from _sweeps(op, dtype, exhaustive)
    if gradients and op.has_gradient and dtype in dtypes.FLOATS:
        yield from map(with_gradient, _from_settings(op, dtype, op.family.gradients[:1]))
    if leading:
        yield from filter(_has_a_point, _variants(op, dtype))
        plain = make_case(op, dtype, first, "normal")
        yield with_layout(plain, "transposed", only=0)
        written = (case for case in _forms(plain, forms) if case.form != "plain" and not case.must_raise)
        yield from (case for case in written if case.values == "normal" and not is_strided(case))


def timed_cases(op: Op, dtype: str, shapes: Sequence[Shape], *, gradients: bool) -> list[Case]:
    """At `shapes`, or a kernel's own, or the catalogue's with the operands and keywords that take other paths."""
    usual, values = op.family.timed, "normal" if all(role.example is None for role in op.arguments) else GIVEN
    settings = [Setting(op.family.expand(shape), usual[0].keywords) for shape in shapes if op.family.fits(shape)]
    cases = [make_case(op, dtype, setting, values, timed=True) for setting in settings or usual]
    if gradients and dtype in dtypes.FLOATS:
        cases += [case for case in map(with_gradient, cases) if case.gradient]
    if not settings and not op.listed:
        middle = cases[min(1, len(usual) - 1)]
        cases.append(with_layout(middle, "step2", only=0))
        if op.domain.depends_on_order:
            # Ordinary integers are few and repeat.
            distinct = ["spread"] if dtype in dtypes.INTEGERS else []
            cases += [replace(middle, values=values) for values in ("sorted", *distinct)]
        cases += [replace(middle, keywords={**middle.keywords, **keywords}) for keywords in op.domain.switches]
    return cases


def _from_settings(op: Op, dtype: str, settings: Sequence[Setting]) -> Iterator[Case]:
    for setting in settings:
        if setting.dtypes is None or dtype in setting.dtypes:
            cases = (make_case(op, dtype, setting, values) for values in classes_for(op, dtype, setting.values))
            yield from filter(patterns.applies, cases)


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
    if not op.domain.is_known and (op.space is None or op.inputs[0].form or op.domain.classes is not None):
        return  # it may not be called at that size, or with those values
    yield make_case(op, dtype, Setting(((SWEEP_LENGTHS.get(dtype, 65536),),)), "sweep")
    if exhaustive and dtype == "float32":
        for chunk in range(2**32 // EXHAUSTIVE_CHUNK):
            yield make_case(op, dtype, Setting(((EXHAUSTIVE_CHUNK,),)), f"{EXHAUSTIVE_PREFIX}{chunk:04}")


def _layouts(plain: Case) -> Iterator[Case]:
    yield with_layout(plain, "transposed", only=0)
    yield with_layout(plain, "step2")
    if plain.dtype == plain.op.dtypes[0]:
        yield with_layout(plain, "transposed")
        yield with_layout(plain, "step3", only=0)
        yield with_layout(plain, "offset")


def _forms(plain: Case, forms: Collection[str]) -> Iterator[Case]:
    op = plain.op
    leading = plain.dtype in (op.dtypes[0], "float64")
    if "out" in forms and len(op.result) == 1:
        for inputs, out in OUT_LAYOUTS if leading else OUT_LAYOUTS[:1]:
            yield replace(with_layout(plain, inputs), form="out", out_layout=out)
        # Results that are exactly zero, which a kernel that trusts a cleared buffer never writes.
        if leading and classes_for(op, plain.dtype, ("ties",)):
            yield replace(plain, form="out", values="ties")
    keeps_dtype = op.result[0] in ("same", "inferred") or (op.result[0] == "real" and plain.dtype in dtypes.REALS)
    # For a kernel that lists the form, the user knows that the shape is kept.
    in_place = keeps_dtype and op.inputs[0].follows_case and (op.family.elementwise or "operator" not in forms)
    if "inplace" in forms and in_place:
        yield replace(plain, form="inplace")
        if leading:
            yield replace(with_layout(plain, "step2", only=0), form="inplace")
    has_operator = "operator" in forms and op.operator is not None
    if has_operator:
        yield replace(plain, form="operator")
    if len(op.arguments) == len(op.inputs) == 2 and plain.dtype in dtypes.FLOATS:
        yield from _special_scalars(plain, forms)
    if not (op.family.elementwise and op.domain.is_known) or len(op.inputs) != 2:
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
    if "mixed" in forms and partner in op.dtypes and op.domain.promotes:
        yield replace(plain, operands=(x, y._replace(dtype=str(partner))))


def _special_scalars(plain: Case, forms: Collection[str]) -> Iterator[Case]:
    """Special values in the tensor meet each second operand that may have a short cut."""
    op, (x, y) = plain.op, plain.operands
    as_number = "scalar" in forms and (op.family.elementwise or not op.domain.is_known)
    as_array = not y.shape or any(not setting.shapes[1] for setting in op.family.settings)
    if not is_inexact(y.dtype) or not classes_for(op, plain.dtype, ("special",)):
        return
    is_power = op.operator == "**" or not op.domain.is_known
    seconds = [Operand(y.dtype, (), scalar=True)] * as_number + [Operand(y.dtype, ())] * (as_array and is_power)
    for second in seconds if is_power or plain.dtype == op.dtypes[0] or "operator" not in forms else ():
        for scalar in _SPECIAL_EXPONENTS if is_power else _SPECIAL_SCALARS:
            yield replace(plain, operands=(x, second), values="special", options={"scalar": scalar})
            if is_power and second.scalar and "operator" in forms:
                yield replace(
                    plain, operands=(x, second), values="special", options={"scalar": scalar}, form="operator"
                )


def _gradients(op: Op, dtype: str) -> Iterator[Case]:
    if not op.family.gradients:
        return
    first = op.family.gradients[0]
    variants = [first._replace(keywords={**first.keywords, **each}, values=("normal",)) for each in op.variants]
    leading = dtype == op.dtypes[0]
    for case in _from_settings(op, dtype, [*op.family.gradients, *(variants if leading else ())]):
        if "dtype" not in case.keywords and with_gradient(case).gradient:
            yield with_gradient(case)
    plain = make_case(op, dtype, first, "normal")
    wanted = [index for index in with_gradient(plain).gradient if index < len(op.arguments)]
    if leading and len(with_gradient(plain).gradient) > 1:
        yield from (replace(plain, gradient=(index,)) for index in wanted)
