"""Holding one side's outputs to what was expected."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.tolerances import Ascend, Compared, Rule, Sqnr, Tolerance, Ulp, passes, rule_for
from opgauge.dtypes import Array
from opgauge.records import Score
from opgauge.verdicts.accuracy import GROSS_ULP, PERFECT_RMS, STATISTICAL_OUTPUTS
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.scoring.baselines import sampled, validated
from opgauge_runner.scoring.bias import bias_of
from opgauge_runner.scoring.errors import Errors, errors_of, gross_outputs, sqnr_of
from opgauge_runner.scoring.expectation import Expected
from opgauge_runner.scoring.faults import SYMPTOMS, fault_of, side_effect

_SAMPLED = 2048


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
    fault, symptom, detail = fault_of(trial, outcome, errors, missed)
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
            (sqnr_of(each) for each, rule in zip(errors, rules, strict=True) if isinstance(rule, Sqnr)), default=None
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
            within_tolerance=False, fault=outcome.fault, symptom=SYMPTOMS[outcome.fault], detail=outcome.detail
        )
    signature = case.op.signature
    if outcome.fault == "mutation" and signature and (not outcome.outputs or signature.random or case.op.validator):
        return Score(
            within_tolerance=False, fault="mutation", symptom=side_effect(outcome.detail), detail=outcome.detail
        )
    if case.must_raise:
        detail = "it returned a result where it must raise"
        return Score(within_tolerance=False, fault="exception", symptom="no error for an invalid call", detail=detail)
    return None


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
