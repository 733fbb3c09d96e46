"""How far values are from what was expected. It runs inside a revision's environment, so it needs NumPy alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LARGEST = 1e30  # figures are capped, so that their squares stay finite
# Significant bits, and the exponent of the smallest normal number.
FORMATS = {
    "float8_e5m2": (3, -14),
    "float8_e4m3fn": (4, -6),
    "bfloat16": (8, -126),
    "float16": (11, -14),
    "float32": (24, -126),
    "float64": (53, -1022),
}
# The rtol and atol of torch.testing.assert_close.
TORCH_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
_REAL_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


class Distance(NamedTuple):
    outputs: int = 0
    wrong_kind: int = 0  # NaN, infinite or finite where something else was expected
    max_error: float = 0.0  # in units
    squares: float = 0.0
    max_absolute_error: float = 0.0
    share: float | None = None  # of the tolerance, where that is known
    worst: str = ""


def float_format(dtype: str) -> str | None:
    """The key in FORMATS; None for integers and bools."""
    name = _REAL_PARTS.get(dtype, dtype)
    return name if name in FORMATS else "float64" if "float" in name or "complex" in name else None


def narrowest(*dtypes: str) -> str | None:
    return min(filter(None, map(float_format, dtypes)), key=lambda name: FORMATS[name], default=None)


def spacing(size: Array, precision: str | None) -> Array:
    if precision is None:
        return np.ones(size.shape)
    bits, least = FORMATS[precision]
    return np.asarray(np.ldexp(1.0, np.frexp(np.fmax(np.nan_to_num(size), 2.0**least))[1] - bits))


def widened(values: Array) -> Array:
    return values.astype(complex if values.dtype.kind == "c" else float)


def gaps(actual: Array, expected: Array) -> Array:
    """The absolute errors; NaN for a value of the wrong kind."""
    with np.errstate(all="ignore"):
        alike = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        finite = np.isfinite(actual) & np.isfinite(expected)
        return np.where(alike, 0, np.where(finite, np.abs(actual - expected), np.nan))


def distance(actual: Array, expected: Array, unit: Array, allowed: Array | None) -> Distance:
    """Of wide arrays of one shape. An output whose unit is infinite has no right value, and is passed over."""
    scored = np.isfinite(unit)
    gap = np.where(scored, gaps(actual, expected), 0)
    wrong = np.isnan(gap)
    gap = np.where(wrong, 0, gap)
    with np.errstate(all="ignore"):
        errors = np.fmin(gap / unit, LARGEST)
        shares = None if allowed is None else np.where(gap == 0, 0, np.fmin(gap / allowed, LARGEST))
    worst = ""
    if wrong.any() or gap.any():
        beyond = shares is not None and shares.max() > 1
        flat = int(np.argmax(wrong if wrong.any() else shares if beyond and shares is not None else errors))
        index = [int(each) for each in np.unravel_index(flat, gap.shape)]
        worst = f"got {actual.flat[flat]:.9g}{f' at {index}' if index else ''}, expected {expected.flat[flat]:.9g}"
    return Distance(
        int(scored.sum()),
        int(wrong.sum()),
        float(errors.max(initial=0)),
        float(np.square(errors).sum()),
        float(np.fmin(gap[errors > 1], LARGEST).max(initial=0)),
        None if shares is None else float(shares.max(initial=0)),
        worst,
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
    )
