"""A backend for a made-up accelerator with a real one's habits. Its arrays are NumPy's, so it starts quickly.

An illegal access sticks to the process. The device "forkless" cannot be used after a fork, and "ipu" can be
attached by one process at a time. On "stopwatch" the backend's clock runs at half speed.
"""

import fcntl
import os
from pathlib import Path

from opgauge_runner.probe.backends.numpy_backend import NumpyBackend

IMPORTED_BY = os.getpid()
_sticky, _memory = [], []


def announce(folder, name, backend):
    """The metadata that installing a vendor's package would write."""
    (info := folder / f"{name}-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1")
    (info / "entry_points.txt").write_text(f"[opgauge.backends]\n{name} = {backend}")


def install(folder, monkeypatch):
    """Makes 'framework: chip' known to the probes and to the command line."""
    announce(folder, "chip", "simulated_chip:ChipBackend")
    (folder / "simulated_chip.py").write_text(Path(__file__).read_text())
    monkeypatch.setenv("PYTHONPATH", str(folder))


def illegal_access():
    _sticky.append("chip runtime: status 700")


def out_of_memory():
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def hold_memory(all_of_it=False):
    """As with a caching allocator, a process keeps some for as long as it lives."""
    if not _memory:
        _memory.append(Path(__file__).open())  # noqa: SIM115
    try:
        fcntl.flock(_memory[0], (fcntl.LOCK_EX | fcntl.LOCK_NB) if all_of_it else fcntl.LOCK_SH)
    except BlockingIOError:
        out_of_memory()
    finally:
        fcntl.flock(_memory[0], fcntl.LOCK_SH)


class ChipBackend(NumpyBackend):
    _attached = None

    def __init__(self, device, threads, options=None):
        super().__init__("cpu", threads, options)
        self.device = device
        if device == "forkless" and os.getpid() != IMPORTED_BY:
            raise RuntimeError("initialization error")

    @classmethod
    def survives_fork(cls, device):
        return device != "forkless"

    def to_native(self, tensor):
        if self.device == "ipu" and not self._attached:
            handle = Path(__file__).open()  # noqa: SIM115
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._attached = handle
        self.synchronize()
        return super().to_native(tensor)

    def clock(self, call, restore, cache):
        clock = super().clock(call, restore, cache)
        if self.device == "stopwatch":
            seconds = clock.seconds
            clock.seconds = lambda calls: seconds(calls) / 2
        return clock

    def synchronize(self):
        if _sticky:
            raise RuntimeError(_sticky[0])

    def finish(self, result):
        self.synchronize()
