"""The ways to be worse, and the excuses, in one ordered table. The first that applies decides."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from opgauge.records import Fault, Score
from opgauge.thresholds import PERFECT_RMS
from opgauge.thresholds import THRESHOLDS as T
from opgauge.units import counted, format_share, format_ulp
from opgauge.verdicts.scores import Facts

NO_VALUES = ("exception", "crash", "timeout")
_SEVERITY: dict[Fault | None, int] = {"dtype": 1, "mutation": 1, "shape": 2, "exception": 3, "crash": 4, "timeout": 4}


class Pair(NamedTuple):
    """A head, and what it is held to: its base, or in a first run the plain code."""

    base: Score
    head: Score
    facts: Facts

    @property
    def largest(self) -> float:
        """The base's largest error, or what luck may have spared it."""
        return max(self.base.max_error or 0, self.facts.reference_error)

    @property
    def growth(self) -> str:
        base, head = self.base, self.head
        text = f"maximum error {format_ulp(head.max_error or 0)}, was {format_ulp(base.max_error or 0)}"
        if head.within_tolerance and head.tolerance_share is not None and base.tolerance_share is not None:
            now, before = (format_share(each) for each in (head.tolerance_share, base.tolerance_share))
            text += f"; it uses {now} of its tolerance, was {before}"
        return text


class Ruling(NamedTuple):
    reason: str = ""
    by_chance: bool = False  # whether the draw of inputs could explain it, so that other seeds must confirm it
    rule: str = ""
    is_excuse: bool = False


class Rule(NamedTuple):
    name: str
    test: Callable[[Pair], Ruling | bool | None]
    holds_in: Literal["a comparison", "a first run", "both"] = "both"
    is_excuse: bool = False


def _by_fault(*faults: Fault) -> Callable[[Pair], Ruling | None]:
    def test(pair: Pair) -> Ruling | None:
        base, head, _ = pair
        now, before = severity(head), severity(base)
        is_other = now == before == 1 and (head.fault, head.symptom) != (base.fault, base.symptom)
        return Ruling(head.detail or str(head.fault)) if head.fault in faults and (now > before or is_other) else None

    return test


def _has_no_values(pair: Pair) -> bool:
    """Damage is a score of the whole call. Each result has one of its own."""
    return severity(pair.base) > 1 or bool(pair.base.damage and not pair.base.outputs)


def _falls_back(pair: Pair) -> Ruling | None:
    base, head, _ = pair
    is_new = head.fallback and not base.fallback and (head.fault or not base.fault)
    return Ruling(f"it falls back: {head.fallback}") if is_new else None


def _wrapped(pair: Pair) -> Ruling | None:
    is_new = pair.head.wrapped and not pair.base.wrapped
    return Ruling("it returns a list or tuple of one array, where it returned the array") if is_new else None


def _is_as_many(now: int, before: int) -> bool:
    """Where both overflow, the edge may move by an element or two."""
    return now <= 1.5 * before + 2


def _shares_garbage(pair: Pair) -> bool:
    """What an unwritten output or a stray load holds differs from call to call, and from one side to the other."""
    base, head, facts = pair
    varies = (base.scaled_error or 0) > 1 / 16 and not (base.deterministic and head.deterministic)
    is_as_wrong = _is_as_many(head.gross, base.gross) or (is_garbage(base) and not base.deterministic)
    return bool(base.gross and not facts.literal and is_as_wrong and varies)


def _more_of(figure: str) -> Callable[[Pair], Ruling | None]:
    def test(pair: Pair) -> Ruling | None:
        before, now = getattr(pair.base, figure), getattr(pair.head, figure)
        if now <= before or (before and not pair.facts.literal and _is_as_many(now, before)):
            return None
        return Ruling(pair.head.detail or f"{wrong_kinds(now)}, which its tolerance lets through", before > 0)

    return test


def _has_numbers_now(pair: Pair) -> bool:
    """The head's errors include outputs that the base had no number for."""
    base, head, _ = pair
    return head.wrong_kind < base.wrong_kind and _is_as_many(head.gross, max(base.gross, base.wrong_kind))


def _rejected(pair: Pair) -> Ruling | None:
    """A validator or a distribution says only yes or no."""
    base, head, _ = pair
    is_new = base.fault is None and base.outputs > 0 and head.fault == "tolerance" and head.max_error is None
    return Ruling(head.detail or "") if is_new else None


