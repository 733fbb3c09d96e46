"""Tolerances: ULP bounds, rtol and atol, and the rules of established test harnesses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.catalogue.definition import CONDITIONED
from opgauge.numerics.formats import TORCH_TOLERANCES, Array, is_inexact, is_narrow, real_part

# The reference is not exact, and a narrow result may have been rounded through float32 first.
_SLACK_ULP = 2.0**-8
GRADIENT_ULP = 64.0


class Compared(NamedTuple):
    """Flat arrays, in a precision wider than `dtype`, the output's."""

    actual: Array
    expected: Array
    unit: Array  # one ULP, or what stands for it in an op that accumulates
    dtype: str


@dataclass(frozen=True)
class Ulp:
    limit: float

    def allowance(self, compared: Compared) -> Array:
        return np.asarray(compared.unit * (self.limit + _SLACK_ULP))

    def __str__(self) -> str:
        return f"{self.limit:.3g} ULP"


@dataclass(frozen=True)
class Allclose:
    rtol: float
    atol: float
    equal_nan: bool = True
    rounds_reference: bool = True  # harnesses mostly hold their expected values in the output's dtype

    def allowance(self, compared: Compared) -> Array:
        return np.asarray(self.atol + self.rtol * np.abs(compared.expected))

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


@dataclass(frozen=True)
class Ascend:
    """One number is the absolute limit, the relative limit and the share of outputs that may miss."""

    limit: float
    guard: float

    def allowance(self, compared: Compared) -> Array:
        return np.asarray(self.limit * np.maximum(1, np.abs(compared.expected)))

    def __str__(self) -> str:
        return f"Ascend's rule at {self.limit:g}"


@dataclass(frozen=True)
class PaddleGradient:
    limit: float
    double: bool = False

    def allowance(self, compared: Compared) -> Array:
        size = np.abs(compared.expected)
        if not self.double:
            return np.asarray(self.limit * np.where(size < 1e-3, 1, size))
        scaled: Array = np.select([size < 1e-10, size <= 1e-8, size <= 1e-6], [1e-3, size * 1e4, size * 1e2], size)
        return self.limit * scaled

    def __str__(self) -> str:
        return f"Paddle's gradient rule at {self.limit:g}"


@dataclass(frozen=True)
class TvmGradient:
    """On the L2 distance of the whole gradient."""

    def allowance(self, compared: Compared) -> Array:
        return np.full(compared.expected.shape, 0.01 * compared.expected.size**0.5 + 0.1 * _length(compared.expected))

    def __str__(self) -> str:
        return "TVM's gradient rule"


@dataclass(frozen=True)
class Sqnr:
    """For a lossy op: the ratio of the whole output's power to that of its error, in decibels."""

    decibels: float
    as_ratio: bool = False  # the user stated it as a relative L2 error

    def allowance(self, compared: Compared) -> Array:
        """The RMS error that it allows."""
        rms = _length(compared.expected[np.isfinite(compared.expected)]) / max(compared.expected.size, 1) ** 0.5
        return np.full(compared.expected.shape, rms * 10 ** (-self.decibels / 20))

    def __str__(self) -> str:
        return f"relative L2 error {10 ** (-self.decibels / 20):.3g}" if self.as_ratio else f"{self.decibels:g} dB"


Criterion = Ulp | Allclose | Ascend | PaddleGradient | TvmGradient | Sqnr


def sqnr(actual: Array, expected: Array) -> float:
    """In decibels, within what float64 can tell."""
    finite = np.isfinite(expected)
    noise, signal = _length(actual[finite] - expected[finite]), _length(expected[finite])
    with np.errstate(all="ignore"):
        return (
            float(np.clip(np.nan_to_num(20 * np.log10(np.divide(signal, noise)), nan=-320), -320, 320))
            if noise
            else 320
        )


def _length(values: Array) -> float:
    return float(np.sqrt(np.sum(np.abs(values) ** 2)))


def passes(criterion: Criterion, compared: Compared) -> bool:
    actual, expected = compared.actual, compared.expected
    if isinstance(criterion, Ascend):
        return _passes_ascend(criterion, compared)
    if isinstance(criterion, Sqnr):
        return sqnr(actual, expected) >= criterion.decibels
    if isinstance(criterion, TvmGradient):
        return not actual.size or _length(actual - expected) <= criterion.allowance(compared)[0]
    if isinstance(criterion, Allclose) and criterion.rounds_reference and is_inexact(compared.dtype):
        expected = dtypes.rounded(expected, compared.dtype).astype(expected.dtype)
    close = np.abs(actual - expected) <= criterion.allowance(compared._replace(expected=expected))
    close = (close & np.isfinite(expected)) | (actual == expected)
    if not isinstance(criterion, Allclose) or criterion.equal_nan:
        close |= np.isnan(actual) & np.isnan(expected)
    return bool(close.all())


def _passes_ascend(criterion: Ascend, compared: Compared) -> bool:
    if compared.dtype == "bool":  # the original cannot fail here, through a slip that is not worth copying
        return bool(np.array_equal(compared.actual, compared.expected))
    # The harness computes in the tensors' own dtype, where integers wrap and small halves vanish.
    actual, expected = (dtypes.rounded(values, compared.dtype) for values in (compared.actual, compared.expected))
    distance = np.abs(actual - expected)
    relative = distance / (np.maximum(np.abs(actual), np.abs(expected)) + criterion.guard)
    allowed_misses = distance.size * criterion.limit
    return any(np.count_nonzero(~(errors <= criterion.limit)) <= allowed_misses for errors in (distance, relative))


def _both(limit: float, equal_nan: bool = True) -> Allclose:
    return Allclose(limit, limit, equal_nan)


