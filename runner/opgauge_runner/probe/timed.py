"""One case, set up to be called in blocks."""

from __future__ import annotations

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import monotonic, perf_counter_ns
from types import FunctionType
from typing import Any

import numpy as np

from opgauge_runner.probe import clocks, system
from opgauge_runner.probe.arguments import arguments_for, as_list, upstream_for
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.calls import with_wide_indices
from opgauge_runner.probe.clocks import Call, DualClock, KeptCall
from opgauge_runner.probe.functions import Function
from opgauge_runner.probe.profiling import run_marked
from opgauge_runner.probe.seen_outputs import SeenOutputs
from opgauge_runner.probe.wire import Message, Tensor

_WARM_UP_SECONDS = 0.0003
# For each process. A kernel that leaks never settles, and is timed as it is once either is spent.
_MOST_REPEATS, _MOST_REPEATED_SECONDS = 32, 0.25

_resident_gauge = cache(system.resident_gauge)


class Subject(ABC):
    """What is timed, with its inputs on the device. Each source of cases has its own kind."""

    inputs: Sequence[Any] = ()  # counted as bytes that a call moves
    remarks: Message = {}  # for the source's judge, as the reply to an untimed call would have them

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
        self.remarks = {"unscored": function.unscored}

    def start(self) -> Call:
        if not self._request["gradient"]:
            return self._bound()
        outputs, backward = self.backend.differentiate(self._function.call, [*self.inputs], self._request["gradient"])
        return partial(
            backward, upstream_for(self.backend, self._tensors[-1], 0, outputs, self._request["upstream_layout"])
        )

    def _bound(self) -> Call:
        """The call's own lambda with its inputs as defaults. A layer around it would add 5% to the shortest ops."""
        call = self._function.call
        if self._function.is_staged or getattr(call, "__name__", "") != "<lambda>":
            return partial(call, *self.inputs)
        defaults = (*self.inputs, *(call.__defaults__ or ()))
        return FunctionType(call.__code__, call.__globals__, argdefs=defaults, closure=call.__closure__)

    def restorer(self) -> Call | None:
        changed = [index for index, argument in enumerate(self._arguments) if argument.changed()]
        if not changed:
            return None
        fresh = arguments_for(self.backend, self._request, self._tensors, 0)
        return partial(_copy_back, self.backend, [(self.inputs[index], fresh[index].value) for index in changed])

    def outputs(self, result: Any) -> list[Tensor]:
        is_in_place = self._function.form == "inplace" and not self._request["gradient"]
        found = super().outputs(self.inputs[0] if is_in_place else result)
        return [Tensor(dtype, data[None]) for dtype, data in with_wide_indices(self.backend, self._request, found)]


