"""Steps in a series of times that were not measured in pairs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_SHORTEST_LEVEL = 4  # fewer points at a new level could be a busy afternoon
_LEAST_CHANGE = 0.03
_PENALTY = 6  # times the variance and the log of the length
_LEAST_NOISE = 0.002


class Shift(NamedTuple):
    start: int  # the first point at the new level
    before: float
    after: float


def find_shifts(seconds: Sequence[float]) -> list[Shift]:
    if len(seconds) < 2 * _SHORTEST_LEVEL:
        return []
    # They take a second to import, which starting the service should not.
    import ruptures
    from scipy.ndimage import median_filter

    logs = np.log(seconds)
    # From the differences between neighbours, which a step or an outlier barely moves.
    noise = max(float(np.quantile(np.abs(np.diff(logs)), 0.7)) / 1.47, _LEAST_NOISE)
    level = median_filter(logs, size=2 * _SHORTEST_LEVEL - 1, mode="mirror")
    tamed = np.where(np.abs(logs - level) > 3 * noise, level, logs)
    # It may find a shorter level, which is dropped below. Held to the shortest, it would move a step near either end.
    search = ruptures.KernelCPD(kernel="linear", min_size=_SHORTEST_LEVEL // 2).fit((tamed - tamed.mean()) / noise)
    ends = [0, *search.predict(pen=_PENALTY * math.log(max(len(logs), 50)))]
    levels = [math.exp(np.median(logs[start:end])) for start, end in pairwise(ends)]
    return [
        Shift(int(index), before, after)
        for index, (before, after) in zip(ends[1:], pairwise(levels), strict=False)
        if abs(math.log(after / before)) > math.log(1 + _LEAST_CHANGE)
        and _SHORTEST_LEVEL <= index <= len(logs) - _SHORTEST_LEVEL
    ]
