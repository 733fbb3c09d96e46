"""Scores for cases whose inputs and references are not opgauge's own."""

from opgauge.numerics.distances import Distance
from opgauge.numerics.formats import eps_of
from opgauge.records import Fault, Score
from opgauge.scoring.faults import WRONG_VALUES
from opgauge.scoring.score import short
from opgauge.units import format_ulp
from opgauge.verdicts.rules import wrong_kinds
from opgauge.verdicts.scores import CaseInfo, Facts

# A reference of the output's own precision errs too, by about this much.
_REFERENCE_ULP = 2.0


def foreign_case(
    case_id: str, op: str, dtype: str, precision: str | None, *, stated: bool, precise_reference: bool = True
) -> CaseInfo:
    """Nothing is known of how such a case computes, so it is allowed what a reordered sum is."""
    reference_error = _REFERENCE_ULP if precision and not precise_reference else 0
    facts = Facts(accumulates=True, stated=stated, reference_error=reference_error)
    return CaseInfo(case_id, op, dtype, facts, eps=eps_of(precision or ""))


def score_of(distance: Distance, *, passed: bool, exact: bool, allowed: str = "", scale: float = 1) -> Score:
    """`scale` turns the distance's units into those of the score."""
    largest = distance.max_error * scale
    fault: Fault | None = None
    symptom = detail = None
    if not passed and distance.wrong_kind:
        fault, symptom = "nonfinite", "a wrong kind of value"
        detail = f"{wrong_kinds(distance.wrong_kind)} ({distance.worst})"
    elif not passed:
        fault, symptom = "tolerance", WRONG_VALUES if exact else format_ulp(largest)
        detail = f"{distance.worst}; allowed {allowed}" if allowed else distance.worst
    measured = distance.outputs - distance.wrong_kind
    has_errors = measured > 0 or not distance.wrong_kind
    return Score(
        within_tolerance=passed,
        max_error=short(largest) if has_errors else None,
        rms_error=short(scale * (distance.squares / max(measured, 1)) ** 0.5) if has_errors else None,
        max_absolute_error=short(distance.max_absolute_error),
        outputs=distance.outputs,
        wrong_kind=distance.wrong_kind,
        tolerance_share=None if distance.share is None else short(distance.share),
        exact=exact,
        fault=fault,
        symptom=symptom,
        detail=detail,
    )