# By the real dtype of the output; "" is for all others.
_PROFILES: Mapping[str, Mapping[str, Criterion]] = {
    "torch": {**{name: Allclose(*each, False) for name, each in TORCH_TOLERANCES.items()}, "": _both(0, False)},
    "numpy": {"": Allclose(1e-7, 0)},
    "ascend": {"float16": Ascend(1e-3, 6e-8), "": Ascend(1e-4, 1e-9)},
    "paddle": {
        "float64": Allclose(1e-5, 0, False),
        "complex128": _both(1e-5, False),
        "float16": _both(1e-3, False),
        "bfloat16": _both(1e-2, False),
        "": _both(1e-5, False),
    },
    "paddle-ipu": {"float16": Allclose(1e-3, 1e-3, False, False), "": Allclose(1e-6, 1e-10, False)},
    "tvm": {"": _both(1e-7)},
    "jax": {
        "float64": _both(1e-15),
        "float32": _both(1e-6),
        "float16": _both(1e-3),
        "bfloat16": _both(1e-2),
        **dict.fromkeys(dtypes.FLOAT8, _both(1e-1)),
        "": Allclose(1e-7, 0),  # a tolerance of 0 is not passed on, so NumPy's default applies
    },
    "onnx": {"bool": _both(0), "": Allclose(1e-3, 1e-7)},
}
_GRADIENT_PROFILES: Mapping[str, Mapping[str, Criterion]] = {
    "torch": {"float64": Allclose(1e-3, 1e-5, False)},  # gradcheck, which is meant for float64 alone
    "paddle": {
        "float64": PaddleGradient(1e-7, double=True),
        "bfloat16": _both(1e-2, False),
        "": PaddleGradient(0.005),
    },
    "tvm": {"": TvmGradient()},
    "jax": {"float64": _both(1e-5), "float32": _both(2e-3), "float16": _both(1e-2), "": _both(1e-1)},
}
# Limits in ULP: OpenCL float32, OpenCL float16, CUDA float32. CUDA counts from the rounded result, so 0.5 is added.
_PUBLISHED_ULP: Mapping[str, tuple[float, float, float]] = {
    **dict.fromkeys(("add", "subtract", "multiply"), (0.5, 0.5, 0)),
    **dict.fromkeys(("exp", "exp2", "log10"), (3, 2, 2)),
    **dict.fromkeys(("expm1", "log", "log2"), (3, 2, 1)),
    **dict.fromkeys(("sin", "cos", "cosh"), (4, 2, 2)),
    **dict.fromkeys(("tanh", "atan"), (5, 2, 2)),
    **dict.fromkeys(("sinh", "acos"), (4, 2, 3)),
    "divide": (2.5, 0.5, 0),
    "sqrt": (3, 0.5, 0),
    "rsqrt": (2, 1, 2),
    "log1p": (2, 2, 1),
    "pow": (16, 4, 8),
    "tan": (5, 2, 4),
    "asin": (4, 2, 4),
    "atan2": (6, 2, 3),
    "erf": (16, 4, 2),
    "erfc": (16, 4, 4),
}
PROFILE_NAMES = ("default", *_PROFILES, "opencl", "cuda")

Tolerance = str | Ulp | Allclose | Sqnr


def criterion_for(tolerance: Tolerance, case: Case, dtype: str, *, gradient: bool) -> Criterion:
    """For one result of that dtype. Where a profile is silent, the default holds."""
    if case.values == "near_root" and not case.op.domain.is_known and isinstance(tolerance, str | Ulp):
        return Ulp(math.inf)  # nothing says that a user's op owes relative accuracy there, but it may not lose any
    if not isinstance(tolerance, str):
        return tolerance if is_inexact(dtype) else Ulp(0)
    for profiles in (_GRADIENT_PROFILES, _PROFILES) if gradient else (_PROFILES,):
        table = profiles.get(tolerance, {})
        for key in (dtype, real_part(dtype), ""):
            if key in table:
                return table[key]
    if not is_inexact(dtype):
        return Ulp(0)
    if gradient:
        return Ulp(8 if is_narrow(dtype) else GRADIENT_ULP)
    return _published(tolerance, case.op.oracle.formula, dtype) or Ulp(_default_limit(case, dtype))


def is_stated(tolerance: Tolerance, case: Case) -> bool:
    """Whether the suite's own tolerance holds for the case. A profile that is silent on it leaves the default."""
    criterion = partial(criterion_for, case=case, dtype=case.dtype, gradient=bool(case.gradient))
    return tolerance != "default" and (not isinstance(tolerance, str) or criterion(tolerance) != criterion("default"))


def _published(profile: str, op: str, dtype: str) -> Ulp | None:
    if op not in _PUBLISHED_ULP:
        return None
    single, half, cuda = _PUBLISHED_ULP[op]
    limits = {
        ("opencl", "float32"): single,
        ("opencl", "float64"): 0.5 if op in ("divide", "sqrt") else single,
        ("opencl", "float16"): half,
        ("cuda", "float32"): cuda + 0.5,
    }
    return Ulp(limits[profile, dtype]) if (profile, dtype) in limits else None


def _default_limit(case: Case, dtype: str) -> float:
    bound = case.op.oracle.bound
    if case.dtype in dtypes.COMPLEX and not bound.grows and (bound.ulp or case.op.domain.algebraic):
        bound = CONDITIONED  # a complex function is a formula of several real ones
    return bound.limit(dtype, case.terms)


def searched_tolerance(tolerance: Tolerance) -> Tolerance:
    """A lossy op's noise follows its sizes and, with few outputs, chance."""
    return Sqnr(tolerance.decibels / 3) if isinstance(tolerance, Sqnr) else tolerance
