"""Whether a validator can say no. It has no reference, so the wrong results are made from the kernel's own."""

from collections.abc import Callable, Sequence

import numpy as np

from opgauge.cases.case import Case
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge_runner.probe.wire import Tensor
from opgauge_runner.probe_client.outcomes import Executor, Trial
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
            (outcome,) = executor.run([trial])
            if outcome.fault or outcome.unsupported or not all(each.data.size for each in outcome.outputs):
                continue
            *outputs, outline = outcome.outputs
            for name in [name for name in _SPOILERS if name not in caught]:
                spoilt = [Tensor(dtype, _SPOILERS[name](data)) for dtype, data in outputs]
                if any(one.data.tobytes() != other.data.tobytes() for one, other in zip(spoilt, outputs, strict=True)):
                    differing.add(name)
                    if _is_refused(trial, [*spoilt, outline]):
                        caught[name] = trial.case.id
    finally:
        executor.restart()
    if not differing:
        raise OpgaugeError(f"the validator of {cases[0].op.name} cannot be audited: its kernel gives no result")
    left = [name for name in _SPOILERS if name not in caught]
    return caught, [name for name in left if name in differing], [name for name in left if name not in differing]


def _is_refused(trial: Trial, outputs: Sequence[Tensor]) -> bool:
    assert trial.case.op.validator is not None
    try:
        return trial.case.op.validator(trial.case, trial.inputs, outputs) is not None
    except OpgaugeError:
        return False  # the case would be unjudged, which fails nothing
