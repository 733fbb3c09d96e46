"""The draws of a random op. Reproducers carry these functions as source."""

from __future__ import annotations

import sys

import numpy as np

from opgauge.numerics.formats import Array

# A random op is judged from this many calls, each cut down to about this many elements of each output.
SEEDS, MOST_SAMPLED = 65, 2**15


def seed(value: int) -> None:
    import random

    random.seed(value)
    np.random.seed(value)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(value)


def thinned(array: Array, numbers: Array | None = None) -> Array:
    """Of a large one, evenly spaced rows, and the smallest and the largest row wherever they lie.

    `numbers` are its values, where it holds their bits.
    """
    if array.size <= MOST_SAMPLED:
        return array
    rows = array.reshape(-1, array.shape[-1] if array.shape[-1] <= MOST_SAMPLED else 1)
    sizes = np.abs(array if numbers is None else numbers).reshape(rows.shape).sum(1, dtype=float)
    return np.concatenate([rows[:: -(-array.size // MOST_SAMPLED)], rows[[sizes.argmin(), sizes.argmax()]]])
