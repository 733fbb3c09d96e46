"""Measuring one call of an assertion: its error, the share of its tolerance that it uses, and whether it can fail."""

from __future__ import annotations

import hashlib
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opgauge.numerics.distances import Distance, distance, gaps, pooled
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import FORMATS, TORCH_TOLERANCES, Array, narrowest, spacing
from opgauge.numerics.sizes import median_size
from opgauge_runner.probe.testing.operands import ComparedValue, like, operand_pairs

_EXPECTED_NAMES = ("expect", "desired", "ref", "want", "golden", "truth")
_SHARE_OCTAVES = 32  # a share found by trial lies between 2^-32 and 2^32
_SHARE_TRIALS = 11  # which finds it to 2%
_SKETCHED = 8
_RESIDUAL_STEPS = 1000
_ENOUGH_TO_TELL_PRECISION = 8


class Tolerance(NamedTuple):
    rtol: float
    atol: float


class Assertion(NamedTuple):
    """It travels as JSON."""

    passed: bool
    dtype: str
    precision: str | None  # the format whose spacing is the unit of error
    precise_reference: bool  # the expected values are more precise than the actual ones
    distance: Distance
    tolerance: Tolerance | None
    zeros_pass: bool
    digest: str  # of the expected values
    sketch: list[float]  # a few of them
    shape: tuple[int, ...]
    actual_digest: str
    size: float  # of the expected values
    is_finite: bool  # all of them

    @classmethod
    def of(cls, fields: Sequence[Any]) -> Assertion:
        raw = cls(*fields)
        tolerance = raw.tolerance and Tolerance(*raw.tolerance)
        return raw._replace(distance=Distance(*raw.distance), tolerance=tolerance, shape=tuple(raw.shape))


