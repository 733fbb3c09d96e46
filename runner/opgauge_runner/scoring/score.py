"""Holding one side's outputs to what was expected."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Ascend, Compared, Rule, Sqnr, Tolerance, Ulp, passes, rule_for, sqnr
from opgauge.dtypes import Array
from opgauge.records import Fault, Score
from opgauge.units import counted, format_ulp
from opgauge.verdicts.accuracy import GROSS_ULP, PERFECT_RMS, STATISTICAL_OUTPUTS, WRONG_VALUES
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.baselines import sampled, validated
from opgauge_runner.scoring.bias import bias_of
from opgauge_runner.scoring.directions import is_projected, projected
from opgauge_runner.scoring.expectation import Expected, canonical

LARGEST_ERROR = 1e30  # errors are capped, so that their squares stay finite
# An infinity this near to overflow is an error of that size, not a wrong kind of value.
_OVERFLOW_MARGIN_ULP = 16
_SAMPLED = 2048
_NO_DIGIT_ULP = 1e17
_SYMPTOMS = {
    "exception": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "mutation": "changes memory that is not its output",
}


class Errors(NamedTuple):
    """Of one output; all of the output's shape."""

    expected: Expected
    actual: Array
    ulp: Array  # 0 where it is not scored or of the wrong kind
    wrong_kind: Array
    wrong_zero_sign: Array


def errors_of(trial: Trial, outcome: Outcome, expected: Sequence[Expected]) -> list[Errors] | str:
    """Or what is wrong with the outputs' shapes."""
    arrays = outcome.arrays
    if len(arrays) != len(expected):
        return f"{counted(len(arrays), 'output')}, expected {len(expected)}"
    if is_projected(trial.case):
        pairs = zip(arrays, (trial.case.shapes[index] for index in trial.case.gradient), strict=True)
        arrays = [projected(array[0])[None] if array.shape[1:] == shape else array for array, shape in pairs]
    for array, wanted in zip(arrays, expected, strict=True):
        if array.shape != wanted.values.shape:
            return f"shape {list(array.shape[1:])}, expected {list(wanted.values.shape[1:])}"
    with np.errstate(all="ignore"):
        wide = [_widened(array, wanted) for array, wanted in zip(arrays, expected, strict=True)]
        if "nan" in outcome.unscored:
            expected = [each._replace(scored=each.scored & ~np.isnan(trial.inputs[0])) for each in expected]
        actuals = wide if trial.case.gradient else canonical(trial.case, wide)
        return [_errors(trial.case, actual, wanted) for actual, wanted in zip(actuals, expected, strict=True)]


def _widened(array: Array, expected: Expected) -> Array:
    if array.dtype.name in (*dtypes.FLOAT8, "bfloat16"):
        array = array.astype(np.float32)
    return array.astype(np.result_type(array, expected.values))


def _errors(case: Case, actual: Array, expected: Expected) -> Errors:
    values, scored = expected.values, expected.scored
    wrong_kind = wrong_sign = np.zeros(values.shape, bool)
    ulp = np.abs(actual - values) / expected.unit
    if dtypes.is_inexact(expected.dtype):
        limits = dtypes.precision(expected.dtype)
        ordinary = np.isfinite(ulp) & (np.abs(values) <= limits.largest)
        if not ordinary.all():
            ulp, wrong_kind = _beyond_the_range(actual, expected, ulp, ordinary)
        if case.op.signed_zero and not case.gradient and actual.dtype.kind == "f":
            wrong_sign = (values == 0) & (actual == 0) & (np.signbit(values) != np.signbit(actual))
    wrong_kind = wrong_kind & scored
    ulp = np.where(scored & ~wrong_kind, np.fmin(ulp, LARGEST_ERROR), 0).astype(np.float64)
    return Errors(expected, actual, ulp, wrong_kind, wrong_sign & scored)


def _beyond_the_range(actual: Array, expected: Expected, ulp: Array, ordinary: Array) -> tuple[Array, Array]:
    values = expected.values
    if actual.dtype.kind == "c":
        return ulp, ~np.isfinite(actual)
    largest = values.dtype.type(dtypes.precision(expected.dtype).largest)
    overflow = largest + dtypes.spacing(np.asarray(largest), expected.dtype) / 2
    same_sign = np.signbit(actual) == np.signbit(values)
    ulp = np.where(np.isinf(actual) & same_sign, np.maximum(overflow - np.abs(values), 0) / expected.unit, ulp)
    ulp = np.where((np.isnan(actual) & np.isnan(values)) | (actual == values), 0, ulp)
    both_finite = np.isfinite(actual) & (np.abs(values) < overflow)
    return ulp, ~(ordinary | both_finite | (ulp <= _OVERFLOW_MARGIN_ULP))


