"""Timing by a device's own events, for any device module of torch that has them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import perf_counter
from typing import Any

import torch

from opgauge_runner.probe.clocks import DualClock, Thunk

_SPARE_SECONDS = 100e-6
_LONGEST_HOLD_SECONDS = 0.01
_SHORT_CALL_SECONDS = 1e-3
_EMPTY_PAIRS = 5
_IDLE_LENGTHS = (256, 512, 1024, 2048, 4096)

Hold = Callable[[float], object]  # queues idle work that keeps the device busy for that many seconds


class EventClock(DualClock):
    """Device events around calls that were queued while the device was held back, so launching them is not timed.

    A CUDA graph would leave launches out too, but it misses those on other streams, and a capture that fails spoils
    the process.
    """

    def __init__(self, module: Any, hold: Hold, call: Thunk, before_each: Sequence[Thunk]) -> None:
        self._module, self._hold, self._call, self._before_each = module, hold, call, before_each
        self._launch = self._launching()
        # A call that needs preparing has a pair of events to itself, whose cost would thin out its slowdowns.
        self._pair = statistics.median(self._between_events(0) for _ in range(_EMPTY_PAIRS))
        tries = 3 if self._launch + self._seconds(self._wall, 1) < _SHORT_CALL_SECONDS else 1
        self._launch = min([self._launch, *(self._launching() for _ in range(tries - 1))])
        calls = 8 if tries > 1 else 1
        self.costs = {
            "launch": self._launch,
            "device": min(self._seconds(self._events, calls) for _ in range(tries)) / calls,
            "wall": min(self._seconds(self._wall, calls) for _ in range(tries)) / calls,
        }

    def seconds(self, calls: int) -> float:
        return self._seconds(self._wall if self.on_wall else self._events, calls)

    def details(self) -> dict[str, str]:
        clock = "synchronised wall clock, launches included" if self.on_wall else "device events, launches left out"
        own = {"clock": clock, "launch": f"{self._launch * 1e6:.3g} µs", "cache": "warm"}
        return own if self.on_wall else {**own, "pair of events, left out": f"{self._pair * 1e6:.3g} µs"}

    def _seconds(self, measure: Callable[[int], float], calls: int) -> float:
        if not self._before_each:
            return measure(calls)
        total = 0.0
        for _ in range(calls):
            for step in self._before_each:
                step()
            total += measure(1)
        return total

    def _launching(self) -> float:
        seconds = self._seconds(lambda calls: self._wall(calls, until_done=False), 1)
        self._module.synchronize()
        return seconds

    def _wall(self, calls: int, until_done: bool = True) -> float:
        self._module.synchronize()
        started = perf_counter()
        for _ in range(calls):
            self._call()
        if until_done:
            self._module.synchronize()
        return perf_counter() - started

    def _events(self, calls: int) -> float:
        seconds = self._between_events(calls)
        return max(seconds - self._pair, seconds / 10, 1e-9)

    def _between_events(self, calls: int) -> float:
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        self._hold(min(_SPARE_SECONDS + 2 * calls * self._launch, _LONGEST_HOLD_SECONDS))
        start.record()
        for _ in range(calls):
            self._call()
        end.record()
        self._module.synchronize()  # of every stream, so that work on a side stream cannot spill into the next block
        return float(start.elapsed_time(end)) / 1e3


def plugin_clock(module: Any, device: torch.device, call: Thunk, restore: Thunk | None) -> EventClock | None:
    """None where the device cannot be held back, or its events give no time, as Intel's do in torch 2.5."""
    hold = _hold_by_products(module, device)
    return EventClock(module, hold, call, [restore] if restore else []) if hold else None


@cache
def _hold_by_products(module: Any, device: torch.device) -> Hold | None:
    """Only CUDA can sleep. Others get the smallest product that takes far longer to run than to launch."""
    try:
        for length in _IDLE_LENGTHS:
            work = _product(length, device)
            costs = EventClock(module, lambda seconds: None, work, []).costs
            if costs["wall"] > 4 * costs["launch"] and costs["device"] > costs["wall"] / 2:
                spare = costs["device"] - costs["launch"]
                return lambda seconds: [work() for _ in range(math.ceil(seconds / spare))]
            if costs["launch"] > _SHORT_CALL_SECONDS:  # it returns only once it is done, so there is no queue
                return None
    except RuntimeError:
        return None
    return None


def _product(length: int, device: torch.device) -> Thunk:
    square = torch.zeros(length, length).to(device)
    return partial(torch.mm, square, square)
