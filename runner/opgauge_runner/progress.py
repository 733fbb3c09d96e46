"""How a job tells its caller where it is."""

from collections.abc import Callable

# Gets the stage, the units done and their total. An exception from it ends the job and its processes.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    pass


class Repeating:
    """A Progress that can say its last word again, which gives the caller a chance to cancel during a wait."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._last = ("Starting", 0, 0)

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._last = (stage, done, total)
        self.again()

    def again(self) -> None:
        self._progress(*self._last)