def _is_lossy(pair: Pair) -> bool:
    base, head, _ = pair
    return base.sqnr is not None and head.sqnr is not None and min(base.sqnr, head.sqnr) < T.lossy_decibels


def _noisier(pair: Pair) -> Ruling | None:
    base, head, _ = pair
    if not _is_lossy(pair) or base.sqnr is None or head.sqnr is None:
        return None
    figures = f"signal-to-noise ratio {head.sqnr:.1f} dB, was {base.sqnr:.1f} dB"
    if base.within_tolerance and not head.within_tolerance:
        return Ruling(f"out of tolerance: {figures}; {head.detail}")
    # Over few outputs, another rounding is a new throw of the dice.
    chance = 4 * T.decibels_of_one_output / max(head.outputs, 1) ** 0.5
    return Ruling(figures, True) if base.sqnr - head.sqnr >= max(T.lost_decibels, min(chance, 12)) else None


def _wrong_integers(pair: Pair) -> Ruling | None:
    base, head, facts = pair
    if not head.exact or head.within_tolerance or (base.max_error and not base.within_tolerance):
        return None
    # Integers that come from floats may follow their rounding, as a quantised value does.
    is_rare = 16 * head.gross < head.outputs and facts.accumulates
    return Ruling(head.detail or "", is_rare and not (facts.literal or facts.stated))


def _leaves_tolerance(pair: Pair) -> Ruling | None:
    base, head, facts = pair
    if not base.within_tolerance or head.within_tolerance:
        return None
    certain = facts.literal or facts.stated
    has_grown = (head.max_error or 0) > (3 * max(pair.largest, 1) if facts.accumulates else 1.5 * pair.largest)
    return Ruling(f"out of tolerance: {pair.growth}; {head.detail}", not certain) if certain or has_grown else None


def _drifts(pair: Pair) -> Ruling | None:
    base, head, facts = pair
    largest, rms = head.max_error or 0, head.rms_error or 0
    if head.outputs >= T.statistical_outputs:
        before = max(base.rms_error or 0, facts.reference_error, PERFECT_RMS)
        figures = f"RMS error {format_ulp(rms)}, was {format_ulp(base.rms_error or 0)}"
        has_grown = rms > T.drift * before and largest > max(2 * pair.largest, 1)
        return Ruling(f"drift: {figures}; {pair.growth}", True) if has_grown else None
    # The fewer the outputs, the luckier a base can be.
    factor = 128 if head.outputs < 2 else 32 if head.outputs < 8 else 8
    factor = factor if head.within_tolerance else min(factor, int(T.far))
    return Ruling(f"drift: {pair.growth}", True) if largest > factor * max(pair.largest, 1) else None


def masked_drift(base: Score, head: Score) -> tuple[float, float] | None:
    """The usual errors, if they grew unseen behind gross ones that both sides have, such as flushed subnormals."""
    if base.usual_error is None or head.usual_error is None or (head.max_error or 0) > 2 * (base.max_error or 0):
        return None
    return (base.usual_error, head.usual_error) if head.usual_error > T.drift * max(base.usual_error, 1) else None


def _drifts_unseen(pair: Pair) -> Ruling | None:
    usual = masked_drift(pair.base, pair.head)
    return usual and Ruling(
        f"drift: a quarter of the errors reach {format_ulp(usual[1])}, was {format_ulp(usual[0])}", True
    )


def _biased(pair: Pair) -> Ruling | None:
    now, before = pair.head.bias or 0, pair.base.bias or 0
    reason = (
        f"bias: the mean signed error is {now:+.2f} ULP, was {before:+.2f}, as when a result is cut and not rounded"
    )
    return Ruling(reason, True) if abs(now) > max(T.bias, 2 * abs(before)) else None


def _line(facts: Facts) -> float:
    """The RMS error on ordinary inputs that no other algorithm explains."""
    return T.imprecise_narrow if facts.narrow else T.imprecise_elementwise if facts.elementwise else T.imprecise


def _gross(pair: Pair) -> Ruling | None:
    """Right formulas cancel in different places, and extreme inputs magnify that, so there it takes half the digits."""
    facts = pair.facts
    line = T.gross_narrow if facts.narrow else T.far * _line(facts) if facts.usual else T.gross
    return (
        Ruling(pair.head.detail or "", True) if (pair.head.max_error or 0) > max(line, T.far * pair.largest) else None
    )


