"""One case, set up to be called in blocks."""

from __future__ import annotations

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from opgauge_runner.probe import system
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.calls import arguments_for, as_list, upstream_for
from opgauge_runner.probe.clocks import Call
from opgauge_runner.probe.functions import Function
from opgauge_runner.probe.wire import Message, Tensor

_WARM_UP_SECONDS = 0.0003
# For each process. A kernel that leaks never settles, and is timed as it is once either is spent.
_MOST_REPEATS, _MOST_REPEATED_SECONDS = 32, 0.25

_resident_gauge = cache(system.resident_gauge)


class Subject(ABC):
    """What is timed, with its inputs on the device. Each source of cases has its own kind."""

    inputs: Sequence[Any] = ()  # counted as bytes that a call moves

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def start(self) -> Call:
        """The call to time. What this does first, such as a forward pass, counts as part of the first call."""

    def restorer(self) -> Call | None:
        """Asked after the first call. If that wrote to its inputs, what puts them back."""
        return None

    def outputs(self, result: Any) -> list[Tensor]:
        """From what a call returned, the arrays that its source can judge. None of them need be a copy."""
        return [self.backend.to_numpy(each) for each in as_list(result)]


class CaseSubject(Subject):
    def __init__(self, backend: Backend, function: Function, call: Message, tensors: list[Tensor]) -> None:
        super().__init__(backend)
        self._function, self._request, self._tensors = function, call, tensors
        self._arguments = arguments_for(backend, call, tensors, 0)
        self.inputs = [argument.value for argument in self._arguments]

    def start(self) -> Call:
        if not self._request["gradient"]:
            return partial(self._function.call, *self.inputs)
        outputs, backward = self.backend.differentiate(self._function.call, [*self.inputs], self._request["gradient"])
        return partial(backward, upstream_for(self.backend, self._tensors[-1], 0, outputs))

    def restorer(self) -> Call | None:
        changed = [index for index, argument in enumerate(self._arguments) if argument.changed()]
        if not changed:
            return None
        fresh = arguments_for(self.backend, self._request, self._tensors, 0)
        return partial(_copy_back, self.backend, [(self.inputs[index], fresh[index].value) for index in changed])


class TimedCall:
    def __init__(self, make_subject: Callable[[], Subject], request: Message) -> None:
        # Where buffers lie changes speed by a few percent. Left alone, that would be the same in every process.
        shuffle = random.Random(request["layout_seed"])
        self._padding = [np.empty(16 * shuffle.randrange(1, 512), np.uint8) for _ in range(8)]
        self._subject = subject = make_subject()
        self._backend = backend = subject.backend
        self._padding.append(np.empty(16 * shuffle.randrange(64, 8192), np.uint8))

        backend.synchronize()
        started = perf_counter_ns()
        self._call = subject.start()
        results = as_list(self._call())
        backend.finish(results)
        self._first_call = (perf_counter_ns() - started) / 1e9

        self._restore = subject.restorer()
        self._bytes = sum(_bytes_of(backend, value) for value in [*subject.inputs, *results])
        self._is_prepared_each_time = bool(self._restore) or request["cache"] == "cold"
        self._clock = backend.clock(self._call, self._restore, request["cache"])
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
