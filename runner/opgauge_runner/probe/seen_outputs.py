"""The few results worth judging, out of the thousands that one case gives while it is timed."""

from __future__ import annotations

import numpy as np

from opgauge.calls.results import Tensor
from opgauge.numerics.sizes import relative_distance
from opgauge_runner.probe.arguments import same_bits

Outputs = dict[str, Tensor]  # of one call


class SeenOutputs:
    """Keeps the first, the one farthest from it, and the latest that differed from it."""

    def __init__(self) -> None:
        self._kept: dict[str, Outputs] = {}
        self._greatest_distance = -1.0

    def see(self, outputs: Outputs) -> None:
        first = self._kept.get("first")
        if first is not None and _are_equal(first, outputs):
            return
        # A kernel may hand out one buffer every time.
        copy = {name: Tensor(dtype, data.copy()) for name, (dtype, data) in outputs.items()}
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
    pairs = zip(one.values(), other.values())
    return one.keys() == other.keys() and all(a.dtype == b.dtype and same_bits(a.data, b.data) for a, b in pairs)


def _distance(one: Outputs, other: Outputs) -> float:
    if one.keys() != other.keys():
        return np.inf
    pairs = [(each.numbers(), other[name].numbers()) for name, each in one.items()]
    has_other_kinds = any(a.shape == b.shape and (np.isfinite(a) != np.isfinite(b)).any() for a, b in pairs)
    return np.inf if has_other_kinds else max((relative_distance(*pair) for pair in pairs), default=0.0)
