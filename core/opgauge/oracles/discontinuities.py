"""Where a function has no one right value: its inputs lie on a jump or a kink, or a tie decides."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from opgauge import dtypes
from opgauge.cases.trial import Trial
from opgauge.numerics import jitter
from opgauge.numerics.errors import Expected, least_jump
from opgauge.numerics.formats import Array, widened

_FURTHER = 16  # steps, over which a slope rises and a jump does not

Evaluations = Callable[[Iterable[Sequence[Array]]], Iterator[Mapping[str, Array]]]
Move = Callable[..., list[Array]]


def with_jumps(trial: Trial, expected: Mapping[str, Expected], runs: Evaluations) -> dict[str, Expected]:
    """Marks the results that lie on a jump, and leaves out the rows that a tie decides: any order is right there."""
    case, count, found = trial.case, len(trial.case.operands), dict(expected)
    values = {name: each.values for name, each in expected.items()}
    wide = [widened(each) if each.dtype.name in dtypes.INEXACT else each for each in trial.inputs[:count]]

    def distances(move: Move, steps: int, alike: bool) -> dict[str, Array]:
        moved = ([*move(wide, each, alike=alike), *trial.inputs[count:]] for each in (steps, -steps))
        each_run = [jitter.distances(values, run) for run in runs(moved)]
        return {name: reduce(np.maximum, (run[name] for run in each_run), np.zeros(())) for name in values}

    def heights(move: Move, *, alike: bool) -> dict[str, Array]:
        near = distances(move, 1, alike)
        near = {name: np.where(each > least_jump(expected[name]), each, 0) for name, each in near.items()}
        far = distances(move, _FURTHER, alike) if any(map(np.any, near.values())) else near
        return {name: np.where(far[name] <= 4 * each, each, 0) for name, each in near.items()}

    def by_rows(name: str, marked: Array) -> Array:
        is_quantised = expected[name].dtype in ("int8", "uint8", *dtypes.FLOAT8)
        is_mixed = marked.ndim > 1 and not case.op.family.elementwise and not is_quantised
        return np.asarray(marked.any(axis=-1, keepdims=True)) if is_mixed else marked

    def leave_out(name: str, tied: Array) -> None:
        found[name] = found[name]._replace(scored=found[name].scored & ~by_rows(name, tied))

    floats = [np.abs(each) for each in wide if each.dtype.kind in "fc"]
    if floats and any(map(np.any, (apart := heights(jitter.nudged, alike=False)).values())):
        together = heights(jitter.nudged, alike=True)
        for name, height in apart.items():
            if name not in case.call.gradient_names:
                leave_out(name, (height > 0) & (together[name] == 0))
                height = together[name]
            found[name] = found[name]._replace(jump=height if height.any() else None)
    is_absorbed = any(np.count_nonzero((each > 0) & (each < jitter.ABSORBED)) > 3 for each in floats)
    if is_absorbed and not case.op.family.elementwise:
        apart = heights(jitter.shifted, alike=False)
        together = distances(jitter.shifted, 1, True) if any(map(np.any, apart.values())) else apart
        for name, height in apart.items():
            leave_out(name, (height > 0) & ~by_rows(name, together[name] > least_jump(expected[name])))
    return found
