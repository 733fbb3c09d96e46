"""One case, set up to be called in blocks."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from opgauge_runner.probe import system
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.calls import arguments_for, as_list, upstream_for
from opgauge_runner.probe.functions import Function
from opgauge_runner.probe.wire import Message, Tensor

_WARM_UP_SECONDS = 0.0003
# For each process. A kernel that leaks never settles, and is timed as it is once either is spent.
_MOST_REPEATS, _MOST_REPEATED_SECONDS = 32, 0.25

_resident_gauge = cache(system.resident_gauge)


class TimedCall:
    def __init__(self, backend: Backend, function: Function, call: Message, tensors: list[Tensor]) -> None:
        self._backend = backend
        # Where buffers lie changes speed by a few percent. Left alone, that would be the same in every process.
        shuffle = random.Random(call["layout_seed"])
        self._padding = [np.empty(16 * shuffle.randrange(1, 512), np.uint8) for _ in range(8)]
        arguments = arguments_for(backend, call, tensors, 0)
        self._padding.append(np.empty(16 * shuffle.randrange(64, 8192), np.uint8))
        values = [argument.value for argument in arguments]

        backend.synchronize()
        started = perf_counter_ns()
        self._call: Callable[[], Any] = partial(function.call, *values)
        if call["gradient"]:
            outputs, backward = backend.differentiate(function.call, values, call["gradient"])
            self._call = partial(backward, upstream_for(backend, tensors[-1], 0, outputs))
        results = as_list(self._call())
        backend.finish(results)
        self._first_call = (perf_counter_ns() - started) / 1e9

        self._restore: Callable[[], None] | None = None
        changed = [index for index, argument in enumerate(arguments) if argument.changed()]
        if changed:
            fresh = arguments_for(backend, call, tensors, 0)
            self._restore = partial(_copy_back, backend, [(values[index], fresh[index].value) for index in changed])
        moved = [*values, *results]
        self._bytes = sum(_bytes_of(backend, value) for value in moved)
        self._is_prepared_each_time = bool(changed) or call["cache"] == "cold"
        self._clock = backend.clock(self._call, self._restore, call["cache"])
        self._repeats, self._repeated_seconds = 0, 0.0

    def describe(self) -> Message:
        """`cost` is what one more call in a block takes, any preparing of inputs and caches included."""
        started = perf_counter_ns()
        cost = self.block(1)
        if self._is_prepared_each_time:
            cost = (perf_counter_ns() - started) / 1e9
        elif cost < _WARM_UP_SECONDS:
            cost = self.block(math.ceil(_WARM_UP_SECONDS / cost))
        return {"first_call": self._first_call, "bytes": self._bytes, "cost": cost}

    def block(self, calls: int) -> float:
        """Seconds for each call."""
        return self._clock.seconds(calls) / calls

    def settled_block(self, calls: int, *, warm: bool) -> float:
        """A fresh heap grows for the first dozens of calls, and its page faults can cost more than the kernel."""
        resident = _resident_gauge()
        while True:
            before = resident()
            if warm:
                self.block(1)
            seconds = self.block(calls)
            is_spent = self._repeats >= _MOST_REPEATS or self._repeated_seconds + seconds > _MOST_REPEATED_SECONDS
            if resident() <= before or is_spent:
                return seconds
            self._repeats += 1
            self._repeated_seconds += seconds * calls

    def peak_memory(self) -> int | None:
        if self._restore:
            self._restore()
        return self._backend.peak_memory(self._call)

    def details(self) -> dict[str, str]:
        fresh = {"inputs": "restored before each call"} if self._restore else {}
        return self._clock.details() | fresh


def _bytes_of(backend: Backend, value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    return backend.to_numpy(value).data.nbytes if hasattr(value, "shape") else 0


def _copy_back(backend: Backend, pairs: list[tuple[Any, Any]]) -> None:
    for target, original in pairs:
        backend.assign(target, original)
