"""A reproducer's title, and the error beyond which it says that the fault is there."""

import math

from opgauge.records import CaseResult
from opgauge.reporting.text import revision_label
from opgauge_runner.job_setup import Setup


def script_title(setup: Setup, result: CaseResult) -> str:
    return ascii(f"{result.id}: fails on {revision_label(setup.head.revision)}.")[1:-1]


def drift_limit_of(result: CaseResult) -> float:
    """Drift has no tolerance to leave, so the line is drawn between the two sides' errors."""
    accuracy = result.accuracy
    assert accuracy is not None
    base, head = accuracy.base, accuracy.head
    if accuracy.verdict != "regressed" or not (base and head and head.max_error) or base.max_error is None:
        return math.inf
    return float(f"{math.sqrt(max(base.max_error, 1) * max(head.max_error, 1)):.3g}")
