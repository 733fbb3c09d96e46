"""From the errors of a layer's tensors to the one score that the layer is judged by.

A layer answers for what its own code computes: its outputs, the inputs that it hands to its children, and likewise
backwards. Each of those is a check of its own, so that a large harmless error in one cannot hide a fault in another.
"""

from collections.abc import Mapping
from typing import NamedTuple

from opgauge.numerics.formats import is_narrow, precision
from opgauge.records import Fault, Score
from opgauge.scoring.faults import WRONG_VALUES
from opgauge.thresholds import PERFECT_RMS
from opgauge.units import format_ulp
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Facts

LAYER_FACTS = Facts(accumulates=True, costly=True)
_NO_DIGIT = 0.25  # as a relative error
_NOISE = 0.05
_USUAL_MAXIMUM = 4  # ULP, where the RMS error is 1
_BIASED_BELOW_ULP = 2  # larger errors show as drift


class Errors(NamedTuple):
    """Of one tensor, over all calls of its layer."""

    rms: float  # in ULP; of exact values, the percentage that differs
    max: float
    relative: float
    outputs: int
    wrong_kind: int = 0
    exact: bool = False
    worst: str = ""
    bias: float | None = None


Checks = Mapping[str, Errors]  # of one layer, by what the tensor is to it


def slack(dtype: str) -> int:
    """How many times the yardstick's error is tolerated. Narrow dtypes are summed in float32, so order is moot."""
    return 4 if is_narrow(dtype) else 32


def gross_share(dtype: str) -> float:
    """The relative error beyond which a layer computes another function, and not merely with another precision."""
    return max(2**-8, 32 * precision(dtype).eps)


def is_gross(errors: Errors, dtype: str) -> bool:
    return errors.relative > gross_share(dtype)


def exceeds(errors: Errors, yardstick: Errors | None, dtype: str) -> bool:
    """Without a yardstick, by as much as if it were perfect."""
    rms, largest = (yardstick.rms, yardstick.max) if yardstick else (0, 0)
    if errors.wrong_kind:
        return True
    if errors.exact:
        # A few of many choices between near ties may flip.
        return errors.rms > max(3 * rms, 200 / errors.outputs if errors.outputs > 16 else 0, 1)
    return errors.rms > slack(dtype) * max(rms, 1) or errors.max > slack(dtype) * max(largest, _USUAL_MAXIMUM)


def score_of(what: str, errors: Errors, yardstick: Errors | None, dtype: str) -> Score:
    """The yardstick is what a right layer gives: the baseline's, the base's, or that of ideal arithmetic."""
    fault: Fault | None = None
    symptom = None
    if exceeds(errors, yardstick, dtype):
        fault = "nonfinite" if errors.wrong_kind else "tolerance"
        symptom = "NaN or infinity" if errors.wrong_kind else WRONG_VALUES if errors.exact else format_ulp(errors.max)
    # Exact values have no drift: they are out of tolerance, or they are not.
    rms, largest = (0.0, 0.0) if errors.exact and not fault else (errors.rms, errors.max)
    return Score(
        within_tolerance=fault is None,
        max_error=float(f"{largest:.4g}"),
        rms_error=float(f"{rms:.4g}"),
        outputs=errors.outputs,
        wrong_kind=errors.wrong_kind,
        gross=errors.outputs if fault and errors.relative > _NO_DIGIT else 0,
        bias=round(errors.bias, 3) if errors.bias and errors.rms < _BIASED_BELOW_ULP else None,
        exact=errors.exact,
        fault=fault,
        symptom=symptom,
        detail=f"its {what}: {errors.worst}" if errors.worst else None,
    )


def is_noise(yardstick: Errors | None) -> bool:
    """Where the right value is zero by cancellation, as for the gradient of a bias before a norm, all are wrong."""
    return yardstick is not None and not yardstick.exact and yardstick.relative > _NOISE and yardstick.rms > 32


def most_telling(scores: Mapping[str, tuple[Score | None, Score]]) -> str:
    """Of a layer's checks, each with the score that the head is held to: the one that got worst, else the largest."""

    def telling(what: str) -> tuple[bool, bool, int, float]:
        before, head = scores[what]
        was, now = (before and before.rms_error) or 0, head.rms_error or 0
        is_worse = bool(before and worsening(before, head, LAYER_FACTS))
        size = now / max(was, PERFECT_RMS) if is_worse else max(now, was)
        return is_worse, head.fault is not None, head.wrong_kind, size

    return max(scores, key=telling)


def layers_that_grew(base: Mapping[str, list[float]], head: Mapping[str, list[float]]) -> list[str]:
    """From each layer's own seconds in several runs; most growth first.

    Disturbances only add time, so even the head's best run must be slower than the base's usual one.
    """
    growth = {}
    for layer in base.keys() & head.keys():
        usual = sorted(base[layer])[len(base[layer]) // 2]
        if min(head[layer]) > 1.15 * usual:
            growth[layer] = min(head[layer]) - usual
    largest = max(growth.values(), default=0)
    return sorted((layer for layer in growth if growth[layer] >= largest / 5), key=lambda layer: -growth[layer])
