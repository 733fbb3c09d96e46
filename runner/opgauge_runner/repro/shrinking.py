"""The search for a smaller trial that still shows a fault."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from opgauge import dtypes
from opgauge.calls import layouts
from opgauge.calls.layouts import CONTIGUOUS
from opgauge.cases.trial import Trial
from opgauge.numerics.formats import Array

Places = list[tuple[int, int]]  # operand and axis
_MOST_TRIES = 1500
_SINGLY_BELOW = 24  # an axis this short is also thinned one element at a time


def shrink(trial: Trial, fails: Callable[[Trial], bool], *, most_tries: int = _MOST_TRIES) -> Trial:
    """Takes the first candidate that still fails, and starts over, until none does."""
    tried = {trial.digest}
    improved = True
    while improved:
        improved = False
        for candidate in _candidates(trial):
            if candidate.digest in tried or len(tried) > most_tries:
                continue
            tried.add(candidate.digest)
            if fails(candidate):
                trial, improved = candidate, True
                break
    return trial


def single_draws(trial: Trial, calls: int = 1) -> Iterator[Trial]:
    """Or runs of that many draws."""
    for draw in range(trial.case.draws - calls + 1):
        yield trial.changed([array[draw : draw + calls].copy() for array in trial.inputs], draws=calls)


def _with(trial: Trial, arrays: dict[int, Array]) -> Trial:
    inputs = [np.ascontiguousarray(arrays.get(index, array)) for index, array in enumerate(trial.inputs)]
    operands = tuple(
        each._replace(shape=array.shape[1:]) for each, array in zip(trial.case.operands, inputs, strict=False)
    )
    return trial.changed(inputs, operands=operands)


def _candidates(trial: Trial) -> Iterator[Trial]:
    case = trial.case
    if case.gradient and case.op.signature:
        yield trial.changed(trial.inputs[:-1], gradient=(), upstream_layout=CONTIGUOUS)
    if case.upstream_layout != CONTIGUOUS:
        yield trial.changed(upstream_layout=CONTIGUOUS)
    for index, operand in enumerate(case.operands):
        if operand.layout != CONTIGUOUS:
            operands = (*case.operands[:index], operand._replace(layout=CONTIGUOUS), *case.operands[index + 1 :])
            yield trial.changed(operands=operands)
    if case.form != "plain" and not any(operand.scalar for operand in case.operands):
        yield trial.changed(form="plain", out_layout=CONTIGUOUS)
    for axes in _axis_groups(trial):
        length = case.shapes[axes[0][0]][axes[0][1]]
        for kept in _subsets(length):
            arrays = dict(enumerate(trial.inputs))
            for position, axis in axes:
                arrays[position] = np.take(arrays[position], kept, axis + 1)
            yield _with(trial, arrays)
            yield from _with_indices_clipped(trial, arrays, len(kept))
    leading = {
        index: array[:, 0]
        for index, array in enumerate(trial.inputs[: len(trial.case.op.arguments)])
        if array.ndim > 2 and array.shape[1] == 1
    }
    # The axis that becomes the first need not repeat, as a broadcast one must.
    kept_layouts = [(case.operands[index].layout, array.ndim - 1) for index, array in leading.items()]
    if leading and all(layouts.fits(layout, rank) and layout != "broadcast" for layout, rank in kept_layouts):
        yield _with(trial, leading)
    yield from _simpler_values(trial)


def _axis_groups(trial: Trial) -> list[Places]:
    """Places of equal length most likely belong together; failing that, fewer of them are cut at once."""
    by_length: dict[int, Places] = {}
    for operand, shape in enumerate(trial.case.shapes[: len(trial.case.op.arguments)]):
        for axis, length in enumerate(shape):
            if length > 1:
                by_length.setdefault(length, []).append((operand, axis))
    groups = [axes for _, axes in sorted(by_length.items(), reverse=True)]
    several = [axes for axes in groups if len(axes) > 1]
    pairs = [
        [one, other] for axes in several if 2 < len(axes) <= 4 for at, one in enumerate(axes) for other in axes[:at]
    ]
    return groups + pairs + [[axis] for axes in several for axis in axes]


def _subsets(length: int) -> Iterator[Array]:
    """Halves; then all but a quarter, an eighth and so on from either end; then all but one element."""
    every = np.arange(length)
    yield from (every[:1], every[-1:])
    cut = length // 2
    while cut:
        yield from (every[: length - cut], every[cut:])
        cut //= 2
    if length <= _SINGLY_BELOW:
        yield from (np.delete(every, index) for index in range(1, length - 1))


def _with_indices_clipped(trial: Trial, arrays: dict[int, Array], length: int) -> Iterator[Trial]:
    indices = {
        index: np.minimum(arrays[index], length - 1)
        for index, role in enumerate(trial.case.op.inputs)
        if role.draw and arrays[index].dtype.kind in "iu"
    }
    if indices:
        yield _with(trial, arrays | indices)


def _simpler_values(trial: Trial) -> Iterator[Trial]:
    for index, (operand, role) in enumerate(zip(trial.case.operands, trial.case.op.inputs, strict=True)):
        array = trial.inputs[index]
        if (
            operand.dtype not in dtypes.FLOATS
            or role.draw
            or role.form
            or (role.repair is not None and role.repair(array) is not array)
        ):
            continue
        wide = array.astype(np.float64)
        options = [np.ones_like(wide)]
        if array.size > 1 and (wide != 1).any():
            options.append(np.full_like(wide, wide.flat[0]))
        if array.size <= 64:
            options += [np.vectorize(_to_digits, [float])(wide, digits) for digits in (1, 2, 3)]
        for option in options:
            simpler = dtypes.rounded(option, operand.dtype)
            if simpler.tobytes() == array.tobytes():
                break  # it is this simple already
            yield _with(trial, {index: simpler})


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else value
