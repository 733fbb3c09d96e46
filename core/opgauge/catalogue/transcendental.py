"""Roots, exponentials, logarithms and trigonometry."""

from typing import Any

import numpy as np

from opgauge.catalogue import places
from opgauge.catalogue.definition import CONDITIONED, opencl
from opgauge.catalogue.elementwise import binary, unary
from opgauge.catalogue.places import ABOVE_MINUS_ONE, ABOVE_ONE, POSITIVE, WITHIN_ONE, at, exponential_limits
from opgauge.dtypes import INEXACT
from opgauge.numerics.formats import Array


def _log1p(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's complex log1p forms 1 + x, which loses a tiny real part.
    near_zero = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2
    return np.where(abs(x) < 0.5, near_zero, np.log(abs(1 + x))) + 1j * np.arctan2(x.imag, 1 + x.real)


_ODD: dict[str, Any] = {"dtypes": INEXACT, "signed_zero": True}
_EDGES = at(-1, 1)

OPS = [
    unary("sqrt", np.sqrt, opencl(3), POSITIVE, algebraic=True, **_ODD),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), opencl(2), POSITIVE),
    unary("cbrt", np.cbrt, opencl(2)),
    binary("hypot", np.hypot, opencl(4), hard=places.square_limits),
    unary("exp", np.exp, opencl(3), dtypes=INEXACT, hard=exponential_limits()),
    unary("exp2", np.exp2, opencl(3), hard=exponential_limits(base=2)),
    unary("expm1", np.expm1, opencl(3), hard=exponential_limits(), **_ODD),
    unary("log", np.log, opencl(3), POSITIVE, algebraic=True, dtypes=INEXACT, hard=at(1), roots=(1,)),
    unary("log2", np.log2, opencl(3), POSITIVE, dtypes=INEXACT, hard=at(1, 2, 0.5), roots=(1,)),
    unary("log10", np.log10, opencl(3), POSITIVE, dtypes=INEXACT, hard=at(1, 10), roots=(1,)),
    unary("log1p", _log1p, opencl(2), ABOVE_MINUS_ONE, hard=at(-1, -0.5, 1), **_ODD),
    binary("logaddexp", np.logaddexp, CONDITIONED, hard=exponential_limits()),
    unary("sin", np.sin, opencl(4), hard=places.QUARTER_TURNS, **_ODD),
    unary("cos", np.cos, opencl(4), dtypes=INEXACT, hard=places.QUARTER_TURNS),
    unary("tan", np.tan, opencl(5), hard=places.QUARTER_TURNS, **_ODD),
    unary("asin", np.arcsin, opencl(4), WITHIN_ONE, hard=_EDGES, **_ODD),
    unary("acos", np.arccos, opencl(4), WITHIN_ONE, dtypes=INEXACT, hard=_EDGES, roots=(1,)),
    unary("atan", np.arctan, opencl(5), hard=_EDGES, **_ODD),
    binary("atan2", np.arctan2, opencl(6), signed_zero=True, wrong={"one quadrant": lambda y, x: np.arctan(y / x)}),
    unary("sinh", np.sinh, opencl(4), hard=exponential_limits(), **_ODD),
    unary("cosh", np.cosh, opencl(4), dtypes=INEXACT, hard=exponential_limits()),
    unary("tanh", np.tanh, opencl(5), hard=exponential_limits(-9, 0.5, 9, 19), **_ODD),
    unary("asinh", np.arcsinh, opencl(4), hard=places.square_limits, **_ODD),
    unary("acosh", np.arccosh, opencl(4), ABOVE_ONE, dtypes=INEXACT, hard=places.square_limits, roots=(1,)),
    unary("atanh", np.arctanh, opencl(5), WITHIN_ONE, hard=_EDGES, **_ODD),
]
