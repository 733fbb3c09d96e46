"""Telling a call that compiles from one that hangs, and clearing up after a build that was killed."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

_WINDOW_SECONDS = 0.25
_BUSY_SHARE = 0.05  # of one core: less than a compiler gets on a crowded machine, more than a loop that polls


class BusyClock:
    """The wall time up to when a process or any of its descendants last used the CPU. A build's pauses count too."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._started = self._read_at = time.monotonic()
        self._used: float | None = None  # not read before the first window ends, so a quick reply costs nothing
        self._seconds = 0.0

    def seconds(self) -> float:
        window = time.monotonic() - self._read_at
        if window >= _WINDOW_SECONDS:
            used = self._cpu_seconds()
            if self._used is None or abs(used - self._used) > _BUSY_SHARE * window:
                self._seconds = self._read_at + window - self._started
            self._read_at, self._used = self._read_at + window, used
        return self._seconds

    def _cpu_seconds(self) -> float:
        total = 0.0
        for process in [psutil.Process(self._pid), *descendants(self._pid)]:
            with suppress(psutil.Error):  # it has just ended
                total += sum(process.cpu_times()[:4])  # with the children that it has waited for
        return total


def descendants(pid: int) -> list[psutil.Process]:
    return psutil.Process(pid).children(recursive=True)


def clear_abandoned_builds(extensions: Path) -> None:
    """torch's extension builder holds a `lock` file open while it works, and waits without limit while one exists."""
    locks = {str(path) for path in extensions.glob("*/lock")}
    for process in psutil.process_iter(["open_files"]) if locks else ():
        locks -= {file.path for file in process.info["open_files"] or ()}
    for path in locks:
        Path(path).unlink(missing_ok=True)
