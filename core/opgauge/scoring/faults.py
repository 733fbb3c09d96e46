"""Which fault a result has, and the words for it."""

import math
from typing import Any, NamedTuple

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.tolerances import Compared, Criterion, Sqnr, Ulp
from opgauge.cases.trial import Trial
from opgauge.numerics.errors import Errors
from opgauge.numerics.formats import Array, Shape, is_inexact, precision, real_part
from opgauge.records import Fault, Score
from opgauge.scoring.lossy import sqnr_of
from opgauge.thresholds import THRESHOLDS
from opgauge.units import counted, format_ulp

_NO_DIGIT_ULP = 1e17
_SYMPTOMS = {
    "exception": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "shape": "a wrong shape",
    "dtype": "a wrong dtype",
}
WRONG_VALUES = "wrong values"


def faulty(fault: Fault, detail: str) -> Score:
    """The score of a call whose fault is not in its values."""
    return Score(within_tolerance=False, fault=fault, symptom=_SYMPTOMS[fault], detail=detail)


def with_tf32_named(case: Case, score: Score, dtype: str, known_use: str) -> Score:
    """Where the errors are of the size that 10 bits give, and spread as roundings are."""
    (least, most), rms = THRESHOLDS.like_tf32, score.rms_error or 0
    is_alike = least < rms < most and (score.max_error or 0) < THRESHOLDS.far * rms and score.fault == "tolerance"
    if not (is_alike and dtype == case.dtype == "float32") or case.op.tf32 or case.op.family.elementwise:
        return score
    cause = f"it uses TF32 {known_use}" if known_use else "that is what TF32 or half precision gives"
    detail = f"{score.detail}; {cause}, and a suite allows TF32 with 'tf32: true'"
    symptom = f"{score.symptom}, {'since it uses TF32' if known_use else 'as from TF32 or half precision'},"
    return score.model_copy(update={"detail": detail, "symptom": symptom})


class Elements(NamedTuple):
    """The errors of a result's elements in order, from `start` on."""

    trial: Trial
    errors: Errors
    shape: Shape  # of the whole result
    start: int = 0

    def inputs_at(self, flat: int) -> list[str]:
        """Of one output, where it has its own."""
        case = self.trial.case
        if not case.op.family.elementwise or (case.gradient and len(set(case.shapes)) > 1):
            return []
        draw, *index = np.unravel_index(self.start + flat, self.shape)
        return [
            number_text(np.broadcast_to(array[draw], self.shape[1:])[tuple(index)], operand.dtype)
            for operand, array in zip(case.operands, self.trial.inputs, strict=False)
        ]

    def describe(self, flat: int) -> str:
        inputs, expected = self.inputs_at(flat), self.errors.expected
        index = [int(each) for each in np.unravel_index(self.start + flat, self.shape)[1:]]
        place = f" for {', '.join(inputs)}" if inputs else f" at {index}" if index else ""
        place = f" along direction {flat}" if expected.is_projected else place
        actual = self.errors.actual.flat[flat]
        got = number_text(actual, expected.dtype if np.isfinite(actual) else "float32")
        return f"got {got}{place}, expected {number_text(expected.values.flat[flat], expected.dtype)}"


def compared_of(errors: Errors, chosen: Any = ...) -> Compared:
    expected = errors.expected
    actual, values = (
        each[chosen] if each.dtype.kind in "fc" else each[chosen].astype(float)
        for each in (errors.actual, expected.values)
    )
    return Compared(actual, values, expected.unit[chosen], expected.dtype)


def fault_of(elements: Elements, criterion: Criterion) -> tuple[Fault, str, str]:
    """Of elements that miss their tolerance: the fault, the symptom and the detail."""
    errors = elements.errors
    if errors.wrong_kind.any():
        return _wrong_kind(elements)
    if errors.wrong_zero_sign.any():
        return "tolerance", "a zero of the wrong sign", elements.describe(int(errors.wrong_zero_sign.argmax()))
    if isinstance(criterion, Sqnr):
        found = Sqnr(round(sqnr_of(errors), 1), criterion.as_ratio)
        return "tolerance", str(found), f"the whole output has {found}; allowed {criterion}"
    shares = np.nan_to_num(errors.ulp * errors.expected.unit / criterion.allowance(compared_of(errors)))
    where = elements.describe(int(shares.argmax()))
    if not is_inexact(errors.expected.dtype):
        return "tolerance", WRONG_VALUES, where
    worst, symptom = int(errors.ulp.argmax()), format_ulp(errors.ulp.max())
    if errors.ulp.max() > _NO_DIGIT_ULP:
        kind = complex if np.iscomplexobj(errors.actual) else float
        got, right = (f"{kind(values.flat[worst]):.3g}" for values in (errors.actual, errors.expected.values))
        symptom = f"{got} where the answer is {right}"
    return "tolerance", symptom, where if criterion == Ulp(0) else f"{where}; allowed {criterion}"


def _kinds(values: Array, dtype: str) -> Array:
    overflows = np.maximum(np.abs(values.real), np.abs(values.imag)) > precision(dtype).largest
    return np.where(np.isnan(values), "NaN", np.where(overflows, "infinite", "finite"))


def _wrong_kind(elements: Elements) -> tuple[Fault, str, str]:
    errors = elements.errors
    wrong, expected = errors.wrong_kind, errors.expected
    got, wanted = _kinds(errors.actual[wrong], expected.dtype), _kinds(expected.values[wrong], expected.dtype)
    symptom = {"NaN": "NaN", "infinite": "infinity", "finite": f"a lost {'NaN' if wanted[0] == 'NaN' else 'infinity'}"}
    least, sentences = "at least " * (wrong.size < math.prod(elements.shape)), []
    for kind, right in dict.fromkeys(zip(got.tolist(), wanted.tolist(), strict=True)):
        alike = np.flatnonzero(wrong)[(got == kind) & (wanted == right)]
        reference = "has the other sign" if kind == right else f"is {right}"
        counts = f"{least}{counted(len(alike), 'output')} {'is' if len(alike) == 1 else 'are'} {kind}"
        sentences.append(f"{counts}; the reference {reference} ({elements.describe(int(alike[0]))})")
    return "nonfinite", symptom[str(got[0])], "; also ".join(sentences)


def number_text(value: Any, dtype: str) -> str:
    if not is_inexact(dtype):
        return str(int(np.real(value)))
    digits = {"float64": 17, "float32": 9}.get(real_part(dtype), 5)
    return f"{complex(value) if np.iscomplexobj(value) else float(value):.{digits}g}"
