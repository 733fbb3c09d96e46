"""Holding a kernel that has no base to its bar: the errors that plain code makes on the same inputs."""

from collections.abc import Sequence
from typing import Literal

from opgauge.dtypes import is_narrow
from opgauge.records import Score
from opgauge.units import counted, format_ulp
from opgauge.verdicts.accuracy import MOST_SEEDS, NO_VALUES, WRONG_VALUES, confirmation, worsening
from opgauge.verdicts.scores import Bar, CaseInfo, Facts

_GROSS_FACTOR = 16
# In ULP. A fused op rounds once, and no formula of several steps is that good: softmax through logsumexp has an RMS
# error of 2 to 5 in float32, and attention with its scores in bfloat16 has 1.1. The mildest real faults begin near 10.
_LOWEST_BAR, _LOWEST_NARROW_BAR = 2.0, 0.5


def standing(case: CaseInfo, bars: Sequence[Bar], seeds: int) -> Literal["clear", "open", "confirmed", "refuted"]:
    """Whether the head falls short, by the `seeds` so far. A seed on which it did plainly well has no bar."""
    pairs, facts = [_pair(case, bar) for bar in bars], _facts(case)
    found = worsening(*pairs[0], facts)
    if not found or not found.by_chance:
        return "confirmed" if found else "clear"
    state = confirmation(pairs + [(pairs[0][0],) * 2] * (seeds - len(bars)), facts)
    return "confirmed" if state == "open" and seeds >= MOST_SEEDS else state


def shortfall(bar: Bar) -> str:
    """In words, for a head that falls short."""
    own, head = bar.own, bar.head
    if head.fault not in (None, "tolerance") or head.symptom == WRONG_VALUES or own.rms_error is None:
        return head.detail or ""
    rms, largest = (format_ulp(each or 0) for each in (head.rms_error, head.max_error))
    figures = f"RMS error {rms} and maximum {largest}, where {bar.name} has {format_ulp(own.rms_error)}"
    figures += f" and {format_ulp(own.max_error or 0)}"
    # A baseline's bar stands in place of the default tolerance, which the detail ends with.
    detail = (head.detail or "").partition("; allowed ")[0] if bar.decides else head.detail
    return "; ".join(filter(None, [detail, figures]))


def shared(bar: Bar, head: Score) -> str | None:
    """What a head that meets its bar still gets wrong, since the bar does too."""
    if head.fault is None:
        return None
    if bar.wrong:
        return f"shared with {bar.name}, which gets {counted(bar.wrong, 'output')} wrong"
    is_error = head.fault in ("tolerance", "nonfinite")
    return f"shared with {bar.name}" if bar.own.fault and not (bar.decides and is_error) else None


def unjudged(bar: Bar) -> str:
    if bar.wrong or bar.own.fault:
        return f"the fault is shared with {bar.name}, and so gross that no other could show"
    return f"{bar.name} gives no number to hold it to"


def _facts(case: CaseInfo) -> Facts:
    return case.facts._replace(literal=False, pooled=False)


def _pair(case: CaseInfo, bar: Bar) -> tuple[Score, Score]:
    """The two scores as those of a base and a head, for the rules of a comparison."""
    # A constant that is rounded otherwise moves the mean error, and is no fault in a first run.
    own, head = (score.model_copy(update={"bias": None}) for score in (bar.own, bar.head))
    if own.fault in (*NO_VALUES, "shape") and head.fault != own.fault:
        own = Score(within_tolerance=True, max_error=0, rms_error=0)  # with nothing to show, it excuses nothing
        return own, head if head.fault else own
    if head.fault not in (None, "tolerance") or head.symptom == WRONG_VALUES:
        return own, head
    if not bar.decides:
        return own, head if head.fault else own
    # Right formulas cancel in different places, and extreme inputs magnify that: exp(x - logsumexp(x)) is 400 ULP off
    # at 1,000. So there a kernel must lose about half of its digits. In a derivative nothing bounds it.
    keeps_half = 3 * (head.max_error or 0) * case.eps**0.5 < 1
    if not case.ordinary and (keeps_half or case.kind == "gradients"):
        return own, own
    far = (head.max_error or 0) > _GROSS_FACTOR * max(own.max_error or 0, 1)
    least = _LOWEST_NARROW_BAR if is_narrow(case.dtype) else _LOWEST_BAR
    own = own.model_copy(update={"within_tolerance": True, "rms_error": max(own.rms_error or 0, least)})
    return own, head.model_copy(update={"within_tolerance": not far})
