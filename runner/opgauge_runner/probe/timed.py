"""One case, set up to be called in blocks."""

from __future__ import annotations

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from time import perf_counter_ns, process_time
from types import FunctionType
from typing import Any

import numpy as np

from opgauge.calls.call import Call
from opgauge.calls.naming import named_arrays
from opgauge.calls.results import Tensor
from opgauge_runner.probe import clocks, messages, system
from opgauge_runner.probe.after_calls import read_back
from opgauge_runner.probe.arguments import arguments_for, upstream_for
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.calls import returned_values, with_wide_indices
from opgauge_runner.probe.clocks import DualClock, KeptCall, Thunk
from opgauge_runner.probe.differentiation import Differentiation
from opgauge_runner.probe.functions import Function
from opgauge_runner.probe.profiling import OpTime, run_marked
from opgauge_runner.probe.seen_outputs import SeenOutputs
from opgauge_runner.probe.untrusted import arrays_of

_WARM_UP_SECONDS = 0.0003
# For each process. A kernel that leaks never settles, and is timed as it is once either is spent.
_MOST_REPEATS, _MOST_REPEATED_SECONDS = 32, 0.25

_REPLAYED_CALLS, _REPLAY_SECONDS, _FURTHER_SECONDS = 4096, 0.1, 0.05
_resident_gauge = cache(system.resident_gauge)


class Subject(ABC):
    """What is timed, with its inputs on the device. Each source of cases has its own kind."""

    inputs: Sequence[Any] = ()  # counted as bytes that a call moves
    unscored: dict[str, str] = {}  # for the source's judge, as the results of an untimed call would have it

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def start(self) -> Thunk:
        """The call to time. What this does first, such as a forward pass, counts as part of the first call."""

    def restorer(self) -> Thunk | None:
        """Asked after the first call. If that wrote to its inputs, what puts them back."""
        return None

    def outputs(self, result: Any) -> dict[str, Tensor]:
        """From what a call returned, the arrays that its source can judge. None of them need be a copy."""
        return read_back(self.backend, named_arrays(result))


class CaseSubject(Subject):
    def __init__(self, backend: Backend, function: Function, call: Call, tensors: Sequence[Tensor]) -> None:
        super().__init__(backend)
        self._function, self._request, self._tensors = function, call, tensors
        self._arguments = arguments_for(backend, call, tensors, 0)
        self.inputs = [argument.value for argument in self._arguments]
        self.unscored = function.unscored

    def start(self) -> Thunk:
        call = self._request
        if not call.gradient:
            return self._bound()
        taking = Differentiation(self.backend, self._function.call, call, self._arguments, self._tensors, 0)
        written = {call.names[index]: self.inputs[index] for index in call.written}
        self._forward, backward = taking.start(lambda result: returned_values(call, result) | written)
        return partial(
            backward, upstream_for(self.backend, self._tensors[-1], 0, taking.differentiable, call.upstream_layout)
        )

    def _bound(self) -> Thunk:
        """The call's own lambda with its inputs as defaults. A layer around it would add 5% to the shortest ops."""
        call = self._function.call
        if self._function.is_staged or getattr(call, "__name__", "") != "<lambda>":
            return partial(call, *self.inputs)
        defaults = (*self.inputs, *(call.__defaults__ or ()))
        return FunctionType(call.__code__, call.__globals__, argdefs=defaults, closure=call.__closure__)

    def restorer(self) -> Thunk | None:
        changed = [index for index, argument in enumerate(self._arguments) if argument.changed()]
        changed = sorted({*changed, *self._request.written})
        if not changed or self._request.gradient:  # only the backward pass is repeated, and needs what was saved
            return None
        fresh = arguments_for(self.backend, self._request, self._tensors, 0)
        return partial(_copy_back, self.backend, [(self.inputs[index], fresh[index].value) for index in changed])

    def outputs(self, result: Any) -> dict[str, Tensor]:
        call = self._request
        if call.gradient:
            values = (self._forward if call.signature else {}) | dict(zip(call.gradient_names, result))
        else:
            values = returned_values(call, self.inputs[0] if self._function.form == "inplace" else result)
            values |= {call.names[index]: self.inputs[index] for index in call.written}
        found = with_wide_indices(self.backend, call, read_back(self.backend, values))
        return {name: Tensor(dtype, data[None]) for name, (dtype, data) in found.items()}


