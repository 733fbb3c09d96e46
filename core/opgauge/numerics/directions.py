"""A few fixed directions, along which large gradients are compared. Reproducers carry these functions as source."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from opgauge.numerics.formats import Array


def directions(shape: tuple[int, ...]) -> Iterator[Array]:
    """Random signs everywhere; then only at the edges, where kernels slip most and a narrow dtype would hide it."""
    draw = np.random.RandomState(0)
    # Each edge twice: along one direction, wrong values cancel to within a 16-bit tolerance one time in twenty.
    parts: list[Any] = [...] * 4 + [(..., -1), 0, -1] * 2 if shape else [...] * 10
    for part in parts:
        direction = np.zeros(shape)
        direction[part] = draw.randint(2, size=np.shape(direction[part]), dtype=np.int8) * 2 - 1
        yield direction


@np.errstate(all="ignore")
def projected(gradient: Array) -> Array:
    wide = gradient.real.astype(float)
    return np.array([np.sum(wide * each) for each in directions(gradient.shape)])
