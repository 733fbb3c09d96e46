"""The floating formats: their precision and range, and the spacing of their values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class Precision(NamedTuple):
    fraction_bits: int
    eps: float
    smallest_subnormal: float
    smallest_normal: float
    largest: float


def _format(bits: int, least_exponent: int, largest: float) -> Precision:
    return Precision(bits, 2.0**-bits, 2.0 ** (least_exponent - bits), 2.0**least_exponent, largest)


FORMATS = {
    "float8_e5m2": _format(2, -14, 57344.0),
    "float8_e4m3fn": _format(3, -6, 448.0),
    "bfloat16": _format(7, -126, (2 - 2.0**-7) * 2.0**127),
    "float16": _format(10, -14, 65504.0),
    "float32": _format(23, -126, (2 - 2.0**-23) * 2.0**127),
    "float64": _format(52, -1022, (2 - 2.0**-52) * 2.0**1023),
}
# The rtol and atol of torch.testing.assert_close.
TORCH_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}
_REAL_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def is_narrow(dtype: str) -> bool:
    """Whether kernels are expected to compute in float32 and round once."""
    return dtype in FORMATS and FORMATS[dtype].fraction_bits < 23


def real_part(dtype: str) -> str:
    return _REAL_PARTS.get(dtype, dtype)


def precision(dtype: str) -> Precision:
    return FORMATS[real_part(dtype)]


def narrowest(*dtypes: str) -> str | None:
    """The key in FORMATS of the least precise; None for integers and bools. One that it lacks counts as float64."""
    names = [real_part(each) if real_part(each) in FORMATS else "float64" for each in dtypes if is_inexact(each)]
    return min(names, key=lambda name: FORMATS[name].fraction_bits, default=None)


def eps_of(dtype: str) -> float:
    """0 for integers and bools."""
    return precision(dtype).eps if is_inexact(dtype) else 0.0


def spacing(magnitude: Array, dtype: str) -> Array:
    """The gap between neighbouring values of the dtype at each magnitude, which may be held in a wider type."""
    limits = precision(dtype)
    _, exponent = np.frexp(np.clip(magnitude, limits.smallest_normal, limits.largest))
    return np.asarray(np.ldexp(magnitude.dtype.type(limits.eps / 2), exponent))


@np.errstate(invalid="ignore")  # an example's empty buffer may hold a signalling NaN
def widened(values: Array) -> Array:
    return values.astype(complex if values.dtype.kind == "c" else float, copy=False)


def decoded(dtype: str, data: Array) -> Array:
    """As numbers that NumPy can compute with, from the bits of a format that it lacks."""
    if dtype == "bfloat16":
        return (data.astype(np.uint32) << 16).view(np.float32)
    if not dtype.startswith("float8"):
        return data
    bits, limits, codes = FORMATS[dtype].fraction_bits, FORMATS[dtype], np.arange(128)
    exponents, fractions = codes >> bits, codes % (1 << bits) * limits.eps
    sizes = np.ldexp(fractions + (exponents > 0), np.maximum(exponents - 1, 0)) * limits.smallest_normal
    beyond = sizes > limits.largest
    sizes[beyond] = np.where(fractions[beyond] == 0, np.inf, np.nan)
    return np.asarray(np.concatenate([sizes, -sizes]).astype(np.float32)[data])