def score(trial: Trial, outcome: Outcome, expected: Sequence[Expected], tolerance: Tolerance) -> Score:
    if trial.case.op.validator:
        return validated(trial, outcome)
    errors = errors_of(trial, outcome, expected)
    if isinstance(errors, str):
        return Score(within_tolerance=False, fault="shape", symptom="a wrong shape", detail=errors)
    if trial.case.op.signature and trial.case.op.signature.random:
        return sampled(trial, outcome, [(each.dtype, each.values) for each in expected])
    case = trial.case
    rules = [rule_for(tolerance, case, each.expected.dtype) for each in errors]
    with np.errstate(all="ignore"):
        missed = [(each, rule) for each, rule in zip(errors, rules, strict=True) if not _within(case, each, rule)]
        absolute = max((_largest_absolute(each) for each in errors), default=0.0)
    count = sum(int(each.expected.scored.sum()) for each in errors)
    wrong_kind = sum(int(each.wrong_kind.sum()) for each in errors)
    squares = sum(float(np.square(each.ulp).sum()) for each in errors)
    largest = max((each.ulp.max(initial=0) for each in errors), default=0.0)
    fault, symptom, detail = _fault(trial, outcome, errors, missed)
    rms = (squares / max(count - wrong_kind, 1)) ** 0.5
    needs_rank = absolute and (fault or rms > 2 * PERFECT_RMS)  # only then could it make a finding
    has_errors = wrong_kind < count or not wrong_kind
    return Score(
        within_tolerance=not missed and fault not in ("dtype", "mutation"),
        max_error=_short(largest) if has_errors else None,
        usual_error=_usual(errors) if largest > GROSS_ULP and count - wrong_kind >= STATISTICAL_OUTPUTS else None,
        rms_error=_short(rms) if has_errors else None,
        max_absolute_error=_short(absolute),
        scaled_error=_short(absolute / max(_scale(trial, errors), 1e-300)) if needs_rank else None,
        bias=bias_of(case, [(each.expected, each.actual) for each in errors]) if not fault else None,
        outputs=count,
        unscored=0 if count else sum(each.ulp.size for each in errors),
        gross=sum(int(gross_outputs(each).sum()) for each in errors) if fault else 0,
        sqnr=min(
            (_sqnr(each) for each, rule in zip(errors, rules, strict=True) if isinstance(rule, Sqnr)), default=None
        ),
        flat=any(each.flat for each in expected),
        wrong_kind=wrong_kind,
        wrong_zero_sign=sum(int(each.wrong_zero_sign.sum()) for each in errors),
        fault=fault,
        symptom=symptom,
        detail=detail,
    )


def score_without_values(case: Case, outcome: Outcome) -> Score | None:
    """Where no reference is needed to say how it went."""
    if case.must_raise and outcome.fault == "exception":
        return Score(within_tolerance=True)
    if outcome.fault in ("exception", "crash", "timeout"):
        return Score(
            within_tolerance=False, fault=outcome.fault, symptom=_SYMPTOMS[outcome.fault], detail=outcome.detail
        )
    signature = case.op.signature
    if outcome.fault == "mutation" and signature and (not outcome.outputs or signature.random or case.op.validator):
        return Score(
            within_tolerance=False, fault="mutation", symptom=_side_effect(outcome.detail), detail=outcome.detail
        )
    if case.must_raise:
        detail = "it returned a result where it must raise"
        return Score(within_tolerance=False, fault="exception", symptom="no error for an invalid call", detail=detail)
    return None


def _side_effect(detail: str) -> str:
    kind, has_kind, _ = detail.partition(": ")
    return kind if has_kind else _SYMPTOMS["mutation"]


def _short(value: Any) -> float:
    return float(f"{min(float(value), 1e300):.4g}")


def _usual(errors: Sequence[Errors]) -> float:
    return _short(
        np.quantile(np.concatenate([each.ulp[each.expected.scored & ~each.wrong_kind] for each in errors]), 0.75)
    )


def _largest_absolute(errors: Errors) -> Any:
    """Among outputs that are not just rounded: a large output's last bit says nothing of a fault's size."""
    beyond = errors.ulp > 1
    distance = np.abs(errors.actual[beyond] - errors.expected.values[beyond])
    return np.where(np.isfinite(distance), distance, (errors.ulp * errors.expected.unit)[beyond]).max(initial=0)


def _scale(trial: Trial, errors: Sequence[Errors]) -> float:
    """The size of the values. Large inputs excuse no error in small outputs, as those of a softmax are."""
    outputs = max((typical_size(each.expected.values) for each in errors), default=0)
    return max(outputs, min(typical_size(trial.inputs[0]), 1))


def typical_size(values: Array) -> float:
    sample = values.reshape(-1)[:: values.size // _SAMPLED | 1]
    with np.errstate(all="ignore"):
        sizes = np.abs(sample.astype(complex if sample.dtype.kind == "c" else float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0


def _sqnr(errors: Errors) -> float:
    judged = errors.expected.scored & ~errors.wrong_kind
    return round(sqnr(errors.actual[judged], errors.expected.values[judged]), 2)


def gross_outputs(errors: Errors) -> Array:
    """Which outputs are of a wrong kind, or off by more than a sixteenth."""
    dtype = errors.expected.dtype
    limit = max(1 / (16 * dtypes.precision(dtype).eps), 4) if dtypes.is_inexact(dtype) else 0
    return np.asarray(errors.wrong_kind | (errors.ulp > limit))


def _within(case: Case, errors: Errors, rule: Rule) -> bool:
    expected = errors.expected
    if isinstance(rule, Ulp):
        compared = Compared(errors.ulp, np.zeros(()), np.ones(()), "float64")
        return passes(rule, compared) and not (errors.wrong_kind.any() or errors.wrong_zero_sign.any())
    judged = expected.scored
    if case.literal is None:
        # Several harnesses fail a NaN even where it is right. Their own tests feed none; generated cases do.
        judged = judged & (np.isfinite(errors.actual) | errors.wrong_kind)
    if not isinstance(rule, Ascend) and errors.wrong_kind.any():
        return False
    return passes(rule, Compared(errors.actual[judged], expected.values[judged], expected.unit[judged], expected.dtype))


def _fault(
    trial: Trial, outcome: Outcome, errors: Sequence[Errors], missed: Sequence[tuple[Errors, Rule]]
) -> tuple[Fault | None, str | None, str | None]:
    if outcome.fault == "mutation":
        return "mutation", _side_effect(outcome.detail), outcome.detail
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
            found = Sqnr(round(_sqnr(each), 1), rule.as_ratio)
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


def allowance(rule: Rule, errors: Errors) -> Array:
    expected = errors.expected
    return rule.allowance(Compared(errors.actual, expected.values, expected.unit, expected.dtype))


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
