"""Whether one score is worse than another, and whether chance could explain that."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from opgauge.records import Fault, Score
from opgauge.units import counted, format_share, format_ulp
from opgauge.verdicts.scores import Facts

STATISTICAL_OUTPUTS = 256
PERFECT_RMS = 12**-0.5  # of rounding to nearest
DRIFT_FACTOR = 3
MOST_SEEDS = 5
GROSS_ULP = 64  # a few errors this large decide a case's RMS error alone
WRONG_VALUES = "wrong values"  # the symptom of integers and bools, which no rounding excuses
NO_VALUES = ("exception", "crash", "timeout")
# Truncation moves the mean signed error by 0.27 to 0.5 ULP, and any way of rounding by less than 0.1.
BIAS_ULP = 0.2
# Other roundings of a 4-bit product moved its signal-to-noise ratio by under 0.01 dB, and one bit less costs 4 to 6.
LOST_DECIBELS = 1
_LOSSY_DECIBELS = 100  # above this the noise is float32's own rounding, which any reordering moves
_DECIBELS_OF_ONE_OUTPUT = 4  # the spread of the ratio between two roundings, which falls with the root of the count
# A base whose errors stay below this has no rare large ones, which could make one draw look much worse than another.
_STEADY_ULP = 8
_GROSS_FACTOR = 16
_BEYOND_CHANCE_ULP = 1000  # for one unlucky cancellation, where a steady base never had one
_SEVERITY: dict[Fault | None, int] = {"dtype": 1, "mutation": 1, "shape": 2, "exception": 3, "crash": 4, "timeout": 4}
_SYMPTOMS = {
    "exception": "raises",
    "crash": "crashes",
    "timeout": "hangs",
    "shape": "a wrong shape",
    "dtype": "a wrong dtype",
}


class Worsening(NamedTuple):
    reason: str
    by_chance: bool  # whether the draw of inputs could explain it, so that other seeds must confirm it


def faulty(fault: Fault, detail: str) -> Score:
    """The score of a call whose fault is not in its values."""
    return Score(within_tolerance=False, fault=fault, symptom=_SYMPTOMS[fault], detail=detail)


def wrong_kinds(count: int) -> str:
    return f"a wrong kind of value (NaN, infinite or finite) in {counted(count, 'output')}"


def is_garbage(score: Score) -> bool:
    """So wrong that a further fault could not show."""
    mostly_gross = 2 * max(score.gross, score.wrong_kind) > score.outputs
    return score.fault is not None and (score.max_error is None or mostly_gross)


def worsening(base: Score, head: Score, facts: Facts) -> Worsening | None:
    """How `head` is worse than `base`, if it is. With the sides swapped, how it is better."""
    severity, before = _SEVERITY.get(head.fault, 0), _SEVERITY.get(base.fault, 0)
    if severity > before or (severity == before == 1 and (head.fault, head.symptom) != (base.fault, base.symptom)):
        return Worsening(head.detail or str(head.fault), False)
    if before > 1:
        return None
    if head.fallback and not base.fallback and (head.fault or not base.fault):
        return Worsening(f"it falls back: {head.fallback}", False)
    if head.wrapped and not base.wrapped:
        return Worsening("it returns a list or tuple of one array, where it returned the array", False)
    for earlier, now in ((base.wrong_kind, head.wrong_kind), (base.wrong_zero_sign, head.wrong_zero_sign)):
        # Where both overflow, the edge may move by an element or two.
        if now > (1.5 * earlier + 2 if earlier and not facts.literal else earlier):
            return Worsening(head.detail or f"{wrong_kinds(now)}, which its tolerance lets through", earlier > 0)
    if head.wrong_kind < base.wrong_kind and head.gross <= 1.5 * max(base.gross, base.wrong_kind) + 2:
        return None  # the head's errors include outputs that the base had no number for
    return _growth(base, head, facts)


def _growth(base: Score, head: Score, facts: Facts) -> Worsening | None:
    if base.max_error is None or head.max_error is None or base.rms_error is None or head.rms_error is None:
        # A validator or a distribution says only yes or no.
        return Worsening(head.detail or "", False) if _is_refused_anew(base, head) else None
    if base.sqnr is not None and head.sqnr is not None and min(base.sqnr, head.sqnr) < _LOSSY_DECIBELS:
        return _loss(base, head)
    growth = f"maximum error {format_ulp(head.max_error)}, was {format_ulp(base.max_error)}"
    if head.within_tolerance and head.tolerance_share is not None and base.tolerance_share is not None:
        shares = format_share(head.tolerance_share), format_share(base.tolerance_share)
        growth += "; it uses {} of its tolerance, was {}".format(*shares)
    had_them_right = base.max_error == 0 or (base.fault in (None, "tolerance") and base.symptom != WRONG_VALUES)
    if had_them_right and not head.within_tolerance and head.symptom == WRONG_VALUES:
        # Integers that come with floats may follow their rounding, as a quantised value does.
        return Worsening(head.detail or "", by_chance=base.max_error > 0 and not (facts.literal or facts.stated))

    largest, rms = (max(each, facts.reference_error) for each in (base.max_error, base.rms_error))
    if base.within_tolerance and not head.within_tolerance:
        certain = facts.literal or facts.stated
        if certain or head.max_error > (3 * max(largest, 1) if facts.accumulates else 1.5 * largest):
            return Worsening(f"out of tolerance: {growth}; {head.detail}", not certain)
    if facts.literal:
        return None
    if head.outputs < STATISTICAL_OUTPUTS:
        if not head.within_tolerance and head.max_error > _GROSS_FACTOR * max(largest, 1):
            return Worsening(f"further out of tolerance: {growth}", True)
        drifted = not facts.pooled and head.max_error > _factor_beyond_chance(head.outputs) * max(largest, 1)
        return Worsening(f"drift: {growth}", True) if drifted else None
    if head.rms_error > DRIFT_FACTOR * max(rms, PERFECT_RMS) and head.max_error > max(2 * largest, 1):
        figures = f"RMS error {format_ulp(head.rms_error)}, was {format_ulp(base.rms_error)}"
        return Worsening(f"drift: {figures}; {growth}", True)
    if masked := masked_drift(base, head):
        figures = f"reach {format_ulp(masked[1])}, was {format_ulp(masked[0])}"
        return Worsening(f"drift: a quarter of the errors {figures}", True)
    if is_newly_biased(base, head):
        figures = f"{head.bias:+.2f} ULP, was {base.bias or 0:+.2f}"
        return Worsening(f"bias: the mean signed error is {figures}, as when a result is cut and not rounded", True)
    return None


def _is_refused_anew(base: Score, head: Score) -> bool:
    return base.fault is None and base.outputs > 0 and head.fault == "tolerance" and head.max_error is None


def _loss(base: Score, head: Score) -> Worsening | None:
    assert base.sqnr is not None and head.sqnr is not None
    figures = f"signal-to-noise ratio {head.sqnr:.1f} dB, was {base.sqnr:.1f} dB"
    if base.within_tolerance and not head.within_tolerance:
        return Worsening(f"out of tolerance: {figures}", False)
    # Over few outputs, another rounding is a new throw of the dice.
    chance = 4 * _DECIBELS_OF_ONE_OUTPUT / max(head.outputs, 1) ** 0.5
    return Worsening(figures, True) if base.sqnr - head.sqnr >= max(LOST_DECIBELS, min(chance, 12)) else None


def _factor_beyond_chance(outputs: int) -> int:
    """The fewer the outputs, the luckier a base can be."""
    return 128 if outputs < 2 else 32 if outputs < 8 else 8


def masked_drift(base: Score, head: Score) -> tuple[float, float] | None:
    """The usual errors, if they grew unseen behind gross ones that both sides have, such as flushed subnormals."""
    if base.usual_error is None or head.usual_error is None or (head.max_error or 0) > 2 * (base.max_error or 0):
        return None
    return (base.usual_error, head.usual_error) if head.usual_error > DRIFT_FACTOR * max(base.usual_error, 1) else None


def is_newly_biased(base: Score, head: Score) -> bool:
    return abs(head.bias or 0) > max(BIAS_ULP, 2 * abs(base.bias or 0))


def is_far_worse(base: Score, head: Score) -> bool:
    """By more than another order of evaluation could make it."""
    if _SEVERITY.get(head.fault, 0) > _SEVERITY.get(base.fault, 0):
        return True
    if _is_refused_anew(base, head):
        return True
    exact = head.symptom == WRONG_VALUES and base.max_error == 0
    grew = (head.max_error or 0) > _GROSS_FACTOR * max(base.max_error or 0, 1)
    return not head.within_tolerance and (exact or grew or head.wrong_kind > 2 * base.wrong_kind)


def confirmation(seeds: Sequence[tuple[Score, Score]], facts: Facts) -> Literal["confirmed", "refuted", "open"]:
    """Judges a suspect from its scores on several seeds, holding each head to the worst that the base ever did."""
    base = worst([base for base, _ in seeds])
    agreeing = [head for _, head in seeds if worsening(base, head, facts)]
    far = [head for head in agreeing if (head.max_error or 0) > _GROSS_FACTOR * max(base.max_error or 0, 1)]
    steady = (base.max_error or 0) <= _STEADY_ULP and not base.wrong_kind
    if len(agreeing) >= (3 if steady else MOST_SEEDS) or len(far) >= (2 if steady else 3):
        return "confirmed"
    possible = len(agreeing) + MOST_SEEDS - len(seeds)
    if len(seeds) < MOST_SEEDS and possible >= (2 if far and steady else 3):
        return "open"
    # Seeds tell chance from drift. They do not outvote a gross error.
    gross = steady and any(
        head.fault and (head.max_error or 0) > (GROSS_ULP if head.gross else _BEYOND_CHANCE_ULP) for head in far
    )
    return "confirmed" if gross or (far and not is_garbage(base) and any(map(is_garbage, far))) else "refuted"


def worst(scores: Sequence[Score]) -> Score:
    """The worst of each figure over several runs of one case."""
    lead = max(scores, key=badness)
    if lead.max_error is None or len(scores) == 1:
        return lead
    figures = ("max_error", "rms_error", "wrong_kind", "wrong_zero_sign", "gross")
    most = {name: max(getattr(score, name) or 0 for score in scores) for name in figures}
    most["bias"] = max((score.bias for score in scores), key=lambda bias: abs(bias or 0))
    if lead.sqnr is not None:
        most["sqnr"] = min(score.sqnr for score in scores if score.sqnr is not None)
    if lead.usual_error is not None:
        most["usual_error"] = max(
            (each.max_error if each.usual_error is None else each.usual_error) or 0 for each in scores
        )
    return lead.model_copy(update=most)


def typical(scores: Sequence[Score]) -> Score:
    """Of several runs on the same inputs, the median. But one that was wrong once was wrong."""
    ordered = sorted(scores, key=badness)
    if is_far_worse(ordered[0], ordered[-1]):
        return ordered[-1].model_copy(update={"intermittent": True})
    return ordered[-1] if ordered[-1].fault not in (None, "tolerance") else ordered[len(ordered) // 2]


def badness(score: Score) -> tuple[int, int, bool, float]:
    return _SEVERITY.get(score.fault, 0), score.wrong_kind, not score.within_tolerance, score.rms_error or 0
