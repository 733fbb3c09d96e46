"""What a case's outputs should be: its reference, evaluated in a precision wider than the case's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.catalogue.definition import Reference
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError

HAS_EXTENDED_PRECISION = np.finfo(np.longdouble).nmant > 60


def needs_extended_precision(case: Case) -> bool:
    return not case.op.reference_key and any(dtypes.real_part(operand.dtype) == "float64" for operand in case.operands)


def widened(case: Case, inputs: Sequence[Array]) -> list[Array]:
    extended = needs_extended_precision(case)
    wide = []
    for operand, role, array in zip(case.operands, case.op.inputs, inputs, strict=False):
        if operand.dtype in dtypes.COMPLEX:
            wide.append(array.astype(np.clongdouble if extended else np.complex128))
        elif dtypes.is_inexact(operand.dtype):
            wide.append(array.astype(np.longdouble if extended else np.float64))
        elif operand.dtype != "bool" and role.follows_case and not role.draw and not case.op.reference_key:
            wide.append(array.astype(object))  # Python's integers never wrap
        else:
            wide.append(array)
    return wide


def bound_reference(case: Case, reference: Reference | None = None) -> Reference:
    extra = {"within": case.dtype} if case.op.needs_dtype else {}
    return partial(reference or case.op.reference, **case.all_keywords, **extra)


def over_draws(case: Case, function: Reference, wide: Sequence[Array]) -> list[Array]:
    """Each of the function's outputs, with the draws along a leading axis."""
    with np.errstate(all="ignore"):
        if case.op.family.elementwise:
            rank = max(array.ndim for array in wide)
            aligned = [np.expand_dims(array, tuple(range(1, 1 + rank - array.ndim))) for array in wide]
            return as_outputs(function(*aligned))
        results = [as_outputs(function(*[array[draw, ...] for array in wide])) for draw in range(len(wide[0]))]
    return [np.stack(output) if len(output) > 1 else output[0][None] for output in zip(*results, strict=True)]


def as_outputs(result: Any) -> list[Array]:
    # A bare Python integer may be too large for any dtype.
    results = result if isinstance(result, tuple | list) else [result]
    return [np.array(each, object) if type(each) is int else np.asarray(each) for each in results]


def evaluate(case: Case, inputs: Sequence[Array]) -> list[Array]:
    try:
        return over_draws(case, bound_reference(case), widened(case, inputs))
    except (ValueError, TypeError, IndexError, ArithmeticError) as error:
        raise OpgaugeError(f"the case {case.id} has no reference value: {error}") from error


def output_dtypes(case: Case, outputs: Sequence[Array]) -> list[str]:
    """The dtype that each output must have."""
    own = [
        operand.dtype
        for operand, role in zip(case.operands, case.op.inputs, strict=True)
        if role.follows_case and not operand.scalar and not role.dtype_from_draw
    ]
    same = case.dtype if len(set(own)) < 2 else np.result_type(*own).name
    total = same if dtypes.is_inexact(same) else "uint64" if same == "uint8" else "int64"
    fixed = {
        "same": same,
        "bool": "bool",
        "index": "int64",
        "real": dtypes.real_part(same),
        "complex": "complex128" if dtypes.real_part(same) == "float64" else "complex64",
        "total": case.all_keywords.get("dtype") or total,
        "keyword": str(case.all_keywords.get("dtype")),
    }
    names = []
    for index, output in enumerate(outputs):
        rule = case.op.result[min(index, len(case.op.result) - 1)]
        if rule == "inferred":
            integer = "int64" if dtypes.is_inexact(same) else same
            names.append({"b": "bool", "c": fixed["complex"], "f": fixed["real"]}.get(output.dtype.kind, integer))
        else:
            names.append(fixed.get(rule, rule))
    return names
