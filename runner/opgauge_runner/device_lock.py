"""Keeps other runs off a device while it is timed."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from opgauge_runner.cache import cache_folder


@contextmanager
def using_device(device: str, waiting: Callable[[], None], *, alone: bool) -> Iterator[None]:
    name = device if ":" in device or device == "cpu" else f"{device}:0"
    folder = cache_folder("locks")
    with (folder / f"{name}.gate").open("w") as gate, (folder / name).open("w") as lock:
        # Whoever waits to time holds the gate, so that a stream of sharers cannot starve it.
        _acquire(gate, fcntl.LOCK_EX, waiting)
        _acquire(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH, waiting)
        gate.close()
        yield


def _acquire(file: IO[str], kind: int, waiting: Callable[[], None]) -> None:
    while True:
        try:
            return fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            time.sleep(0.05)
