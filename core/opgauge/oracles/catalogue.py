"""The catalogue's references as oracles, each evaluated in a precision wider than the case's."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from typing import Any

import numpy as np

from opgauge import dtypes
from opgauge.calls.naming import named_arrays
from opgauge.calls.results import Results
from opgauge.cases.case import Case
from opgauge.cases.op import Domain, Op
from opgauge.cases.oracle import Oracle
from opgauge.cases.patterns import least_unit
from opgauge.cases.trial import Trial
from opgauge.catalogue.definition import Definition, Evaluation, Reference
from opgauge.catalogue.formulas import FORMULAS
from opgauge.catalogue.ops import CATALOGUE
from opgauge.errors import OpgaugeError
from opgauge.numerics import jitter
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, is_inexact, precision, real_part, spacing, widened
from opgauge.oracles.differences import numerical_gradients
from opgauge.oracles.directions import along_directions, directional_derivatives, is_projected
from opgauge.oracles.expecting import allowing_tf32, exactly, output_dtypes, rough_unit, unaffected_by_flushing


@cache
def framework_op(name: str) -> Op:
    """The framework's own op of that name."""
    return op_of(CatalogueOracle(CATALOGUE[name]))


def op_of(oracle: "CatalogueOracle") -> Op:
    own = oracle.definition
    switches = [each for each in own.variants if all(value is None or value is True for value in each.values())]
    switches = [each for each in switches if not each.keys() & set(own.untimed)]
    domain = Domain(
        True,
        own.classes,
        own.patterns,
        own.hard,
        own.roots,
        own.pointless,
        own.algebraic,
        own.depends_on_order,
        switches,
        own.undefined is not None,
        not own.needs_dtype,
    )
    inputs = tuple(
        replace(role, name=name) for role, name in zip(own.inputs, FORMULAS[own.name].arguments, strict=True)
    )
    return Op(
        own.name, oracle, own.family, inputs, own.dtypes, domain, own.keywords, own.variants, own.result, own.operator,
        own.has_gradient,
    )  # fmt: skip


def needs_extended_precision(case: Case) -> bool:
    return bool(case.op.oracle.formula) and any(real_part(operand.dtype) == "float64" for operand in case.operands)


