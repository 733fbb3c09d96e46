"""Making inputs ahead of their turn, in the time that would be spent waiting for a probe."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from opgauge.cases.case import Case
from opgauge.errors import OpgaugeError
from opgauge_runner.probe_client.outcomes import Trial

_BYTES_AHEAD = 1 << 27


class TrialsAhead:
    def __init__(self, cases: Iterable[Case], trial_of: Callable[[Case], Trial]) -> None:
        self._waiting = {case.id: case for case in reversed(list(cases))}
        self._trial_of = trial_of
        self._ready: dict[str, Trial] = {}
        self._bytes = 0

    def work(self) -> bool:
        """Makes one more case's inputs; false once there is none left or no room for it."""
        if not self._waiting or self._bytes >= _BYTES_AHEAD:
            return False
        case_id, case = self._waiting.popitem()
        with suppress(OpgaugeError):  # a user's generator failed, as it will again when the case is taken
            self._ready[case_id] = trial = self._trial_of(case)
            self._bytes += _bytes_of(trial)
            return bool(trial.digest)
        return True

    def is_due(self, case_id: str) -> bool:
        """Whether the case has yet to be taken for the first time."""
        return case_id in self._ready or case_id in self._waiting

    def take(self, case: Case) -> Trial:
        self._waiting.pop(case.id, None)
        if trial := self._ready.pop(case.id, None):
            self._bytes -= _bytes_of(trial)
        return trial or self._trial_of(case)


def _bytes_of(trial: Trial) -> int:
    return sum(array.nbytes for array in trial.inputs)
