"""Making inputs ahead of their turn, in the time that would be spent waiting for a probe."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from opgauge.cases.case import Case
from opgauge_runner.probe_client.outcomes import Batch, Trial

BATCH_ELEMENTS = 2**23
_BYTES_AHEAD = 1 << 27


class Batches:
    """Each batch holds cases of one op."""

    def __init__(self, cases: Sequence[Case], trial_of: Callable[[Case], Trial]) -> None:
        self._ready: deque[Batch] = deque()
        self._bytes = 0
        self._steps = self._make(cases, trial_of)

    def work_ahead(self) -> bool:
        """Makes one more case's inputs; false once there is none left or no room for it."""
        return self._bytes < _BYTES_AHEAD and next(self._steps, False)

    def __iter__(self) -> Iterator[Batch]:
        while self._ready or self.work_ahead():
            if self._ready:
                self._bytes -= len(self._ready[0].encoded)
                yield self._ready.popleft()

    def _make(self, cases: Sequence[Case], trial_of: Callable[[Case], Trial]) -> Iterator[bool]:
        for _, group in groupby(cases, lambda case: case.op.name):
            of_one_op = list(group)
            trials, elements = [], 0
            for case in of_one_op:
                trials.append(trial_of(case))
                elements += sum(array.size for array in trials[-1].inputs)
                if elements >= BATCH_ELEMENTS or case is of_one_op[-1]:
                    self._ready.append(Batch(trials))
                    self._bytes += len(self._ready[-1].encoded)
                    trials, elements = [], 0
                yield True
