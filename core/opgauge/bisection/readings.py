"""What one comparison says of a regression that is being traced."""

import math
from typing import Literal

from opgauge.records import Accuracy, CaseResult, Check, Latency, Score
from opgauge.verdicts.findings import latency_counts
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Facts

# `unsure` is worth another try; `untestable` is not.
Reading = Literal["good", "bad", "unsure", "untestable"]


def read(kind: Check, result: CaseResult | None, original: CaseResult | None = None) -> Reading:
    """`original` is the case as it was first seen to regress."""
    if result is None:
        return "untestable"
    if kind == "accuracy":
        return _read_accuracy(result, original.accuracy if original else None)
    return _read_latency(result, original.latency if original else None)


def grows_later(kind: Check, so_far: CaseResult | None, original: CaseResult) -> bool:
    """Whether the whole regression seems larger than the part that a culprit explains."""
    if so_far is None:
        return False
    if kind == "latency":
        part, whole = so_far.latency, original.latency
        return bool(part and whole and part.high and whole.low and whole.low > part.high)
    before, after = (each.accuracy and each.accuracy.head for each in (so_far, original))
    return bool(before and after and worsening(before, after, Facts()))


def _read_accuracy(result: CaseResult, original: Accuracy | None) -> Reading:
    accuracy = result.accuracy
    if accuracy is None:  # a timed case whose output needed no remark
        return "good"
    if accuracy.verdict in ("same", "improved"):
        return "good"
    if accuracy.verdict != "regressed":
        return "untestable"
    # A commit whose kernel does not even import says nothing of a rounding error that came before or after it.
    hides = original is not None and _no_values(accuracy.head) not in (None, _no_values(original.head))
    return "untestable" if hides else "bad"


def _no_values(score: Score | None) -> str | None:
    """Why there was nothing to score: the kind of fault, and of an exception its class."""
    if score is None:
        return "unsupported"
    if score.fault == "exception":
        return (score.detail or "").partition(":")[0]
    return score.fault if score.fault in ("crash", "timeout") else None


def _read_latency(result: CaseResult, original: Latency | None) -> Reading:
    latency = result.latency
    if latency is None or latency.base is None or latency.head is None:
        return "untestable"
    if original is None or original.verdict != "slower" or original.ratio is None:
        return "bad" if latency_counts(result) else "unsure" if latency.verdict == "unsure" else "good"
    if latency.verdict != "unsure":
        return "bad" if latency.verdict == "slower" else "good"
    # Too near the threshold for a verdict may still be plainly on one side of the regression.
    halfway = math.sqrt(original.ratio)
    return "bad" if (latency.low or 0) > halfway else "good" if (latency.high or math.inf) < halfway else "unsure"
