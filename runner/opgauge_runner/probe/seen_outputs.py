"""The few outputs worth judging, out of the thousands that one case gives while it is timed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opgauge_runner.probe.arguments import same_bits
from opgauge_runner.probe.wire import Tensor

Outputs = Sequence[Tensor]  # of one call


class SeenOutputs:
    """Keeps the first, the one farthest from it, and the latest that differed from it."""

    def __init__(self) -> None:
        self._kept: dict[str, Outputs] = {}
        self._greatest_distance = -1.0

    def see(self, outputs: Outputs) -> None:
        first = self._kept.get("first")
        if first is not None and _are_equal(first, outputs):
            return
        copy = [Tensor(dtype, data.copy()) for dtype, data in outputs]  # a kernel may hand out one buffer every time
        if first is None:
            self._kept["first"] = copy
        elif (distance := _distance(first, copy)) > self._greatest_distance:
            self._kept["farthest"], self._greatest_distance = copy, distance
        elif not _are_equal(self._kept["farthest"], copy):
            self._kept["latest"] = copy

    @property
    def kept(self) -> list[Outputs]:
        return list(self._kept.values())


def _are_equal(one: Outputs, other: Outputs) -> bool:
    return len(one) == len(other) and all(a.dtype == b.dtype and same_bits(a.data, b.data) for a, b in zip(one, other))


def _distance(one: Outputs, other: Outputs) -> float:
    """The largest difference, as a share of the largest value of its array."""
    if [(dtype, data.shape) for dtype, data in one] != [(dtype, data.shape) for dtype, data in other]:
        return np.inf
    greatest = 0.0
    for a, b in zip(map(_values, one), map(_values, other)):
        finite = np.isfinite(a)
        if (finite != np.isfinite(b)).any():
            return np.inf
        if finite.any():
            a, b = a[finite], b[finite]
            with np.errstate(over="ignore"):
                greatest = max(greatest, float(np.abs(a - b).max() / (np.abs(a).max() or 1)))
    return greatest


def _values(tensor: Tensor) -> np.ndarray:
    """The 8-bit floats stay as their bits, which tell a gross difference from a slight one well enough."""
    data = np.atleast_1d(tensor.data)
    if tensor.dtype == "bfloat16":
        data = (data.astype(np.uint32) << 16).view(np.float32)
    return data.astype(np.result_type(data.dtype, np.float32))
