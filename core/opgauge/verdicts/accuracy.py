"""Whether a case's accuracy changed between two revisions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.input_classes import ORDINARY, uniform_range
from opgauge.records import Fault, Rank, Score
from opgauge.units import format_ulp

STATISTICAL_OUTPUTS = 256
PERFECT_RMS = 12**-0.5  # of rounding to nearest
DRIFT_FACTOR = 3
MOST_SEEDS = 5
GROSS_ULP = 64  # a few errors this large decide a case's RMS error alone
WRONG_VALUES = "wrong values"  # the symptom of integers and bools, which no rounding excuses
# A base whose errors stay below this has no rare large ones, which could make one draw look much worse than another.
_STEADY_ULP = 8
_GROSS_FACTOR = 16
_SEVERITY: dict[Fault | None, int] = {"dtype": 1, "mutation": 1, "shape": 2, "exception": 3, "crash": 4, "timeout": 4}


class Facts(NamedTuple):
    """What the rules need to know of a case."""

    literal: bool = False
    accumulates: bool = False

    @classmethod
    def of(cls, case: Case) -> "Facts":
        return cls(case.literal is not None, case.op.conditioned or bool(case.gradient) or case.dtype in dtypes.COMPLEX)


class Worsening(NamedTuple):
    reason: str
    by_chance: bool  # whether the draw of inputs could explain it, so that other seeds must confirm it


def worsening(base: Score, head: Score, facts: Facts) -> Worsening | None:
    """How `head` is worse than `base`, if it is. With the sides swapped, how it is better."""
    severity, before = _SEVERITY.get(head.fault, 0), _SEVERITY.get(base.fault, 0)
    if severity > before or (severity == before == 1 and head.fault != base.fault):
        return Worsening(head.detail or str(head.fault), False)
    if base.max_error is None or head.max_error is None or base.rms_error is None or head.rms_error is None:
        return None
    if head.fallback and not base.fallback and (head.fault or not base.fault):
        return Worsening(f"it falls back: {head.fallback}", False)
    for earlier, now in ((base.wrong_kind, head.wrong_kind), (base.wrong_zero_sign, head.wrong_zero_sign)):
        # Where both overflow, the edge may move by an element or two.
        if now > (1.5 * earlier + 2 if earlier and not facts.literal else earlier):
            return Worsening(head.detail or "", by_chance=earlier > 0)
    if head.wrong_kind < base.wrong_kind:
        return None  # the head's errors include outputs that the base had no number for
    growth = f"maximum error {format_ulp(head.max_error)}, was {format_ulp(base.max_error)}"
    if base.max_error == 0 and not head.within_tolerance and head.symptom == WRONG_VALUES:
        return Worsening(head.detail or "", False)
    if base.within_tolerance and not head.within_tolerance:
        reordering = 3 * max(base.max_error, 1) if facts.accumulates else 1.5 * base.max_error
        if facts.literal or head.max_error > reordering:
            return Worsening(f"out of tolerance: {growth}; {head.detail}", not facts.literal)
    if facts.literal:
        return None
    if head.outputs < STATISTICAL_OUTPUTS:
        far_worse = not head.within_tolerance and head.max_error > _GROSS_FACTOR * max(base.max_error, 1)
        return Worsening(f"further out of tolerance: {growth}", True) if far_worse else None
    if head.rms_error > DRIFT_FACTOR * max(base.rms_error, PERFECT_RMS) and head.max_error > max(2 * base.max_error, 1):
        return Worsening(
            f"drift: RMS error {format_ulp(head.rms_error)}, was {format_ulp(base.rms_error)}; {growth}", True
        )
    if masked := masked_drift(base, head):
        return Worsening(
            f"drift: a quarter of the errors reach {format_ulp(masked[1])}, was {format_ulp(masked[0])}", True
        )
    return None


def masked_drift(base: Score, head: Score) -> tuple[float, float] | None:
    """The usual errors, if they grew unseen behind gross ones that both sides have, such as flushed subnormals."""
    if base.usual_error is None or head.usual_error is None or (head.max_error or 0) > 2 * (base.max_error or 0):
        return None
    return (base.usual_error, head.usual_error) if head.usual_error > DRIFT_FACTOR * max(base.usual_error, 1) else None


def confirmation(seeds: Sequence[tuple[Score, Score]], facts: Facts) -> Literal["confirmed", "refuted", "open"]:
    """Judges a suspect from its scores on several seeds, holding each head to the worst that the base ever did."""
    base = worst([base for base, _ in seeds])
    agreeing = [head for _, head in seeds if worsening(base, head, facts)]
    base_error = base.max_error or 0
    gross = [head for head in agreeing if (head.max_error or 0) > _GROSS_FACTOR * max(base_error, 1)]
    steady = base_error <= _STEADY_ULP and not base.wrong_kind
    if len(agreeing) >= (3 if steady else MOST_SEEDS) or len(gross) >= (2 if steady else 3):
        return "confirmed"
    possible = len(agreeing) + MOST_SEEDS - len(seeds)
    return "open" if len(seeds) < MOST_SEEDS and possible >= (2 if gross and steady else 3) else "refuted"


def worst(scores: Sequence[Score]) -> Score:
    """The worst of each figure over several runs of one case."""
    lead = max(scores, key=_badness)
    if lead.max_error is None:
        return lead
    figures = ("max_error", "rms_error", "wrong_kind", "wrong_zero_sign")
    most = {name: max(getattr(score, name) or 0 for score in scores) for name in figures}
    if lead.usual_error is not None:
        most["usual_error"] = max(
            (each.max_error if each.usual_error is None else each.usual_error) or 0 for each in scores
        )
    return lead.model_copy(update=most)


def typical(scores: Sequence[Score]) -> Score:
    """Of several runs that differ: one with a wrong kind of result if there is any, else the median."""
    ordered = sorted(scores, key=_badness)
    return ordered[-1] if ordered[-1].fault not in (None, "tolerance") else ordered[len(ordered) // 2]


def _badness(score: Score) -> tuple[int, int, bool, float]:
    return _SEVERITY.get(score.fault, 0), score.wrong_kind, not score.within_tolerance, score.rms_error or 0


def rank_of(case: Case, score: Score | None) -> Rank:
    if score and score.fault in (None, "tolerance") and not score.fallback and dtypes.is_inexact(case.dtype):
        # Two roundings of a value near 1.
        negligible = 2 * dtypes.precision(case.dtype).eps
        if score.max_absolute_error is not None and score.max_absolute_error <= negligible:
            return "negligible"
    return "ordinary" if case.values in ORDINARY or uniform_range(case.values) else "extreme"