class TimedCall:
    def __init__(self, make_subject: Callable[[], Subject], request: messages.Prepare) -> None:
        # Where buffers lie changes speed by a few percent. Left alone, that would be the same in every process.
        shuffle = random.Random(request.layout_seed)
        self._padding = [np.empty(16 * shuffle.randrange(1, 512), np.uint8) for _ in range(8)]
        self._subject = subject = make_subject()
        self._backend = backend = subject.backend
        self._padding.append(np.empty(16 * shuffle.randrange(64, 8192), np.uint8))

        backend.synchronize()
        # Time in which other processes had the core is not the kernel's.
        queued = clocks.queue_clock()
        started, waited = perf_counter_ns(), queued()
        self._call = KeptCall(subject.start())
        backend.finish(arrays_of(self._call()))
        waited = queued() - waited
        self._first_call = (perf_counter_ns() - started - waited) / 1e9

        self._seen = SeenOutputs() if request.judged else None
        self._calls, self._unchecked = 1, 1
        self._check()
        self._restore = subject.restorer()
        self._bytes = sum(_bytes_of(backend, value) for value in [*subject.inputs, *arrays_of(self._call.result)])
        self._cache = request.cache
        self._repeats, self._repeated_seconds, self._is_growing = 0, 0.0, False

    def calibrate(self) -> messages.Calibration:
        """Comes before any block."""
        self._clock = self._backend.clock(self._call, self._restore, self._cache)
        cost = self.settled_block(1, warm=0, check=True)
        if self._restore or self._cache == "cold":
            started = perf_counter_ns()
            self._block(1)
            cost = (perf_counter_ns() - started) / 1e9
        elif cost < _WARM_UP_SECONDS:
            cost = min(cost, self.settled_block(math.ceil(_WARM_UP_SECONDS / cost), warm=0, check=False))
        costs = self._clock.costs if isinstance(self._clock, DualClock) else None
        return messages.Calibration(self._first_call, self._bytes, cost, self._check_cost, costs)

    def time(self, request: messages.TimeBlock) -> float:
        if request.on_wall is not None and isinstance(self._clock, DualClock):
            self._clock.on_wall = request.on_wall
        return self.settled_block(request.calls, warm=request.warm, check=request.check)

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

    def replay(self, calls: int) -> messages.Conclusion:
        """Calls on, untimed, and checks each output: as often as when it was timed, and more if that is cheap."""
        started = process_time()  # which a busy machine does not use up
        while process_time() - started < (_REPLAY_SECONDS if self._calls < calls else _FURTHER_SECONDS):
            if self._calls >= max(calls, _REPLAYED_CALLS):
                break
            if self._restore:
                self._restore()
            self._backend.finish(arrays_of(self._call()))
            self._calls += 1
            self._unchecked += 1
            self._check()
        return self.conclude(inspect=False)

    def profile(self, calls: int) -> tuple[list[OpTime], float] | None:
        """By the framework's own profiler, if it has one."""
        self._call.result = None
        return self._backend.profile_ops(self._call.plain, self._restore, calls)

    def run_marked(self, label: str, calls: int, seconds: float) -> None:
        self._call.result = None
        run_marked(label, self._call.plain, self._restore, self._backend.finish, calls, seconds)

    def conclude(self, *, inspect: bool) -> messages.Conclusion:
        """The outputs to judge, the last timed one among them. An inspection calls the kernel again."""
        if self._unchecked:
            self._check()
        kept = self._seen.kept if self._seen else []
        reply = messages.Conclusion(kept, self._subject.unscored, self._calls, self._unchecked)
        if inspect:
            self._call.result = None
            if self._restore:
                self._restore()
            reply.memory = self._backend.peak_memory(self._call.plain)
            remarks = {
                "inputs": self._restore and "restored before each call",
                "memory": self._is_growing and "the process kept growing, and was timed as it was",
                "peak memory": reply.memory is None and "cannot be measured here",
            }
            reply.details = self._clock.details() | {name: text for name, text in remarks.items() if text}
        return reply


def _bytes_of(backend: Backend, value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    return backend.to_numpy(value).data.nbytes if hasattr(value, "shape") else 0


def _copy_back(backend: Backend, pairs: list[tuple[Any, Any]]) -> None:
    for target, original in pairs:
        backend.assign(target, original)
