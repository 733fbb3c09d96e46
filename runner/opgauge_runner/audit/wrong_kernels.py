"""Plausible faults, as kernels made from an op's reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opgauge import dtypes
from opgauge.calls import layouts
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.calls.results import Tensor
from opgauge.cases.case import Case
from opgauge.cases.op import Op
from opgauge.cases.trial import Trial
from opgauge.catalogue.definition import Reference
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array, is_inexact, real_part
from opgauge.oracles.catalogue import CatalogueOracle

Right = Callable[[], Sequence[Array]]
# Gets a trial and a way to its right outputs. Returns its own outputs, or None where it is right.
WrongKernel = Callable[[Trial, Right], Sequence[Array] | None]
_VECTOR_LENGTH = 8
_NARROWER_FRACTION_BITS = {"float64": 23, "float32": 10, "float16": 2, "bfloat16": 1}


def wrong_kernels(op: Op) -> dict[str, WrongKernel]:
    own = CATALOGUE[op.oracle.formula].wrong if op.oracle.formula else {}
    kernels: dict[str, WrongKernel] = {
        "identity": _identity,
        "zeros": lambda trial, right: [np.zeros_like(output) for output in right()],
        "a dropped tail": _dropped_tail,
        "a dropped term": _dropped_term,
        "lower precision": _lower_precision,
        "NaN read as 0": partial(_with_floats, lambda array, dtype: np.where(np.isnan(array), 0, array)),
        "subnormals flushed": partial(_with_floats, dtypes.flushed),
        "strides ignored": _strides_ignored,
        "out= left alone": partial(_not_written, "out"),
        "the in-place operand left alone": partial(_not_written, "inplace"),
        "zeros not written to out=": _zeros_not_written,
        "the upstream gradient misplaced": _upstream_misplaced,
        "a gradient twice too large": lambda trial, right: (
            [each * (1 + (at < len(trial.case.gradient))) for at, each in enumerate(right()[::-1])][::-1]
            if trial.case.gradient
            else None
        ),
    }
    kernels |= {f"{keyword}= ignored": partial(_keyword_ignored, keyword) for keyword in op.keywords}
    return kernels | {name: partial(_another_reference, reference) for name, reference in own.items()}


def _computed(case: Case, inputs: Sequence[Array]) -> list[Array] | None:
    if case.gradient:
        return None
    try:
        return list(case.op.oracle.evaluate(case, inputs).values())
    except OpgaugeError:
        return []  # the wrong kernel would raise, which no case lets through


def _identity(trial: Trial, right: Right) -> list[Array] | None:
    first = trial.inputs[0]
    if trial.case.gradient or not trial.case.op.family.elementwise or first.shape != right()[0].shape:
        return None
    return [first if right()[0].dtype.kind == "c" else first.real]


def _dropped_tail(trial: Trial, right: Right) -> list[Array]:
    """The outputs after the last whole vector are never written."""
    outputs = [output.copy() for output in right()]
    for output in outputs:
        size = math.prod(output.shape[1:])
        output.reshape(len(output), size)[:, size - size % _VECTOR_LENGTH :] = 0
    return outputs


def _dropped_term(trial: Trial, right: Right) -> list[Array] | None:
    first = trial.inputs[0].copy()
    if trial.case.terms < 2 or not first.size:
        return None
    first[..., -1] = 0
    return _computed(trial.case, [first, *trial.inputs[1:]])


def _lower_precision(trial: Trial, right: Right) -> list[Array] | None:
    bits = _NARROWER_FRACTION_BITS.get(real_part(trial.case.dtype))
    if bits is None:
        return None

    def shortened(values: Array) -> Array:
        if values.dtype.kind == "c":
            return np.asarray(shortened(values.real) + 1j * shortened(values.imag))
        fraction, exponent = np.frexp(values)
        return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, bits + 1)), exponent - bits - 1))

    return [shortened(output) if output.dtype.kind in "fc" else output for output in right()]


def _with_floats(change: Callable[[Array, str], Array], trial: Trial, right: Right) -> list[Array] | None:
    inputs = [
        change(array, operand.dtype).astype(array.dtype) if is_inexact(operand.dtype) else array
        for operand, array in zip(trial.case.operands, trial.inputs, strict=False)
    ]
    untouched = all(new.tobytes() == old.tobytes() for new, old in zip(inputs, trial.inputs, strict=False))
    return None if untouched else _computed(trial.case, inputs)


def _strides_ignored(trial: Trial, right: Right) -> list[Array] | None:
    operand, first = trial.case.operands[0], trial.inputs[0]
    if operand.layout == CONTIGUOUS:
        return None
    # Poison travels as bits for the narrow dtypes, so it is laid out in a dtype that has a NaN of its own.
    wide = first.astype(np.float32) if first.dtype.kind == "V" or first.dtype.name in dtypes.FLOAT8 else first
    read = [np.resize(layouts.buffer_for(Tensor("", draw), operand.layout), draw.size) for draw in wide]
    return _computed(trial.case, [np.reshape(read, first.shape).astype(first.dtype), *trial.inputs[1:]])


def _before_the_call(trial: Trial, output: Array) -> Array:
    if trial.case.form == "inplace":
        return np.broadcast_to(trial.inputs[0], output.shape).astype(output.dtype)
    return np.full_like(
        output, trial.case.options.get("out_fill", np.nan if trial.case.dtype in dtypes.INEXACT else 85)
    )


def _not_written(form: str, trial: Trial, right: Right) -> list[Array] | None:
    if trial.case.form != form or trial.case.options.get("reads_result"):
        return None
    return [_before_the_call(trial, right()[0])]


def _zeros_not_written(trial: Trial, right: Right) -> list[Array] | None:
    if trial.case.form != "out":
        return None
    return [np.where(right()[0] == 0, _before_the_call(trial, right()[0]), right()[0])]


def _upstream_misplaced(trial: Trial, right: Right) -> list[Array] | None:
    if not trial.case.gradient:
        return None
    return [
        each.values
        for each in trial.case.op.oracle.expected(
            trial.changed([*trial.inputs[:-1], np.roll(trial.inputs[-1], 1)])
        ).values()
    ]


def _keyword_ignored(keyword: str, trial: Trial, right: Right) -> list[Array] | None:
    case = trial.case
    if case.all_keywords[keyword] == case.op.keywords[keyword]:
        return None
    others = {name: value for name, value in case.keywords.items() if name != keyword}
    if keyword == "dtype":
        return None if case.keywords["dtype"] == case.dtype else []  # the result would have the wrong dtype
    return _computed(replace(case, keywords=others), trial.inputs)


def _another_reference(reference: Reference, trial: Trial, right: Right) -> list[Array] | None:
    oracle = CatalogueOracle(replace(CATALOGUE[trial.case.op.oracle.formula], reference=reference))
    return _computed(replace(trial.case, op=replace(trial.case.op, oracle=oracle)), trial.inputs)
