"""The errors of a result as a few figures, which add up over its parts and over calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opgauge.numerics.errors import LARGEST_ERROR, Expected, errors_of
from opgauge.numerics.formats import Array, Shape


class Distance(NamedTuple):
    outputs: int = 0
    wrong_kind: int = 0  # NaN, infinite or finite where something else was expected
    max_error: float = 0.0  # in units
    squares: float = 0.0
    max_absolute_error: float = 0.0
    share: float | None = None  # of the tolerance, where that is known
    worst: str = ""
    gross: int = 0


def gaps(actual: Array, expected: Array) -> Array:
    """The absolute errors; NaN for a value of the wrong kind."""
    with np.errstate(all="ignore"):
        alike = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        finite = np.isfinite(actual) & np.isfinite(expected)
        return np.where(alike, 0, np.where(finite, np.abs(actual - expected), np.nan))


@np.errstate(all="ignore")
def distance(
    actual: Array, expected: Expected, allowed: Array | None = None, *, start: int = 0, whole: Shape | None = None
) -> Distance:
    """`allowed` is each element's absolute error. The arrays may be those of a `whole` result from `start` on."""
    if not actual.size:
        return Distance(share=None if allowed is None else 0.0)
    if expected.values.dtype.kind == "c":  # which of its parts is infinite or NaN is free
        expected = expected._replace(scored=expected.scored & (np.isfinite(actual) | np.isfinite(expected.values)))
    errors = errors_of(actual, expected)
    ulp, wrong_kind = errors.ulp.reshape(-1), int(np.count_nonzero(errors.wrong_kind))
    flat, share = int(ulp.argmax()), None
    largest = float(ulp[flat])
    if allowed is not None:
        shares = np.where(errors.ulp > 0, np.fmin(errors.ulp * expected.unit / allowed, LARGEST_ERROR), 0)
        share = float(shares.max())
        flat = int(shares.argmax()) if share > 1 else flat
    flat = int(errors.wrong_kind.argmax()) if wrong_kind else flat
    index = [int(each) for each in np.unravel_index(start + flat, actual.shape if whole is None else whole)]
    got, right = (each.flat[flat].item() for each in (actual, expected.values))
    return Distance(
        int(np.count_nonzero(expected.scored)),
        wrong_kind,
        largest,
        float(np.einsum("i,i", ulp, ulp)),  # not BLAS, whose threads would spin between the blocks of a result
        # A large output's last bit says nothing of a fault's size.
        float(np.fmin(np.fmax.reduce(errors.ulp * expected.unit * (errors.ulp > 1), None, initial=0), LARGEST_ERROR)),
        share,
        f"got {got:.9g}{f' at {index}' if index else ''}, expected {right:.9g}" if wrong_kind or largest else "",
        int(np.count_nonzero(errors.gross)),
    )


def pooled(parts: Sequence[Distance]) -> Distance:
    shares = [part.share for part in parts if part.share is not None]
    lead = max(parts, key=lambda part: (part.wrong_kind > 0, max(part.share or 0, 1), part.max_error))
    return Distance(
        sum(part.outputs for part in parts),
        sum(part.wrong_kind for part in parts),
        max(part.max_error for part in parts),
        sum(part.squares for part in parts),
        max(part.max_absolute_error for part in parts),
        max(shares, default=None),
        lead.worst,
        sum(part.gross for part in parts),
    )