def _imprecise(pair: Pair) -> Ruling | None:
    base, head, facts = pair
    line = _line(facts) * (1 if head.outputs >= T.statistical_outputs else 2)
    is_worse = (head.rms_error or 0) > max(line, T.drift * (base.rms_error or 0)) and (
        head.max_error or 0
    ) > 2 * pair.largest
    return Ruling(head.detail or "", True) if facts.usual and is_worse else None


def times_plain(plain: Score, head: Score) -> float:
    return (head.rms_error or 0) / max(plain.rms_error or 0, PERFECT_RMS)


RULES = (
    Rule("does_not_run", _by_fault("exception", "crash", "timeout")),
    Rule("wrong_shape", _by_fault("shape")),
    Rule("wrong_dtype", _by_fault("dtype")),
    Rule("damage", _by_fault("mutation")),
    Rule("nothing_to_compare", _has_no_values, is_excuse=True),
    Rule("falls_back", _falls_back, "a comparison"),
    Rule("wrapped", _wrapped, "a comparison"),
    Rule("shared_garbage", _shares_garbage, "a comparison", is_excuse=True),
    Rule("wrong_kind", _more_of("wrong_kind")),
    Rule("wrong_zero_sign", _more_of("wrong_zero_sign"), "a comparison"),
    Rule("fewer_wrong_kinds", _has_numbers_now, "a comparison", is_excuse=True),
    Rule("rejected", _rejected),
    Rule("no_error_to_compare", lambda pair: None in (pair.base.max_error, pair.head.max_error), is_excuse=True),
    Rule("noisier", _noisier, "a comparison"),
    Rule("lossy", _is_lossy, "a comparison", is_excuse=True),
    Rule("wrong_integers", _wrong_integers),
    Rule("tolerance", _leaves_tolerance, "a comparison"),
    Rule("literal", lambda pair: pair.facts.literal, "a comparison", is_excuse=True),
    Rule("drift", _drifts, "a comparison"),
    Rule("masked_drift", _drifts_unseen, "a comparison"),
    Rule("bias", _biased, "a comparison"),
    Rule("gross", _gross, "a first run"),
    Rule("imprecise", _imprecise, "a first run"),
    Rule("another_algorithm", lambda pair: times_plain(pair.base, pair.head) > T.drift, "a first run", is_excuse=True),
)


def ruling(base: Score, head: Score, facts: Facts, *, first_run: bool = False) -> Ruling | None:
    if base is head and not first_run:
        return None
    pair, left_out = Pair(base, head, facts), "a comparison" if first_run else "a first run"
    for rule in RULES:
        if rule.holds_in != left_out and (found := rule.test(pair)):
            return (Ruling() if found is True else found)._replace(rule=rule.name, is_excuse=rule.is_excuse)
    return None


def worsening(base: Score, head: Score, facts: Facts, *, first_run: bool = False) -> Ruling | None:
    """How `head` is worse than `base`, if it is. With the sides swapped, how it is better."""
    found = ruling(base, head, facts, first_run=first_run)
    return None if found is None or found.is_excuse else found


def rule_broken_by(head: Score) -> str:
    """Of a head that is held to its tolerance alone."""
    ideal = Score(within_tolerance=True, max_error=0, rms_error=0, outputs=1)
    # How it returns its result, and by which way, is a fault only as a change.
    found = worsening(ideal, head.model_copy(update={"wrapped": False, "fallback": None}), Facts(stated=True))
    return found.rule if found else "tolerance"


def severity(score: Score) -> int:
    return _SEVERITY.get(score.fault, 0)


def wrong_kinds(count: int) -> str:
    return f"a wrong kind of value (NaN, infinite or finite) in {counted(count, 'output')}"


def is_garbage(score: Score) -> bool:
    """So wrong that a further fault could not show."""
    mostly_gross = 2 * max(score.gross, score.wrong_kind) > score.outputs
    return score.fault not in (None, "mutation") and (score.max_error is None or mostly_gross)


def is_far_worse(base: Score, head: Score) -> bool:
    """By more than another order of evaluation could make it."""
    if severity(head) > severity(base) or _rejected(Pair(base, head, Facts())):
        return True
    grew = (head.max_error or 0) > T.far * max(base.max_error or 0, 1)
    exact = head.exact and base.max_error == 0
    return not head.within_tolerance and (exact or grew or head.wrong_kind > 2 * base.wrong_kind)
