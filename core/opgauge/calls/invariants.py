"""The calls whose bits must be those of another. Reproducers carry these functions as source."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgauge.numerics.formats import Array


def other_batches(count: int, lengths: Sequence[int]) -> Iterator[tuple[str, Array]]:
    """From a batch of `count` rows, each with the words for it and the rows that it is made of."""
    for row in dict.fromkeys([0, count // 2, count - 1]) if count > 1 and 1 in lengths else ():
        yield "alone", np.array([row])
    for length in lengths:
        if length not in (1, count):
            yield f"in a batch of {length}", np.arange(length) % count
    for row in (0, count - 1) if count > 1 else ():
        yield "beside other values", np.full(count, row)


def shared_rows(
    results: Mapping[str, Array], others: Mapping[str, Array], rows: Array, count: int
) -> Iterator[tuple[str, Array, Array]]:
    """Of each result that has a part for each row: its name, what the other batch should have, and what it has."""
    for name, own in results.items():
        if name in others and own.shape[:1] == (count,) and others[name].shape == (len(rows), *own.shape[1:]):
            yield name, own[rows], others[name]