class TimedCall:
    def __init__(self, make_subject: Callable[[], Subject], request: Message) -> None:
        # Where buffers lie changes speed by a few percent. Left alone, that would be the same in every process.
        shuffle = random.Random(request["layout_seed"])
        self._padding = [np.empty(16 * shuffle.randrange(1, 512), np.uint8) for _ in range(8)]
        self._subject = subject = make_subject()
        self._backend = backend = subject.backend
        self._padding.append(np.empty(16 * shuffle.randrange(64, 8192), np.uint8))

        backend.synchronize()
        # Time in which other processes had the core is not the kernel's.
        queued = clocks.queue_clock()
        started, waited = perf_counter_ns(), queued()
        self._call = KeptCall(subject.start())
        backend.finish(as_list(self._call()))
        waited = queued() - waited
        self._first_call = (perf_counter_ns() - started - waited) / 1e9

        self._seen = SeenOutputs() if request["judged"] else None
        self._calls, self._unchecked = 1, 1
        self._check()
        self._restore = subject.restorer()
        self._bytes = sum(_bytes_of(backend, value) for value in [*subject.inputs, *as_list(self._call.result)])
        self._cache = request["cache"]
        self._repeats, self._repeated_seconds, self._is_growing = 0, 0.0, False

    def calibrate(self) -> Message:
        """Comes before any block. `cost` is what one more call takes, any preparing of inputs and caches included."""
        self._clock = self._backend.clock(self._call, self._restore, self._cache)
        cost = self.settled_block(1, warm=0, check=True)
        if self._restore or self._cache == "cold":
            started = perf_counter_ns()
            self._block(1)
            cost = (perf_counter_ns() - started) / 1e9
        elif cost < _WARM_UP_SECONDS:
            cost = min(cost, self.settled_block(math.ceil(_WARM_UP_SECONDS / cost), warm=0, check=False))
        reply = {"first_call": self._first_call, "bytes": self._bytes, "cost": cost, "check_cost": self._check_cost}
        return {**reply, "clock_costs": self._clock.costs} if isinstance(self._clock, DualClock) else reply

    def choose_clock(self, *, on_wall: bool) -> None:
        assert isinstance(self._clock, DualClock)
        self._clock.on_wall = on_wall

    def _block(self, calls: int) -> float:
        """Seconds for each call."""
        self._calls += calls
        self._unchecked += calls
        return self._clock.seconds(calls) / calls

    def _check(self) -> None:
        started = perf_counter_ns()
        if self._seen is not None:
            self._seen.see(self._subject.outputs(self._call.result))
        self._check_cost = (perf_counter_ns() - started) / 1e9
        self._unchecked -= 1

    def settled_block(self, calls: int, *, warm: int, check: bool) -> float:
        """A fresh heap grows for the first dozens of calls, and its page faults can cost more than the kernel."""
        resident = _resident_gauge()
        while True:
            before = resident()
            if warm:
                self._block(warm)
            seconds = self._block(calls)
            has_grown = resident() > before
            if check:
                self._check()
            is_spent = self._repeats >= _MOST_REPEATS or self._repeated_seconds + seconds > _MOST_REPEATED_SECONDS
            if not has_grown or is_spent:
                self._is_growing = has_grown
                return seconds
            self._repeats += 1
            self._repeated_seconds += seconds * calls

    def replay(self, calls: int, seconds: float) -> None:
        """Calls on, untimed, up to that many calls in all, and checks the output of each."""
        deadline = monotonic() + seconds
        while self._calls < calls and monotonic() < deadline:
            if self._restore:
                self._restore()
            self._backend.finish(self._call())
            self._calls += 1
            self._unchecked += 1
            self._check()

    def profile(self, calls: int) -> Message:
        """By the framework's own profiler, if it has one."""
        self._call.result = None
        found = self._backend.profile_ops(self._call.plain, self._restore, calls)
        return {"ops": found[0], "seconds": found[1]} if found else {"ops": None}

    def run_marked(self, label: str, calls: int, seconds: float) -> None:
        self._call.result = None
        run_marked(label, self._call.plain, self._restore, self._backend.finish, calls, seconds)

    def conclude(self, *, inspect: bool) -> tuple[Message, list[Tensor]]:
        """The outputs to judge, the last timed one among them. An inspection calls the kernel again."""
        if self._unchecked:
            self._check()
        kept = self._seen.kept if self._seen else []
        reply: Message = {"outputs": [len(each) for each in kept], "remarks": self._subject.remarks}
        reply |= {"calls": self._calls, "unchecked": self._unchecked, "memory": None, "details": {}}
        if inspect:
            self._call.result = None
            if self._restore:
                self._restore()
            reply["memory"] = self._backend.peak_memory(self._call.plain)
            remarks = {
                "inputs": self._restore and "restored before each call",
                "memory": self._is_growing and "the process kept growing, and was timed as it was",
                "peak memory": reply["memory"] is None and "cannot be measured here",
            }
            reply["details"] = self._clock.details() | {name: text for name, text in remarks.items() if text}
        return reply, [tensor for outputs in kept for tensor in outputs]


def _bytes_of(backend: Backend, value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    return backend.to_numpy(value).data.nbytes if hasattr(value, "shape") else 0


def _copy_back(backend: Backend, pairs: list[tuple[Any, Any]]) -> None:
    for target, original in pairs:
        backend.assign(target, original)
