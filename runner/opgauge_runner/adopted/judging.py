"""Verdicts for cases whose inputs and references are not opgauge's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opgauge.records import RANKS, Accuracy, CaseResult, Fault, Finding, Rank, Score
from opgauge.units import counted, format_ulp
from opgauge.verdicts.accuracy import STATISTICAL_OUTPUTS, WRONG_VALUES, Facts, Worsening, worsening, worst
from opgauge.verdicts.findings import accuracy_counts
from opgauge_runner.pytest_plugin.distances import FORMATS, Distance

FURTHER_SEEDS = (1_000_003, 2_000_006)
_SYMPTOMS = {
    "exception": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "shape": "a wrong shape",
    "dtype": "a wrong dtype",
}
# Nothing is known of how such a case computes, so it is allowed what a reordered sum is.
_FACTS = Facts(accumulates=True)
# A reference of the output's own precision errs too, by about this much, and may have erred just as the base did.
_REFERENCE_ULP = 2.0


@dataclass
class Adopted:
    results: list[CaseResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        failing: dict[str, list[CaseResult]] = defaultdict(list)
        for result in filter(accuracy_counts, self.results):
            failing[result.op].append(result)
        return [_finding(members) for members in failing.values()]


class Scores(NamedTuple):
    """Of one case on one seed; None for a side that does not have it."""

    base: Score | None
    head: Score | None
    precision: str | None = None
    precise_reference: bool = True

    @property
    def worsening(self) -> Worsening | None:
        base, head = self.base, self.head
        if base is None or head is None:
            return None
        if base.max_error is None or base.rms_error is None or head.max_error is None:
            return worsening(base, head, _FACTS)
        if self.precision and not self.precise_reference:
            floors = {
                "max_error": max(base.max_error, _REFERENCE_ULP),
                "rms_error": max(base.rms_error, _REFERENCE_ULP),
            }
            lenient = base.model_copy(update=floors)
        else:
            lenient = base
        growth = f"maximum error {format_ulp(head.max_error)}, was {format_ulp(base.max_error)}"
        if head.tolerance_share is not None and base.tolerance_share is not None and head.within_tolerance:
            growth += f"; it uses {format_share(head.tolerance_share)} of its tolerance"
            growth += f", was {format_share(base.tolerance_share)}"
        if found := worsening(lenient, head, _FACTS):
            if head.within_tolerance and head.wrong_kind > base.wrong_kind:
                return found._replace(reason=f"{_wrong_kinds(head.wrong_kind)}, which its comparison lets through")
            return Worsening(f"drift: {growth}", True) if head.within_tolerance else found
        if head.wrong_kind < base.wrong_kind or head.outputs >= STATISTICAL_OUTPUTS:
            return None
        if head.max_error > _factor_beyond_chance(head.outputs) * max(lenient.max_error or 0, 1):
            return Worsening(f"drift: {growth}", True)
        return None


def _factor_beyond_chance(outputs: int) -> int:
    """Such cases cannot be pooled up to a size for statistics, and the fewer the outputs the luckier a base can be."""
    return 128 if outputs < 2 else 32 if outputs < 8 else 8


def is_confirmed(seeds: Sequence[Scores]) -> bool:
    """Whether two seeds' heads are worse than the worst that the base ever did."""
    base = worst([each.base for each in seeds if each.base])
    return sum(each._replace(base=base).worsening is not None for each in seeds) >= 2


def single_verdict(scores: Scores, known: str | None, remark: str = "") -> Accuracy:
    head = scores.head
    assert head is not None
    if head.fault is None:
        return Accuracy(verdict="passed", reason=remark, head=head)
    return Accuracy(verdict="failed", reason=head.detail or "", head=head, rank=_rank(scores), known=known)


def compared_verdict(scores: Scores, regression: str | None, known: str | None, remark: str = "") -> Accuracy:
    base, head = scores.base, scores.head
    assert head is not None
    if base is None:
        return Accuracy(verdict="new", reason=head.detail or remark, head=head)
    if regression is not None:
        return Accuracy(verdict="regressed", reason=regression, base=base, head=head, rank=_rank(scores))
    if not scores.worsening and scores._replace(base=head, head=base).worsening:
        return Accuracy(
            verdict="improved", reason=f"the base had: {base.detail or 'larger errors'}", base=base, head=head
        )
    known = (known or "the base has it too") if head.fault and base.fault else None
    return Accuracy(verdict="same", reason=head.detail or remark, base=base, head=head, known=known)


def _rank(scores: Scores) -> Rank:
    head = scores.head
    if head and head.within_tolerance and scores.precision and head.max_absolute_error is not None:
        return "negligible" if head.max_absolute_error <= 2.0 ** (2 - FORMATS[scores.precision][0]) else "ordinary"
    return "ordinary"


def score_of(distance: Distance, *, passed: bool, exact: bool, allowed: str, scale: float = 1) -> Score:
    """`scale` turns the distance's units into those of the score."""
    largest = distance.max_error * scale
    fault: Fault | None = None
    symptom = detail = None
    if not passed and distance.wrong_kind:
        fault, symptom = "nonfinite", "a wrong kind of value"
        detail = f"{_wrong_kinds(distance.wrong_kind)} ({distance.worst})"
    elif not passed:
        fault, symptom = "tolerance", WRONG_VALUES if exact else format_ulp(largest)
        detail = f"{distance.worst}; allowed {allowed}"
    return Score(
        within_tolerance=passed,
        max_error=_short(largest),
        rms_error=_short(scale * (distance.squares / max(distance.outputs - distance.wrong_kind, 1)) ** 0.5),
        max_absolute_error=_short(distance.max_absolute_error),
        outputs=distance.outputs,
        wrong_kind=distance.wrong_kind,
        tolerance_share=None if distance.share is None else _short(distance.share),
        fault=fault,
        symptom=symptom,
        detail=detail,
    )


def _wrong_kinds(count: int) -> str:
    return f"a wrong kind of value (NaN, infinite or finite) in {counted(count, 'output')}"


def faulty(fault: Fault, detail: str) -> Score:
    return Score(within_tolerance=False, fault=fault, symptom=_SYMPTOMS[fault], detail=detail)


def format_share(share: float) -> str:
    return f"{share:,.0%}" if 0.1 <= share < 1e4 else f"{100 * share:.2g}%"


def _short(value: float) -> float:
    return float(f"{value:.4g}")


def _finding(members: list[CaseResult]) -> Finding:
    def telling(result: CaseResult) -> tuple[int, float]:
        assert result.accuracy is not None
        head = result.accuracy.head
        return RANKS.index(result.accuracy.rank or "ordinary"), -((head and head.rms_error) or 0)

    members = sorted(members, key=telling)
    lead, accuracy = members[0], members[0].accuracy
    assert accuracy is not None
    base, head = accuracy.base, accuracy.head
    symptom = (head and (head.symptom or f"drifted to {format_ulp(head.max_error or 0)}")) or "no longer supported"
    earlier = base and (base.symptom or (format_ulp(base.max_error) if base.max_error else "exact"))
    before = (
        "" if base is None else " (passed before)" if base.max_error is None and not base.fault else f" (was {earlier})"
    )
    return Finding(
        op=lead.op,
        kind="accuracy",
        summary=f"{f'{lead.op} {lead.dtype}'.strip()}: {symptom}{before}",
        rank=accuracy.rank or "ordinary",
        cases=[member.id for member in members],
    )