@dataclass
class AssertionCall:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def __post_init__(self) -> None:
        is_built_in = inspect.isbuiltin(self.function)
        self._bound = inspect.signature(_allclose if is_built_in else self.function).bind(*self.args, **self.keywords)
        self._bound.apply_defaults()
        # A label may come first.
        self._compared = [name for name, each in self._bound.arguments.items() if not isinstance(each, str)][:2]
        if self._compared[0].lower().startswith(_EXPECTED_NAMES):
            self._compared.reverse()

    def measure(self, *, passed: bool) -> Assertion | None:
        """None where no numbers were compared."""
        pairs = list(operand_pairs(*(self._bound.arguments[name] for name in self._compared)))
        if not pairs:
            return None
        precision = narrowest(*(name for pair in pairs for name in (pair[0].dtype, _true_dtype(pair[1]))))
        stated = [self._tolerance(*pair) for pair in pairs]
        found = pooled([_distance(*pair, precision, rule) for pair, rule in zip(pairs, stated)])
        expected = np.concatenate([pair[1].values.reshape(-1) for pair in pairs])
        if stated[0] is None:
            zeros_pass = len(pairs) == 1 and self._passes(np.zeros_like(pairs[0][0].values))
            found = found._replace(share=self._share_by_trial(*pairs[0]) if len(pairs) == 1 else None)
        else:
            zeros_pass = all(
                rule and (np.abs(pair[1].values) * (1 - rule.rtol) <= rule.atol).all()
                for pair, rule in zip(pairs, stated)
            )
        actual, reference = pairs[0]
        finite = expected[np.isfinite(expected)].real
        return Assertion(
            passed=passed,
            dtype=actual.dtype,
            precision=precision,
            precise_reference=narrowest(_true_dtype(reference)) != precision,
            distance=found,
            tolerance=stated[0],
            zeros_pass=bool(zeros_pass and expected.any() and actual.values.any()),
            digest=_digest(expected),
            sketch=finite[:: max(finite.size // _SKETCHED, 1)].tolist(),
            shape=actual.values.shape,
            actual_digest=_digest(*(pair[0].values for pair in pairs)),
            size=median_size(expected),
            is_finite=finite.size == expected.size,
        )

    def _tolerance(self, actual: ComparedValue, expected: ComparedValue) -> Tolerance | None:
        origin = getattr(self.function, "__module__", None) or ""
        is_known = origin.startswith(("numpy.testing", "torch.testing._comp")) or origin in ("numpy", "torch")
        if not is_known or "rtol" not in self._bound.arguments:
            return None
        rtol, atol = (self._bound.arguments[name] for name in ("rtol", "atol"))
        if rtol is None:
            return Tolerance(*TORCH_TOLERANCES.get(narrowest(actual.dtype, expected.dtype) or "", (0, 0)))
        return Tolerance(float(np.max(rtol)), float(np.max(atol)))

    def _passes(self, values: Array) -> bool:
        stand_in = like(self._bound.arguments[self._compared[0]], values)
        if stand_in is None:
            return False
        changed = inspect.BoundArguments(self._bound.signature, self._bound.arguments.copy())
        changed.arguments[self._compared[0]] = stand_in
        try:
            self.function(*changed.args, **changed.kwargs)
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException:  # pytest.fail raises no Exception
            return False
        return True

    def _share_by_trial(self, actual: ComparedValue, expected: ComparedValue) -> float | None:
        """A comparison of the project's own has a rule of its own, so the error is scaled until the verdict turns."""
        gap = gaps(actual.values, expected.values)
        if not gap.any():
            return 0.0
        error = np.where(gap > 0, actual.values - expected.values, 0)
        low, high = -float(_SHARE_OCTAVES), float(_SHARE_OCTAVES)
        for _ in range(_SHARE_TRIALS):
            middle = (low + high) / 2
            passes = self._passes(actual.values + error * (2**middle - 1))
            low, high = (middle, high) if passes else (low, middle)
        return None if low == -_SHARE_OCTAVES else math.pow(2, -(low + high) / 2)


def _allclose(input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> None:
    """The signature of torch's, which Python cannot read."""


def _digest(*arrays: Array) -> str:
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


def _distance(
    actual: ComparedValue, expected: ComparedValue, precision: str | None, rule: Tolerance | None
) -> Distance:
    allowed = rule and rule.atol + rule.rtol * np.abs(expected.values)
    unit = _unit(expected.values, precision, rule) if precision else np.ones(expected.values.shape)
    return distance(actual.values, Expected("float64", expected.values, unit, np.ones(unit.shape, bool)), allowed)


def _unit(expected: Array, precision: str, rule: Tolerance | None) -> Array:
    """One ULP of each expected value; but one that is small by cancellation is only as exact as a typical one."""
    size = np.abs(expected)
    nonzero = size[np.isfinite(size) & (size > 0)]
    rtol, atol = rule or (0, math.inf)
    if nonzero.size:
        typical = float(np.median(nonzero))
        cancels = expected.dtype.kind == "c" or np.nanmin(expected) <= 0 <= np.nanmax(expected)
        floor = typical if cancels or (atol and not rtol) else min(typical, atol / rtol if atol else 0)
        return spacing(np.fmax(size, floor), precision)
    # A residual is compared with zero, and then only the tolerance tells the size of its terms.
    one = spacing(np.ones(size.shape), precision)
    return np.fmax(np.fmin(one, atol), atol / _RESIDUAL_STEPS) if 0 < atol < math.inf else one


def _true_dtype(expected: ComparedValue) -> str:
    """Tests often widen both sides before they compare them, which makes the expected values no more precise."""
    values = expected.values.reshape(-1).real[:4096]
    values = np.unique(values[np.isfinite(values) & (values != np.rint(values))])
    if values.size >= _ENOUGH_TO_TELL_PRECISION:
        fractions = np.frexp(values)[0]
        for name in ("bfloat16", "float16", "float32"):
            scaled = np.ldexp(fractions, FORMATS[name].fraction_bits + 1)
            # Rounding sets the last bit of half of all values; round numbers leave it clear.
            if (scaled == np.rint(scaled)).all():
                return name if np.mean(scaled % 2) > 0.2 else expected.dtype
    return expected.dtype
