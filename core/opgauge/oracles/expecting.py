"""What the oracles that have values share, in turning them into what is expected."""

from collections.abc import Sequence

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, is_inexact, precision, real_part, spacing
from opgauge.numerics.sizes import quartile_size
from opgauge.thresholds import THRESHOLDS


def exactly(dtype: str, values: Array, scored: Array) -> Expected:
    """Of integers or bools."""
    exact = dtypes.rounded(values, dtype)
    return Expected(dtype, exact, np.broadcast_to(1.0, exact.shape), np.broadcast_to(scored, exact.shape))


def rough_unit(values: Array, dtype: str) -> Array:
    """In place of jitter, where only a plain fault is looked for."""
    return spacing(np.array(quartile_size(values)), dtype)


def unaffected_by_flushing(trial: Trial, values: Array) -> Array:
    case = trial.case
    if not (trial.flushes and is_inexact(case.dtype)):
        return np.ones((), bool)
    limits = precision(case.dtype)
    # Each of an output's terms may be lost, and that shows until the output is far above them.
    # float16's terms are computed in float32, so it is that type's subnormals that are lost.
    term = min(limits.smallest_normal, precision("float32").smallest_normal)
    lost = max(limits.smallest_normal, term * case.terms / limits.eps if case.op.oracle.bound.grows else 0)
    return np.asarray(~((values != 0) & (np.abs(values) < lost)))


def output_dtypes(case: Case, outputs: Sequence[Array]) -> list[str]:
    """The dtype that each output must have, by the kinds of result that its op lists."""
    own = [
        operand.dtype
        for operand, role in zip(case.operands, case.op.inputs, strict=True)
        if role.follows_case and not operand.scalar and not role.dtype_from_draw
    ]
    same = case.dtype if len(set(own)) < 2 else np.result_type(*own).name
    total = same if is_inexact(same) else "uint64" if same == "uint8" else "int64"
    fixed = {
        "same": same,
        "bool": "bool",
        "index": "int64",
        "real": real_part(same),
        "complex": "complex128" if real_part(same) == "float64" else "complex64",
        "total": case.all_keywords.get("dtype") or total,
        "keyword": str(case.all_keywords.get("dtype")),
    }
    names = []
    for index, output in enumerate(outputs):
        kind = case.op.result[min(index, len(case.op.result) - 1)]
        if kind == "inferred":
            integer = "int64" if is_inexact(same) else same
            names.append({"b": "bool", "c": fixed["complex"], "f": fixed["real"]}.get(output.dtype.kind, integer))
        else:
            names.append(fixed.get(kind, kind))
    return names


def allowing_tf32(case: Case, expected: dict[str, Expected]) -> dict[str, Expected]:
    """If the suite does, and the op has sums that a tensor core could take."""
    if not case.op.tf32 or case.op.family.elementwise or real_part(case.dtype) != "float32":
        return expected
    return {
        name: each._replace(unit=each.unit * THRESHOLDS.tf32) if is_inexact(each.dtype) else each
        for name, each in expected.items()
    }
