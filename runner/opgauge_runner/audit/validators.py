"""Whether a validator can say no. It has no reference, so the wrong results are made from the kernel's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import Case
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array
from opgauge_runner.probe_client.executor import Executor
from opgauge_runner.probe_client.side import Side


def _last_row_unwritten(array: Array) -> Array:
    spoilt = array.copy()
    spoilt[(slice(None), -1)[: array.ndim]] = 0
    return spoilt


# Each takes an output with its leading axis of draws.
_SPOILERS: dict[str, Callable[[Array], Array]] = {
    "zeros": np.zeros_like,
    "a dropped tail": _last_row_unwritten,
    "rows out of place": lambda array: np.roll(array, 1, min(array.ndim - 1, 1)),
}


def audit_validator(side: Side, cases: Sequence[Case]) -> tuple[dict[str, str], list[str], list[str]]:
    """The wrong results that a case rejects, with the case; those that get through; and those that change nothing."""
    caught: dict[str, str] = {}
    differing = set()
    executor = Executor(side)
    try:
        for trial in (Trial.of(case, 0) for case in cases):
            (results,) = executor.run([trial])
            if results.failure or not all(each.data.size for each in results.arrays.values()):
                continue
            for name in [name for name in _SPOILERS if name not in caught]:
                spoilt = {own: Tensor(dtype, _SPOILERS[name](data)) for own, (dtype, data) in results.arrays.items()}
                if any(each.data.tobytes() != results.arrays[own].data.tobytes() for own, each in spoilt.items()):
                    differing.add(name)
                    if _is_refused(trial, replace(results, arrays=spoilt)):
                        caught[name] = trial.case.id
    finally:
        executor.restart()
    if not differing:
        raise OpgaugeError(f"the validator of {cases[0].op.name} cannot be audited: its kernel gives no result")
    left = [name for name in _SPOILERS if name not in caught]
    return caught, [name for name in left if name in differing], [name for name in left if name not in differing]


def _is_refused(trial: Trial, results: Results) -> bool:
    try:
        return any(each.fault for each in trial.case.op.oracle.scores(trial, results).values())
    except OpgaugeError:
        return False  # the case would be unjudged, which fails nothing
