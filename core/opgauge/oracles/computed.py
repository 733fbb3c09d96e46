"""An oracle that is a user's function, run in float64. Nothing is known of it but what it returns."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from opgauge.cases.case import Case
from opgauge.cases.dependence import depending_on
from opgauge.cases.input_classes import ORDINARY
from opgauge.cases.inputs import make_inputs
from opgauge.cases.oracle import Oracle
from opgauge.cases.patterns import least_unit
from opgauge.cases.trial import Trial, jittered_inputs
from opgauge.cases.variations import ordinary
from opgauge.errors import OpgaugeError
from opgauge.numerics import jitter
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, eps_of, is_inexact, is_narrow, precision, real_part, spacing, widened
from opgauge.numerics.sizes import usual_size
from opgauge.oracles.differences import is_cancelling, least_scale, numerical_gradients
from opgauge.oracles.directions import along_directions, directional_derivatives, is_projected
from opgauge.oracles.discontinuities import with_jumps
from opgauge.oracles.expecting import allowing_tf32, exactly, rough_unit, unaffected_by_flushing

_FEWER_JITTERS, _LARGE = 3, 2**18  # elements
_BATCH = 2**17  # elements of the draws that are asked for at once
_INEXACT_ORACLE = 4  # on float64 cases it errs about as much as the kernel
_CODE_STEPS = 8  # an integer that roundings move by less than this share of itself is a quantised value, and no index


class ComputedOracle(Oracle):
    @abstractmethod
    def dtypes_of(self, trial: Trial, values: Mapping[str, Array]) -> Mapping[str, str]:
        """That each result must have."""

    def comparable(self, trial: Trial, results: Mapping[str, Array]) -> Mapping[str, Array]:
        return results if self.has_autograd or not is_projected(trial.case) else along_directions(trial.case, results)

    @np.errstate(all="ignore")
    def expected(self, trial: Trial, *, rough: bool = False) -> dict[str, Expected]:
        case = trial.case
        if self.has_autograd or not case.gradient:
            return allowing_tf32(case, self._evaluated(trial, rough))
        forward = trial.changed(trial.inputs[:-1], gradient=())
        wide = [widened(each) if is_inexact(each.dtype.name) else each for each in forward.inputs]

        def outputs_at(position: int, points: Array) -> list[Array]:
            others = [np.broadcast_to(each[:1], (len(points), *each.shape[1:])) for each in wide]
            return list(self.evaluate(forward.case, [*others[:position], points, *others[position + 1 :]]).values())

        take = directional_derivatives if is_projected(case) else numerical_gradients
        gradients = take(trial, [each[0, ...] for each in wide], outputs_at, np.zeros((), bool))
        return allowing_tf32(case, self._evaluated(forward, rough) | gradients)

    def _evaluated(self, trial: Trial, rough: bool) -> dict[str, Expected]:
        case = trial.case
        values = self.evaluate(case, trial.inputs)
        kinds = self.dtypes_of(trial, values)
        # Beside a root the allowance for rounded inputs is as large as the result, and would hide any error.
        movements = {} if rough or case.values == "near_root" else self._movements(trial, values)
        on_nan = depending_on(trial, np.isnan) or {}
        has_infinity = any(np.isinf(each).any() for each in trial.inputs if is_inexact(each.dtype.name))
        found = {}
        for name, own in values.items():
            dtype, movement = kinds[name], movements.get(name, np.zeros(()))
            if not is_inexact(dtype):
                found[name] = _whole(dtype, own, movement)
                continue
            # What is no number although the inputs are lies outside the op's domain, or is where a formula gives out.
            scored = np.isfinite(own) | (np.isnan(own) & on_nan.get(name, False)) | (np.isinf(own) & has_infinity)
            size = np.abs(own)
            if name in case.call.gradient_names:
                scored = size < precision(dtype).largest / 4
                size = np.maximum(size, self._least_gradient(trial, name, own))
            else:
                movement = movement * _fineness(case, dtype)
            least = max(
                least_unit(case, trial.inputs), rough_unit(own, dtype) if rough else self._noise(trial, name, own)
            )
            unit = np.maximum(spacing(size, dtype), np.maximum(movement, least))
            unit = unit * _INEXACT_ORACLE if real_part(dtype) == "float64" else unit
            found[name] = Expected(dtype, own, unit, scored & unaffected_by_flushing(trial, own))
        return found

    @np.errstate(all="ignore")
    def with_jumps(self, trial: Trial, expected: Mapping[str, Expected]) -> Mapping[str, Expected]:
        own = trial if self.has_autograd else trial.changed(trial.inputs[: len(trial.case.operands)], gradient=())
        evaluated = {name: each for name, each in expected.items() if own is trial or not name.startswith("grad ")}
        return {**expected, **with_jumps(own, evaluated, partial(self._runs, own.case))}

    def _runs(self, case: Case, each_inputs: Iterable[Sequence[Array]]) -> Iterator[dict[str, Array]]:
        """Small ones go together, as further draws."""
        remaining = iter(each_inputs)
        while group := list(islice(remaining, max(1, _BATCH // max(case.size, 1)))):
            try:
                found = self.evaluate(
                    case, [np.concatenate(each) for each in zip(*group, strict=True)] if group[1:] else group[0]
                )
            except OpgaugeError:  # it refuses some such inputs, or its shapes follow the values
                yield from (run for inputs in group if group[1:] for run in self._runs(case, [inputs]))
                continue
            parts = {name: np.split(each, len(group)) for name, each in found.items()}
            yield from ({name: each[at] for name, each in parts.items()} for at in range(len(group)))

    def _movements(self, trial: Trial, values: Mapping[str, Array]) -> dict[str, Array]:
        """How far each result moves when the inputs are jittered by one rounding."""
        case, rng = trial.case, jitter.generator()
        scale = jitter.MAGNIFICATION if real_part(case.dtype) == "float64" else 1

        def runs(roundings: float, count: int) -> Iterator[dict[str, Array]]:
            return self._runs(case, (jittered_inputs(trial, rng, roundings) for _ in range(count)))

        found = jitter.movement(values, runs(scale / 2, jitter.DRAWS if case.size < _LARGE else _FEWER_JITTERS))
        whole = {name: each for name, each in values.items() if each.dtype.kind not in "fc"}
        found = {name: each if name in whole else each / scale for name, each in found.items()}
        if whole:  # an index or a flag that a few roundings can turn has no one right value
            further = jitter.movement(whole, runs(1.5 if is_narrow(case.dtype) else 4 * scale, 4))
            found |= {name: np.maximum(found[name], each) for name, each in further.items()}
        return found

    def _least_gradient(self, trial: Trial, name: str, gradient: Array) -> float:
        """Where an op saturates, its gradient is nothing but cancellation. It is set against the usual one there."""
        usual = 0.0
        if is_cancelling(trial.case):
            usual = self._usual_gradients(trial.case).get(name, 1)
        return least_scale(trial.case, gradient[np.isfinite(gradient)], usual)

    @cached_property
    def _usual_sizes(self) -> dict[object, dict[str, float]]:
        return {}

    def _usual_gradients(self, case: Case) -> dict[str, float]:
        key = (case.shapes, case.gradient, repr(case.all_keywords))
        if key not in self._usual_sizes:
            usual = ordinary(case)
            self._usual_sizes[key] = {
                name: usual_size(each) for name, each in self.evaluate(usual, make_inputs(usual)).items()
            }
        return self._usual_sizes[key]

    def _noise(self, trial: Trial, name: str, values: Array) -> float:
        """Plain code's own error, where terms cancel exactly, as in the gradient of a bias before a norm."""
        size = usual_size(values)
        plain = self.plain(trial) if values.size and size < 1e-8 and trial.case.values in ORDINARY else None
        if plain is None or name not in plain.arrays or plain.arrays[name].data.shape != values.shape:
            return 0
        noise = usual_size(plain.arrays[name].numbers() - values)
        return noise if size < 1e-6 * noise else 0


def _whole(dtype: str, values: Array, movement: Array) -> Expected:
    is_code = movement * _CODE_STEPS <= np.abs(values.astype(float))
    unit = np.broadcast_to(2 * movement + 1, values.shape)
    return exactly(dtype, values, is_code)._replace(unit=unit, any_width=True)


def _fineness(case: Case, dtype: str) -> float:
    """A float32 result of narrower inputs is held to its own precision, not to theirs."""
    coarsest = max(eps_of(each.dtype) for each in case.operands)
    return min(1, eps_of(dtype) / coarsest) if coarsest and real_part(dtype) != "float64" else 1
