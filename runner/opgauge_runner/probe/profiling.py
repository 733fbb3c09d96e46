"""Calling a timed case under a profiler. This comes after its verdict, in a process that is not timed."""

from __future__ import annotations

from time import monotonic
from typing import Any, NamedTuple

from opgauge_runner.probe.clocks import Call

MARKER = "opgauge_sampled_"


class OpTime(NamedTuple):
    """An op below the ops that called it, with its own seconds and its calls in one call of the kernel."""

    frames: tuple[str, ...]
    seconds: float
    calls: float
    on_device: bool = False  # a profiler slows the host, and not the device


def run_marked(label: str, call: Call, restore: Call | None, finish: Any, calls: int, seconds: float) -> None:
    """Up to that many calls in that time, below a frame by whose name a sampler can tell them from all else."""

    def loop() -> None:
        deadline = monotonic() + seconds
        for _ in range(calls):
            if restore:
                unsampled(restore)
            finish(call())
            if monotonic() > deadline:
                return

    namespace = {"loop": loop}
    exec(f"def {MARKER}{label}(): loop()\n{MARKER}{label}()", namespace)


def unsampled(step: Call) -> None:
    step()
