"""A lossy op's noise: over the whole result, and by rows and columns, in which one that is lost would drown."""

import math

import numpy as np

from opgauge.cases.tolerances import Sqnr, sqnr
from opgauge.numerics.errors import Errors, Expected
from opgauge.numerics.formats import Array


def sqnr_of(errors: Errors) -> float:
    judged = errors.expected.scored & ~errors.wrong_kind
    return round(sqnr(errors.actual[judged], errors.expected.values[judged]), 2)


def lost_slice(actual: Array, expected: Expected, allowed: Sqnr) -> str | None:
    """The row or column that has under half of the allowed decibels, by more than chance explains."""
    if actual.ndim < 3 or not actual.size:
        return None
    judged = expected.scored & np.isfinite(expected.values) & np.isfinite(actual)
    signal, noise = (np.where(judged, np.abs(each), 0) ** 2 for each in (expected.values, actual - expected.values))
    for kind, axis in (("row", -1), ("column", -2)):
        own, errors = signal.mean(axis), noise.mean(axis)
        # A quiet row gets as much noise as the others, where they share a scale.
        decibels = 10 * np.log10(np.maximum(own, own.mean()) / errors)
        tail = (math.log(own.size) + 10) / actual.shape[axis]
        chance = 10 * math.log10(1 + 2 * tail**0.5 + 2 * tail) + 3
        at = np.unravel_index(np.nan_to_num(decibels, nan=np.inf).argmin(), decibels.shape)
        if decibels[at] < min(allowed.decibels / 2, allowed.decibels - chance):
            place = [int(each) for each in at[1:]]
            return f"the {kind} {place} has {decibels[at]:.1f} dB; allowed {allowed} over the whole"
    return None
