"""Special functions, under their scipy.special names. SciPy has no extended precision, so float64 uses mpmath."""

import math
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
from scipy import special

from opgauge import dtypes
from opgauge.catalogue.definition import COMPOSED, CONDITIONED, opencl
from opgauge.catalogue.elementwise import binary, unary
from opgauge.catalogue.places import (
    ABOVE_MINUS_ONE,
    GAUSSIAN_TAILS,
    POSITIVE,
    PROBABILITY,
    WITHIN_ONE,
    at,
    exponential_limits,
)
from opgauge.numerics.formats import Array

_mp = mpmath.mp.clone()
_mp.prec = 72


def _to_mpf(value: np.longdouble) -> Any:
    numerator, denominator = value.as_integer_ratio()
    return _mp.ldexp(numerator, 1 - denominator.bit_length())


def _to_longdouble(value: Any) -> Any:
    fraction, exponent = _mp.frexp(value)
    leading = float(fraction)
    return np.ldexp(np.longdouble(leading) + float(fraction - leading), max(-20_000, min(exponent, 20_000)))


def _extended(
    double: Callable[[Array], Any], precise: Callable[[Any, float], Any], limit: float = math.inf
) -> Callable[[Array], Array]:
    """`double`, refined by `precise(x, estimate)` for longdouble. Past `limit` the estimate is already exact."""

    def reference(x: Array) -> Array:
        estimate = np.asarray(double(x.astype(np.float64)))
        if x.dtype != np.longdouble or not dtypes.HAS_EXTENDED_PRECISION:
            return estimate
        refined = estimate.astype(np.longdouble)
        chosen = np.isfinite(estimate) & (np.abs(x) < limit) & (x != 0)
        refined[chosen] = [
            _to_longdouble(precise(_to_mpf(value), float(guess)))
            for value, guess in zip(x[chosen], estimate[chosen], strict=True)
        ]
        return refined

    return reference


def _erfinv_step(x: Any, guess: float) -> Any:
    # One Newton step doubles the digits; near 1 the residual is formed from the tail.
    residual = _mp.erf(guess) - x if abs(x) < 0.5 else _mp.sign(x) * (1 - abs(x) - _mp.erfc(abs(guess)))
    return guess - residual * _mp.sqrt(_mp.pi) / 2 * _mp.exp(_mp.mpf(guess) ** 2)


def _ndtri_step(p: Any, guess: float) -> Any:
    if abs(guess) < 0.5:
        residual = _mp.erf(guess / _mp.sqrt(2)) / 2 - (p - 0.5)
    else:
        residual = _mp.ncdf(guess) - p if guess < 0 else 1 - p - _mp.ncdf(-guess)
    return guess - residual / _mp.npdf(guess)


def _log_gamma(x: Any, guess: float) -> Any:
    return _mp.loggamma(x) if x > 0 else _mp.log(abs(_mp.gamma(x)))


def _digamma(x: Any, guess: float) -> Any:
    return _mp.digamma(x) if x > 0 else _mp.digamma(1 - x) - _mp.pi * _mp.cospi(x) / _mp.sinpi(x)


def _scaled_bessel(scaled: Callable[[Array], Any]) -> Callable[[Array], Any]:
    # SciPy's unscaled forms overflow a little before their results do.
    def unscaled(x: Array) -> Any:
        half = np.exp(np.abs(x) / 2)
        return np.where(np.abs(x) > 1000, np.copysign(np.inf, scaled(np.sign(x))), scaled(x) * half * half)

    return unscaled


def _gammaln(x: Array) -> Any:
    # SciPy overflows on subnormals, and gives -inf at -inf where C99 has +inf.
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)), np.where(np.isinf(x), np.inf, special.gammaln(x)))


def sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _logit(p: Array) -> Any:
    return np.where(abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p) - np.log1p(-p))


def _log_of_rounded_odds(p: Array) -> Any:
    return np.log((p / (1 - p)).astype(np.float32).astype(p.dtype))


def _times(x: Array, logarithm: Array, y: Array) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm)


ndtr = _extended(special.ndtr, lambda x, _: _mp.ncdf(x), 40)
_DIGAMMA_ROOT = 1.4616321449683622
_POLES = at(-3, -2, -1, 1, _DIGAMMA_ROOT, 2, 35.04, 171.6)

OPS = [
    unary("erf", _extended(special.erf, lambda x, _: _mp.erf(x), 7), opencl(16), hard=GAUSSIAN_TAILS),
    unary("erfc", _extended(special.erfc, lambda x, _: _mp.erfc(x), 28), CONDITIONED, hard=GAUSSIAN_TAILS),
    unary("erfinv", _extended(special.erfinv, _erfinv_step), opencl(16)._replace(basis="OpenCL's limit for erf"),
          WITHIN_ONE, hard=at(-1, 1)),
    unary("ndtr", ndtr, CONDITIONED, hard=GAUSSIAN_TAILS),
    unary("ndtri", _extended(special.ndtri, _ndtri_step), CONDITIONED, PROBABILITY, hard=at(0.5, 1),
          roots=(0.5,)),
    unary("gamma", _extended(special.gamma, lambda x, _: _mp.gamma(x), 200), CONDITIONED, POSITIVE, hard=_POLES),
    unary("gammaln", _extended(_gammaln, _log_gamma), CONDITIONED, POSITIVE, hard=_POLES, roots=(1, 2)),
    unary("digamma", _extended(special.digamma, _digamma), CONDITIONED, POSITIVE, hard=_POLES,
          roots=(_DIGAMMA_ROOT,)),
    unary("i0", _extended(_scaled_bessel(special.i0e), lambda x, _: _mp.besseli(0, x)), CONDITIONED,
          hard=exponential_limits(8)),
    unary("i1", _extended(_scaled_bessel(special.i1e), lambda x, _: _mp.besseli(1, x)), CONDITIONED,
          hard=exponential_limits(8)),
    unary("expit", sigmoid, COMPOSED, hard=exponential_limits(-17, 17)),
    unary("logit", _logit, CONDITIONED, PROBABILITY, hard=at(0.5, 1), roots=(0.5,),
          wrong={"the logarithm of the odds, rounded first": _log_of_rounded_odds}),
    unary("entr", lambda x: np.where(x < 0, -np.inf, -_times(x, np.log(x), x)), COMPOSED, POSITIVE, hard=at(1)),
    binary("xlogy", lambda x, y: _times(x, np.log(y), y), COMPOSED, y=POSITIVE,
           wrong={"no guard for zero": lambda x, y: x * np.log(y)}),
    binary("xlog1py", lambda x, y: _times(x, np.log1p(y), y), COMPOSED, y=ABOVE_MINUS_ONE),
]  # fmt: skip
