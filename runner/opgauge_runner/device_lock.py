"""Keeps other runs off a device while it is timed."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from urllib.parse import quote

from opgauge_runner.cache import cache_folder
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress


@contextmanager
def using_device(side: Side, progress: Progress, *, alone: bool) -> Iterator[None]:
    """A device that only one process can hold is never shared."""
    name, alone = quote(side.description.device_id, safe=":"), alone or side.suite.latency.exclusive
    folder = cache_folder("locks", shared=True)
    with (folder / f"{name}.gate").open("w") as gate, (folder / name).open("w") as lock:
        # Whoever waits to time holds the gate, so that a stream of sharers cannot starve it.
        _acquire(gate, fcntl.LOCK_EX, progress)
        _acquire(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, progress)
        gate.close()
        yield


def _acquire(file: IO[str], kind: int, progress: Progress) -> None:
    while True:
        try:
            return fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for the device", 0, 0)
            time.sleep(0.05)
