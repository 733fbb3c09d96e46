"""What a user's function is like, learnt by watching it on a small call."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from opgauge import dtypes
from opgauge.calls.call import Signature
from opgauge.cases.case import Case
from opgauge.cases.inputs import make_inputs
from opgauge.cases.trial import Trial, jittered_inputs
from opgauge.cases.variations import with_gradient
from opgauge.errors import OpgaugeError
from opgauge.numerics import jitter
from opgauge.numerics.formats import Array, eps_of
from opgauge.numerics.sizes import usual_size
from opgauge.suite.roots import roots_of
from opgauge_runner.oracles.functions import FunctionOracle, values_of


@dataclass
class Habits:
    written: tuple[int, ...] = ()
    returns: bool = True
    resets: bool = False  # a module whose output depends on earlier calls
    random: bool = False
    has_floats: bool = True
    no_gradient: str = ""
    elementwise: bool = False
    flat: bool = False  # its results barely depend on its inputs
    roots: tuple[float, ...] = ()
    entered: set[tuple[str, int]] = field(default_factory=set)  # the functions that it ran, by file and line
    digests: list[str] = field(default_factory=list)  # of its results, which stand for the data files that it reads

    def signature(self, bare: Signature) -> Signature:
        module = bare.module and bare.module._replace(resets=self.resets)
        return bare._replace(module=module, written=self.written, returns=self.returns, random=self.random)


def survey(oracle: FunctionOracle, cases: Sequence[Case], *, thorough: bool) -> Habits:
    """`cases` are one call with each set of keywords. Raises OpgaugeError if the function takes none of them."""
    habits, taken, errors = Habits(), [], []
    for case in cases:
        try:
            _watch(oracle, Trial.of(case, 0), habits)
            taken.append(case)
        except OpgaugeError as error:
            errors.append(error)  # its own cases will say so
    if not taken:
        raise errors[0]
    case = _with_habits(taken[0], habits)
    if (
        oracle.has_autograd
        and habits.has_floats
        and (backward := with_gradient(case)).gradient
        and case.dtype in dtypes.FLOATS
    ):
        try:
            oracle.evaluate(replace(backward, origin="moved"), make_inputs(replace(backward, draws=1)))
        except OpgaugeError as error:
            habits.no_gradient = str(error)
    if thorough and not habits.random:
        with suppress(OpgaugeError), np.errstate(all="ignore"):  # it refuses other values, so it does look at them
            habits.elementwise = all(_is_elementwise(_with_habits(each, habits)) for each in taken)
            habits.flat = _is_flat(case)
        is_plain = habits.elementwise and len(case.operands) == 1 and not (case.op.inputs[0].form or habits.written)
        habits.roots = roots_of(case) if is_plain and case.op.space else ()
    return habits


def _with_habits(case: Case, habits: Habits) -> Case:
    assert case.op.signature is not None
    return replace(case, op=replace(case.op, signature=habits.signature(case.op.signature)._replace(random=False)))


def _watch(oracle: FunctionOracle, trial: Trial, habits: Habits) -> None:
    def run(seed: int) -> dict[str, Array]:
        return values_of(oracle.run(_with_habits(trial.case, habits), trial.inputs, seed=seed))

    first = oracle.run(trial.case, trial.inputs, seed=0, traced=True)
    habits.written = tuple(sorted({*habits.written, *first.changed}))
    habits.returns = bool(first.arrays)
    steps = first.trace.steps if first.trace else {}
    habits.entered |= {(file, -before) for file, own in steps.items() for before, _, _ in own if before < 0}
    values = run(0)
    if trial.case.op.signature and trial.case.op.signature.module and _differ(values, run(0)):
        habits.resets = True
        values = run(0)
    if not values:
        raise OpgaugeError(f"{oracle.what} returns nothing, and writes to no argument")
    habits.random |= _differ(values, run(1))
    habits.has_floats = any(each.dtype.kind in "fc" for each in values.values())
    habits.digests += [] if habits.random else [xxhash.xxh3_64_hexdigest(each.tobytes()) for each in values.values()]


def _differ(one: Mapping[str, Array], other: Mapping[str, Array]) -> bool:
    """By more than the order of a parallel sum explains."""
    return one.keys() != other.keys() or any(
        each.shape != other[name].shape
        or not np.allclose(each, other[name], rtol=0, atol=1e-9 * usual_size(each), equal_nan=True)
        for name, each in one.items()
    )


def _is_elementwise(case: Case) -> bool:
    """A result stays the same in another place and in other company."""
    if len(set(case.shapes)) > 1 or math.prod(case.shapes[0]) < 8:
        return False
    inputs, others = make_inputs(case), make_inputs(replace(case, values="normal"), 1)
    order = np.random.default_rng(0).permutation(inputs[0].size)
    kept = np.arange(order.size) % 2 == 0
    moved = [
        np.where(kept, own.flat[order], other.reshape(-1)).reshape(own.shape)
        for own, other in zip(inputs, others, strict=True)
    ]
    before, after = (case.op.oracle.evaluate(case, each) for each in (inputs, moved))
    if any(each.shape != inputs[0].shape for each in (*before.values(), *after.values())):
        return False
    return not _differ(
        {name: each.flat[order[kept]] for name, each in before.items()},
        {name: each.reshape(-1)[kept] for name, each in after.items()},
    )


def _is_flat(case: Case) -> bool:
    """Whether a kernel that ignores its inputs could pass."""
    if all(role.draw for role in case.op.arguments):
        return False
    trial, oracle = Trial.of(case, 0), case.op.oracle
    first = oracle.evaluate(case, trial.inputs)
    others = [replace(case, values=values) for values in ("normal", "positive")]
    noise = jitter.distances(first, oracle.evaluate(case, jittered_inputs(trial, jitter.generator(), 1)))
    for other in (oracle.evaluate(each, make_inputs(each, 1)) for each in others):
        for name, own in first.items():
            if name not in other or other[name].shape != own.shape:
                return False
            # Closer than a kernel's own rounding can be told from.
            rtol, atol = (eps_of(case.dtype), 2 * usual_size(noise[name])) if own.dtype.kind in "fc" else (0, 0)
            if not np.isclose(other[name], own, rtol, atol, equal_nan=True).all():
                return False
    # With integers or float8 it may follow those, which a stub does not know.
    is_one_value = all(
        np.allclose(each, each.flat[0], rtol=eps_of(case.dtype), atol=1e-9) for each in first.values() if each.size
    )
    return any(each.size for each in first.values()) and (
        is_one_value or all(each.dtype in dtypes.INEXACT for each in case.operands)
    )
