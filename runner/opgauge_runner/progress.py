"""How a job tells its caller where it is, and learns that its time is up."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Gets the stage, the units done and their total. An exception from it ends the job and its processes.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    pass


class OutOfTime(Exception):
    """The budget is spent, or the job was told to stop. What has been judged stands."""


class Repeating:
    """A Progress that can say its last word again, which gives the job a chance to end during a wait."""

    def __init__(self, progress: Progress, is_stopped: Callable[[], bool] = lambda: False) -> None:
        self._progress, self.is_stopped = progress, is_stopped
        self._last = ("Starting", 0, 0)
        self.deadline = math.inf

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._last = (stage, done, total)
        self.again()

    def again(self) -> None:
        self._progress(*self._last)
        if time.monotonic() > self.deadline or self.is_stopped():
            raise OutOfTime

    @contextmanager
    def without_deadline(self) -> Iterator[None]:
        """For work that keeps the time by itself. It can still be stopped."""
        earlier, self.deadline = self.deadline, math.inf
        try:
            yield
        finally:
            self.deadline = earlier

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """Inside, waiting ends then at the latest."""
        earlier, self.deadline = self.deadline, min(self.deadline, deadline)
        try:
            yield
        finally:
            self.deadline = earlier