class CatalogueOracle(Oracle):
    def __init__(
        self, definition: Definition, plain: Callable[[Trial], Results | None] | None = None, plain_name: str = ""
    ) -> None:
        """For a kernel, `plain` runs the framework's own op."""
        self.definition, self._plain, self.plain_name = definition, plain, plain_name
        self.key = self.formula = definition.name
        self.bound = definition.bound

    def plain(self, trial: Trial) -> Results | None:
        return self._plain(trial) if self._plain else None

    def evaluate(self, case: Case, inputs: Sequence[Array]) -> dict[str, Array]:
        return self._named(case, self._canonical(case, self._outputs(case, self._widened(case, inputs))))

    def comparable(self, trial: Trial, results: Mapping[str, Array]) -> Mapping[str, Array]:
        case = trial.case
        outputs = {name: array for name, array in results.items() if name not in case.call.gradient_names}
        if self.definition.canonical and outputs:
            wide = [array.astype(np.result_type(array, float)) for array in outputs.values()]
            results = {**results, **dict(zip(outputs, self._canonical(case, wide), strict=True))}
        return along_directions(case, results) if self._is_projected(case) else results

    def expected(self, trial: Trial, *, rough: bool = False) -> dict[str, Expected]:
        case, found = trial.case, dict[str, Expected]()
        with np.errstate(all="ignore"):
            wide = self._widened(case, trial.inputs)
            undefined = self._undefined(case, wide)
            if case.op.signature or not case.gradient:
                found |= self._forward(trial, wide, undefined, rough)
            if case.gradient:
                point, at = [array[0, ...] for array in wide], partial(self._outputs_at, case, wide)
                take = directional_derivatives if self._is_projected(case) else numerical_gradients
                found |= take(trial, point, at, undefined[0][0, ...])
        return allowing_tf32(case, found)

    def _is_projected(self, case: Case) -> bool:
        """The catalogue's own shapes were chosen to be affordable element by element."""
        affordable = [setting.shapes for setting in self.definition.family.gradients if setting.worth_compiling]
        return is_projected(case) and case.shapes not in affordable

    def _widened(self, case: Case, inputs: Sequence[Array]) -> list[Array]:
        extended, wide = needs_extended_precision(case), []
        for operand, role, array in zip(case.operands, case.op.inputs, inputs, strict=False):
            if operand.dtype in dtypes.COMPLEX:
                wide.append(array.astype(np.clongdouble if extended else np.complex128))
            elif is_inexact(operand.dtype):
                wide.append(array.astype(np.longdouble if extended else np.float64))
            elif operand.dtype != "bool" and role.follows_case and not role.draw:
                wide.append(array.astype(object))  # Python's integers never wrap
            else:
                wide.append(array)
        return wide

    def _bound(self, case: Case) -> Reference:
        extra = {"within": case.dtype} if self.definition.needs_dtype else {}
        return partial(self.definition.reference, **case.all_keywords, **extra)

    def _outputs(self, case: Case, wide: Sequence[Array]) -> list[Array]:
        try:
            return _over_draws(case, self._bound(case), wide)
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            raise OpgaugeError(f"the case {case.id} has no reference value: {error}") from error

    def _named(self, case: Case, outputs: list[Array]) -> dict[str, Array]:
        return named_arrays(outputs, case.call.returned)

    def _canonical(self, case: Case, outputs: list[Array]) -> list[Array]:
        choose = self.definition.canonical
        return _over_draws(case, partial(choose, **case.all_keywords), outputs) if choose else outputs

    def _outputs_at(self, case: Case, wide: Sequence[Array], position: int, points: Array) -> list[Array]:
        """With each of the points in the place of one input."""
        if not (self.definition.stacks and len(case.shapes[0]) > 1 and all(map(math.prod, case.shapes))):
            others = [np.broadcast_to(each[:1], (len(points), *each.shape[1:])) for each in wide]
            return self._outputs(case, [*others[:position], points, *others[position + 1 :]])
        first, keywords = [each[0, ...] for each in wide], dict(case.all_keywords)
        rank = max(each.ndim for each in first)
        if "axis" in keywords:
            axes = np.arange(rank) if keywords["axis"] is None else np.array(keywords["axis"])
            keywords["axis"] = tuple(axes % rank - rank) if axes.ndim else int(axes) % rank - rank
        stack = points.reshape(len(points), *(1,) * (rank + 1 - points.ndim), *points.shape[1:])
        results = _as_outputs(self.definition.reference(*first[:position], stack, *first[position + 1 :], **keywords))
        alone = self._outputs(case, [each[:1] for each in wide])
        return [np.broadcast_to(each, (len(points), *own.shape[1:])) for each, own in zip(results, alone, strict=True)]

    def _undefined(self, case: Case, wide: Sequence[Array]) -> list[Array]:
        """One mask for all outputs, or one for each."""
        rule, call = self.definition.undefined, self._bound(case)
        if rule is None or not is_inexact(case.dtype):
            return [np.zeros(1, bool)]
        masks = _over_draws(case, lambda *inputs: rule(Evaluation(call, inputs, case.dtype, case.terms)), wide)
        return [np.atleast_1d(each) for each in masks]

    def _forward(self, trial: Trial, wide: list[Array], undefined: list[Array], rough: bool) -> dict[str, Expected]:
        case = trial.case
        outputs = self._named(case, self._canonical(case, self._outputs(case, wide)))
        kinds = dict(zip(outputs, output_dtypes(case, list(outputs.values())), strict=True))
        is_conditioned = any(map(is_inexact, kinds.values())) and (
            self.bound.conditioned or case.dtype in dtypes.COMPLEX
        )
        # Beside a root the allowance for rounded inputs is as large as the result, and would hide any error.
        needs_jitter = is_conditioned and is_inexact(case.dtype) and case.values != "near_root" and not rough
        movements = self._movements(case, wide, outputs) if needs_jitter else {}
        found = {}
        for (name, values), unscored in zip(outputs.items(), cycle(undefined)):
            scored = np.broadcast_to(~unscored, values.shape)
            if not is_inexact(kinds[name]):
                found[name] = exactly(kinds[name], values, scored)
                continue
            least = np.maximum(movements.get(name, 0), rough_unit(values, kinds[name]) if rough else 0)
            found[name] = self._floating(trial, kinds[name], values, least, scored)
        return found

    def _floating(self, trial: Trial, dtype: str, values: Array, least: Array, scored: Array) -> Expected:
        case = trial.case
        if real_part(dtype) == "float64":
            values = values.astype(np.result_type(values, np.longdouble))
        size = np.abs(values)
        unit = np.maximum(spacing(size, dtype), np.maximum(least, least_unit(case, trial.inputs)))
        if self.definition.normwise:
            within_matrix = tuple(range(trial.inputs[0].ndim - 2, unit.ndim))
            unit = np.broadcast_to(unit.max(axis=within_matrix, keepdims=True, initial=0), unit.shape)
        if case.values == "near_overflow":
            scored = scored & (np.maximum(np.abs(values.real), np.abs(values.imag)) < 0.99 * precision(dtype).largest)
        elif case.dtype in dtypes.COMPLEX:
            scored = scored & (size < precision(dtype).largest / 2)
        scored = scored & unaffected_by_flushing(trial, values)
        return Expected(dtype, values, unit, scored, signed_zero=self.definition.signed_zero)

    def _movements(self, case: Case, wide: Sequence[Array], outputs: dict[str, Array]) -> dict[str, Array]:
        def at(inputs: Sequence[Array]) -> dict[str, Array]:
            return self._named(case, self._canonical(case, self._outputs(case, inputs)))

        scale = 1
        if real_part(case.dtype) == "float64" and case.op.family.elementwise:  # extended precision would be slow
            scale, wide = jitter.MAGNIFICATION, [widened(each) if each.dtype.kind in "fc" else each for each in wide]
            outputs = at(wide)
        rng, size = jitter.generator(), scale * precision(case.dtype).eps / 2
        runs = (at([jitter.jittered(rng, each, size) for each in wide]) for _ in range(jitter.DRAWS))
        return {name: each / scale for name, each in jitter.movement(outputs, runs).items()}


def _over_draws(case: Case, function: Reference, wide: Sequence[Array]) -> list[Array]:
    """Each of the function's outputs, with the draws along a leading axis."""
    with np.errstate(all="ignore"):
        if case.op.family.elementwise:
            rank = max(array.ndim for array in wide)
            aligned = [np.expand_dims(array, tuple(range(1, 1 + rank - array.ndim))) for array in wide]
            return _as_outputs(function(*aligned))
        results = [_as_outputs(function(*[array[draw, ...] for array in wide])) for draw in range(len(wide[0]))]
    return [np.stack(output) if len(output) > 1 else output[0][None] for output in zip(*results, strict=True)]


def _as_outputs(result: Any) -> list[Array]:
    # A bare Python integer may be too large for any dtype.
    results = result if isinstance(result, tuple | list) else [result]
    return [np.array(each, object) if type(each) is int else np.asarray(each) for each in results]
