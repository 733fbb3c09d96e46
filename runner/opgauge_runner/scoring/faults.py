"""Which fault an output has, and the words for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge import dtypes
from opgauge.cases.tolerances import Rule, Sqnr
from opgauge.dtypes import Array
from opgauge.records import Fault
from opgauge.units import counted, format_ulp
from opgauge.verdicts.accuracy import WRONG_VALUES
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.directions import is_projected
from opgauge_runner.scoring.errors import Errors, allowance, sqnr_of

_NO_DIGIT_ULP = 1e17
SYMPTOMS = {
    "exception": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "mutation": "changes memory that is not its output",
}


def side_effect(detail: str) -> str:
    kind, has_kind, _ = detail.partition(": ")
    return kind if has_kind else SYMPTOMS["mutation"]


def fault_of(
    trial: Trial, outcome: Outcome, errors: Sequence[Errors], missed: Sequence[tuple[Errors, Rule]]
) -> tuple[Fault | None, str | None, str | None]:
    if outcome.fault == "mutation":
        return "mutation", side_effect(outcome.detail), outcome.detail
    for tensor, each in zip(outcome.outputs, errors, strict=True):
        wanted = each.expected.dtype
        # Nothing says how wide the indices of a user's own op are.
        any_integer = trial.case.op.reference_key and "int" in wanted and "int" in tensor.dtype
        if tensor.dtype != wanted and not any_integer:
            return "dtype", f"a {tensor.dtype} result", f"dtype {tensor.dtype}, expected {wanted}"
    for each in errors:
        if each.wrong_kind.any():
            return _wrong_kind(trial, each)
    # Integers first: an error of 1 in them would be lost among the floats' roundings.
    for each, rule in sorted(missed, key=lambda pair: dtypes.is_inexact(pair[0].expected.dtype)):
        if each.wrong_zero_sign.any():
            return (
                "tolerance",
                "a zero of the wrong sign",
                describe_element(trial, each, int(each.wrong_zero_sign.argmax())),
            )
        if isinstance(rule, Sqnr):
            found = Sqnr(round(sqnr_of(each), 1), rule.as_ratio)
            return "tolerance", str(found), f"the whole output has {found}; allowed {rule}"
        where = describe_element(trial, each, _worst_for(rule, each))
        if not dtypes.is_inexact(each.expected.dtype):
            return "tolerance", WRONG_VALUES, where
        worst = int(each.ulp.argmax())
        symptom = format_ulp(each.ulp.max())
        if each.ulp.max() > _NO_DIGIT_ULP:
            kind = complex if np.iscomplexobj(each.actual) else float
            got, right = (f"{kind(values.flat[worst]):.3g}" for values in (each.actual, each.expected.values))
            symptom = f"{got} where the answer is {right}"
        return "tolerance", symptom, f"{where}; allowed {rule}"
    return None, None, None


def _worst_for(rule: Rule, errors: Errors) -> int:
    with np.errstate(all="ignore"):
        return int(np.nan_to_num(errors.ulp * errors.expected.unit / allowance(rule, errors)).argmax())


def _kinds(values: Array, dtype: str) -> Array:
    overflows = np.maximum(np.abs(values.real), np.abs(values.imag)) > dtypes.precision(dtype).largest
    return np.where(np.isnan(values), "NaN", np.where(overflows, "infinite", "finite"))


def _wrong_kind(trial: Trial, errors: Errors) -> tuple[Fault, str, str]:
    wrong, expected = errors.wrong_kind, errors.expected
    got, wanted = _kinds(errors.actual[wrong], expected.dtype), _kinds(expected.values[wrong], expected.dtype)
    symptom = {"NaN": "NaN", "infinite": "infinity", "finite": f"a lost {'NaN' if wanted[0] == 'NaN' else 'infinity'}"}
    sentences = []
    for kind, right in dict.fromkeys(zip(got.tolist(), wanted.tolist(), strict=True)):
        alike = np.flatnonzero(wrong)[(got == kind) & (wanted == right)]
        reference = "has the other sign" if kind == right else f"is {right}"
        counts = f"{counted(len(alike), 'output')} {'is' if len(alike) == 1 else 'are'} {kind}"
        sentences.append(f"{counts}; the reference {reference} ({describe_element(trial, errors, int(alike[0]))})")
    return "nonfinite", symptom[str(got[0])], "; also ".join(sentences)


def inputs_at(trial: Trial, errors: Errors, flat: int) -> list[str]:
    """The inputs of one output, where it has its own."""
    case, shape = trial.case, errors.ulp.shape
    if not case.op.family.elementwise or (case.gradient and len(set(case.shapes)) > 1):
        return []
    draw, *index = np.unravel_index(flat, shape)
    return [
        number_text(np.broadcast_to(array[draw], shape[1:])[tuple(index)], operand.dtype)
        for operand, array in zip(case.operands, trial.inputs, strict=False)
    ]


def number_text(value: Any, dtype: str) -> str:
    if not dtypes.is_inexact(dtype):
        return str(int(np.real(value)))
    digits = {"float64": 17, "float32": 9}.get(dtypes.real_part(dtype), 5)
    return f"{complex(value) if np.iscomplexobj(value) else float(value):.{digits}g}"


def describe_element(trial: Trial, errors: Errors, flat: int) -> str:
    inputs = inputs_at(trial, errors, flat)
    index = [int(each) for each in np.unravel_index(flat, errors.ulp.shape)[1:]]
    place = f" for {', '.join(inputs)}" if inputs else f" at {index}" if index else ""
    place = f" for the derivative along direction {flat}" if is_projected(trial.case) else place
    dtype = errors.expected.dtype
    actual = errors.actual.flat[flat]
    got = number_text(actual, dtype if np.isfinite(actual) else "float32")
    return f"got {got}{place}, expected {number_text(errors.expected.values.flat[flat], dtype)}"
