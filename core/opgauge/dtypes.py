"""The dtypes that a case can have, by name."""

import importlib
from functools import cache
from typing import Any

import numpy as np

from opgauge.numerics.formats import Array, is_inexact, precision

FLOATS = ("float32", "float64", "float16", "bfloat16")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
BOOL = ("bool",)
REALS = FLOATS + INTEGERS
INEXACT = FLOATS + COMPLEX
NUMBERS = REALS + COMPLEX
ALL = NUMBERS + BOOL + FLOAT8

HAS_EXTENDED_PRECISION = np.finfo(np.longdouble).nmant > 60
ALIASES = {
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp32", "f32", "single"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    "c64": "complex64",
    "c128": "complex128",
}


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    scalar: type[np.generic] = getattr(_provider(name), name)
    return np.dtype(scalar)


def _provider(name: str) -> Any:
    # ml_dtypes takes most of a second to import, and most runs never need it.
    return importlib.import_module("ml_dtypes") if name in ("bfloat16", *FLOAT8) else np


def rounded(values: Array, name: str) -> Array:
    """`values` in the named dtype. Integers wrap, as they do in kernels."""
    values = np.asarray(values)
    if values.dtype == object and name != "bool":
        values = np.asarray(values % 2**64).astype(np.uint64)
    with np.errstate(all="ignore"):
        if values.dtype == np.longdouble and name != "float64":
            values = values.astype(np.float64)
        return values.astype(numpy_dtype(name), copy=False)


def flushed(array: Array, name: str) -> Array:
    """With a zero of the same sign for each subnormal."""
    if not is_inexact(name) or name in COMPLEX:
        return array
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(array) < precision(name).smallest_normal, array * array.dtype.type(0), array)
