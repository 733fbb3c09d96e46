"""Calling a timed case under a profiler. This comes after its verdict, in a process that is not timed."""

from __future__ import annotations

from itertools import cycle, islice
from time import monotonic
from typing import Any, NamedTuple

from opgauge_runner.probe.clocks import Thunk

MARKER = "opgauge_sampled_"
_MARKERS = 64


class OpTime(NamedTuple):
    """An op below the ops that called it, with its own seconds and its calls in one call of the kernel."""

    frames: tuple[str, ...]
    seconds: float
    calls: float
    on_device: bool = False  # a profiler slows the host, and not the device


def run_marked(label: str, call: Thunk, restore: Thunk | None, finish: Any, calls: int, seconds: float) -> None:
    """Up to that many calls in that time. Each lies below a frame whose name tells a sampler the label, and tells one
    call from the next."""
    namespace: dict[str, Any] = {}
    for turn in range(_MARKERS):
        exec(f"def {MARKER}{label}_{turn}(call, finish): finish(call())", namespace)
    markers = [value for name, value in namespace.items() if name.startswith(MARKER)]
    deadline = monotonic() + seconds
    for marker in islice(cycle(markers), calls):
        if restore:
            restore()
        marker(call, finish)
        if monotonic() > deadline:
            return
