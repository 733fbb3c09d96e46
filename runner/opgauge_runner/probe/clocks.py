"""Timing a block of calls on the host."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import cache
from itertools import repeat
from time import perf_counter_ns
from typing import Any, Protocol

import numpy as np

from opgauge_runner.probe import system

Thunk = Callable[[], Any]
_EVICTION_BYTES = 64 << 20

queue_clock = cache(system.queue_clock)


class Clock(Protocol):
    def seconds(self, calls: int) -> float:
        """For that many calls together."""

    def details(self) -> dict[str, str]: ...


class DualClock:
    """A device's clock that can also read the wall. The runner sets `on_wall` for both sides, from their `costs`."""

    on_wall = False
    costs: dict[str, float]  # seconds for one call: to "launch" it, on the "device", and by the "wall" clock


class KeptCall:
    """A call that holds on to its latest result, so that what was timed can be checked afterwards."""

    def __init__(self, call: Thunk) -> None:
        self.plain = call
        self.result: Any = None

    def __call__(self) -> Any:
        self.result = None  # freed first, as it would have been
        self.result = self.plain()
        return self.result


class HostClock:
    """Wall time, so that a kernel which sleeps or waits is slow, less the time that other processes had the core."""

    def __init__(
        self, call: Thunk, restore: Thunk | None, cache: str, finish: Callable[[Any], object], serial: bool
    ) -> None:
        self._call = call if isinstance(call, KeptCall) else KeptCall(call)
        self._finish, self._cache = finish, cache
        self._before_each = [step for step in (restore, _evictor() if cache == "cold" else None) if step]
        # With several threads, or a device that works on meanwhile, waiting for a core need not delay the result.
        self._queued = queue_clock() if serial else lambda: 0

    def seconds(self, calls: int) -> float:
        gc.disable()
        try:
            if not self._before_each:
                return self._together(calls)
            total = 0.0
            for _ in range(calls):
                self._finish([step() for step in self._before_each])
                total += self._together(1)
            return total
        finally:
            gc.enable()

    def _together(self, calls: int) -> float:
        kept, call, queued = self._call, self._call.plain, self._queued
        for _ in range(3):
            outer = queued()
            started = perf_counter_ns()
            kept.result = None
            for _ in repeat(None, calls - 1):
                call()
            kept.result = call()
            self._finish(kept.result)
            elapsed = perf_counter_ns() - started
            own = elapsed - (queued() - outer)
            # The core may have been lost between reading one clock and the other.
            if own > 0 or self._before_each:
                break
        return (own if own > 0 else elapsed) / 1e9

    def details(self) -> dict[str, str]:
        return {"clock": "host", "cache": self._cache}


@cache
def _evictor() -> Thunk:
    return np.ones(_EVICTION_BYTES // 8).sum
