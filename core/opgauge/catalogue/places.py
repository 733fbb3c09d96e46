"""Domains, and the places where an op is hard to get right."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opgauge.catalogue.definition import Input
from opgauge.numerics.formats import Precision

Places = Callable[[Precision], Sequence[float]]

ANY = Input()
WEIGHT = Input(values="normal")
POSITIVE = Input(fold=np.abs)
ABOVE_ONE = Input(fold=lambda x: 1 + np.abs(x))
ABOVE_MINUS_ONE = Input(fold=np.expm1)
WITHIN_ONE = Input(fold=lambda x: 0.98 * np.tanh(0.7 * x))
PROBABILITY = Input(fold=lambda x: 0.5 + 0.49 * np.tanh(0.7 * x))


def at(*points: float) -> Places:
    return lambda limits: points


def exponential_limits(*points: float, base: float = math.e) -> Places:
    """Where base**x overflows, turns subnormal and vanishes, on both sides of zero."""

    def places(limits: Precision) -> Sequence[float]:
        edges = [math.log(edge, base) for edge in (limits.largest, limits.smallest_normal, limits.smallest_subnormal)]
        edges.append(edges[0] + math.log(2, base))  # where cosh and sinh overflow
        return [*edges, *(-edge for edge in edges), *points]

    return places


def square_limits(limits: Precision) -> Sequence[float]:
    return [math.sqrt(limits.largest), math.sqrt(limits.smallest_normal), limits.largest, 1.0]


QUARTER_TURNS = at(*(turns * math.pi / 2 for turns in (-6, -2, -1, 1, 2, 3, 4, 6, 20, 201, 10_000)))
GAUSSIAN_TAILS = at(-38, -26, -13, -9, -6, -4, -3, 3, 4, 6, 9, 26)
HALVES = at(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1, -1, 2**11, 2**23, 2**24, 2**31, 2**52, 2**63)
