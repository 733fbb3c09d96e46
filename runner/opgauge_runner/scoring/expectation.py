"""What each output of a case should be, in which unit its error is measured, and whether it is scored at all."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.patterns import least_unit
from opgauge.cases.reference_values import bound_reference, evaluate, output_dtypes, over_draws, widened
from opgauge.catalogue.definition import Evaluation, OracleOutput
from opgauge.dtypes import Array
from opgauge_runner.scoring.baselines import unit_and_scored
from opgauge_runner.scoring.directions import directional_derivatives, is_projected
from opgauge_runner.scoring.gradients import numerical_gradients

JITTER_DRAWS = 6  # Gaussian; three draws of ±1 cancel too often
# float64 can resolve its own rounding only when that is magnified. An elementwise op is linear at that scale.
_MAGNIFICATION = 64
# A user's reference is float64, so on float64 cases it errs about as much as the kernel.
_INEXACT_REFERENCE = 4


class Expected(NamedTuple):
    dtype: str
    values: Array
    unit: Array
    scored: Array
    flat: bool = False  # it barely depends on the inputs

    def stored(self, values: Array) -> Array:
        """Wide values, as a kernel would return them."""
        if values.dtype == np.longdouble and not dtypes.is_inexact(self.dtype):
            values = np.vectorize(int, [object])(values)
        return dtypes.rounded(values, self.dtype)


def expect(case: Case, inputs: Sequence[Array], *, flushes: bool = False) -> list[Expected]:
    with np.errstate(all="ignore"):
        if case.op.signature:
            return [_of_oracle(case, each, inputs) for each in case.op.oracle(case, inputs)] if case.op.oracle else []
        wide = widened(case, inputs)
        undefined = _undefined(case, wide)
        if is_projected(case):
            return [Expected(*parts) for parts in directional_derivatives(case, inputs)]
        if case.gradient:
            return [Expected(*parts) for parts in numerical_gradients(case, inputs, undefined[0][0, ...])]
        outputs = canonical(case, evaluate(case, inputs))
        names = output_dtypes(case, outputs)
        floating = [dtypes.is_inexact(name) for name in names]
        needs_jitter = any(floating) and (case.op.conditioned or case.dtype in dtypes.COMPLEX)
        # Beside a root the allowance for rounded inputs is as large as the result, and would hide any error.
        needs_jitter = needs_jitter and case.values != "near_root"
        movements = _movements(case, wide, outputs) if needs_jitter else [np.zeros(())] * len(outputs)
        unflushed = _unaffected_by_flushing(case, outputs) if flushes else [np.True_] * len(outputs)
        scored = [kept & ~unscored for kept, unscored in zip(unflushed, cycle(undefined))]
        return [
            _floating(case, name, values, movement, kept, wide) if inexact else _exact(name, values, kept)
            for name, inexact, values, movement, kept in zip(names, floating, outputs, movements, scored, strict=True)
        ]


def _of_oracle(case: Case, output: OracleOutput, inputs: Sequence[Array]) -> Expected:
    unit, scored = unit_and_scored(case, output, inputs)
    if not dtypes.is_inexact(output.dtype):
        return _exact(output.dtype, output.values, scored)._replace(flat=output.flat)
    return Expected(output.dtype, output.values, unit, scored, output.flat)


def canonical(case: Case, outputs: list[Array]) -> list[Array]:
    return over_draws(case, partial(case.op.canonical, **case.all_keywords), outputs) if case.op.canonical else outputs


def _exact(name: str, values: Array, scored: Array) -> Expected:
    # Extended precision holds every 64-bit integer.
    exact = dtypes.rounded(values, name).astype(np.longdouble)
    return Expected(name, exact, np.ones(exact.shape), np.broadcast_to(scored, exact.shape))


def _floating(case: Case, name: str, values: Array, movement: Array, scored: Array, wide: Sequence[Array]) -> Expected:
    if dtypes.real_part(name) == "float64":
        values = values.astype(np.result_type(values, np.longdouble))
    size = np.abs(values)
    unit = np.maximum(dtypes.spacing(size, name), np.maximum(movement, least_unit(case, wide)))
    if case.op.normwise:
        within_matrix = tuple(range(wide[0].ndim - 2, unit.ndim))
        unit = np.broadcast_to(unit.max(axis=within_matrix, keepdims=True, initial=0), unit.shape)
    if case.values == "near_overflow":
        scored = scored & (np.maximum(np.abs(values.real), np.abs(values.imag)) < 0.99 * dtypes.precision(name).largest)
    elif case.dtype in dtypes.COMPLEX:
        scored = scored & (size < dtypes.precision(name).largest / 2)
    if case.op.reference_key:
        unit = unit * (_INEXACT_REFERENCE if dtypes.real_part(name) == "float64" else 1)
        if case.values == "masked":
            scored = scored & ~np.isnan(values)  # what a row with nothing visible gives is a convention
        elif all(np.isfinite(array).all() for array in wide):
            scored = scored & np.isfinite(values)  # the reference itself may have overflowed
    return Expected(name, values, unit, np.broadcast_to(scored, values.shape))


def _undefined(case: Case, wide: Sequence[Array]) -> list[Array]:
    """One mask for all outputs, or one for each."""
    rule = case.op.undefined
    if rule is None or not dtypes.is_inexact(case.dtype):
        return [np.zeros(1, bool)]
    call = bound_reference(case)
    evaluations = over_draws(case, lambda *inputs: rule(Evaluation(call, inputs, case.dtype, case.terms)), wide)
    return [np.atleast_1d(each) for each in evaluations]


def _movements(case: Case, wide: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
    """The RMS distance that each output moves when every input is jittered by one rounding."""
    scale = 1
    if dtypes.real_part(case.dtype) == "float64" and (case.op.family.elementwise or case.op.reference_key):
        scale = _MAGNIFICATION
        wide = [
            array.astype(complex if array.dtype.kind == "c" else float) if array.dtype.kind in "fc" else array
            for array in wide
        ]
        outputs = over_draws(case, bound_reference(case), wide)
    rng = np.random.Generator(np.random.SFC64(0))
    jitter = (
        partial(_jittered, rng, scale * dtypes.precision(case.dtype).eps / 2)
        if dtypes.is_inexact(case.dtype)
        else np.asarray
    )
    totals = [np.zeros(output.shape) for output in outputs]
    for _ in range(JITTER_DRAWS):
        moved = canonical(case, over_draws(case, bound_reference(case), [jitter(array) for array in wide]))
        for index, (output, other) in enumerate(zip(outputs, moved, strict=True)):
            if output.dtype.kind in "fc" and other.shape == output.shape:
                distance = np.abs(other - output)
                totals[index] = np.hypot(totals[index], np.where(np.isfinite(distance), distance, 0))
    return [total / (scale * JITTER_DRAWS**0.5) for total in totals]


def _jittered(rng: np.random.Generator, size: float, array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.asarray(_jittered(rng, size, array.real) + 1j * _jittered(rng, size, array.imag))
    if array.dtype.kind != "f":
        return array
    pool = _gaussians()
    if array.size < pool.size // 2:
        start = rng.integers(pool.size - array.size)
        noise = pool[start : start + array.size].reshape(array.shape)
    else:
        noise = rng.standard_normal(array.shape, np.float32)
    factor = np.multiply(noise, size, dtype=array.dtype)
    factor += 1
    return np.asarray(factor * array)


@cache
def _gaussians() -> Array:
    """Drawing them anew would cost more than most references."""
    return np.random.Generator(np.random.SFC64(1)).standard_normal(2**20, np.float32)


def _unaffected_by_flushing(case: Case, outputs: Sequence[Array]) -> list[Array]:
    if not dtypes.is_inexact(case.dtype):
        return [np.ones((), bool)] * len(outputs)
    limits = dtypes.precision(case.dtype)
    # Each of an output's terms may be lost, and that shows until the output is far above them.
    # float16's terms are computed in float32, so it is that type's subnormals that are lost.
    term = min(limits.smallest_normal, dtypes.precision("float32").smallest_normal)
    lost = max(limits.smallest_normal, term * case.terms / limits.eps if case.op.bound.grows else 0)
    return [~((output != 0) & (np.abs(output) < lost)) for output in outputs]
