"""What the search learns from trying a case."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from opgauge.calls.results import Trace
from opgauge.cases.case import Case


class Observation(NamedTuple):
    # "invalid": the oracle refuses it, so it is no case. "refused": the kernel does. "shared": both sides fail it.
    status: Literal["invalid", "refused", "right", "shared", "wrong"]
    trace: Trace | None = None
    seconds: float = 0.0
    reason: str = ""  # why it was not taken

    @property
    def was_taken(self) -> bool:
        return self.status not in ("invalid", "refused")


Observe = Callable[[Case], Observation]


def path_of(trace: Trace | None, *, counts: bool = False) -> frozenset[object]:
    """The branches that were taken and the device kernels that were launched.

    With `counts` also whether each loop ran once, twice or more often, and each launch's compile-time arguments.
    """
    if trace is None:
        return frozenset()
    steps = ((file, *step[: 2 + counts]) for file, own in trace.steps.items() for step in own)
    branches = ((file, "jump", *each) for file, own in trace.branches.items() for each in own)
    # Tile sizes follow the shape and the autotuner's choice.
    launches = trace.launches if counts else [re.sub(r"=\d+", "", each) for each in trace.launches]
    return frozenset([*steps, *branches, *launches])
