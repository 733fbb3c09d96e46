"""Why a case is slower: both sides are profiled after the verdict, and one profile is taken from the other."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

from opgauge.evidence import Profile, Stack
from opgauge.records import Cause
from opgauge.verdicts.causes import causes_of, is_explained_by_calls
from opgauge_runner.probe import messages
from opgauge_runner.probe.profiling import OpTime
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import Probe, ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.timing.series import Series
from opgauge_runner.timing.stack_sampler import CannotSample, Stacks, StackSampler

SECONDS_FOR_EACH_FINDING = 2.6  # and a little for stopping, which keeps it under 3
_PROFILED_SECONDS, _FEWEST_CALLS, _MOST_CALLS = 0.02, 3, 40  # under the framework's profiler
_WARMING_SECONDS = 0.02  # of calls, during which py-spy stops the probe to read the symbols of each library it meets
_SAMPLED_SECONDS, _LEAST_SAMPLED_SECONDS = 0.8, 0.15  # of calls, for one case
_FEWEST_SAMPLES = 10
_MOST_STACKS = 300
_SIDES = (0, 1)


@dataclass(eq=False)
class Slowdown:
    series: Series
    seconds: tuple[float, float]  # of one call on the base and on the head
    gaps: list[str] = field(default_factory=list)  # why a profile is missing
    ops: dict[int, list[OpTime]] = field(default_factory=dict)  # by side
    stacks: dict[int, Stacks] = field(default_factory=dict)

    @property
    def growth(self) -> float:
        return self.seconds[1] - self.seconds[0]

    @property
    def seconds_to_sample(self) -> float:
        """The larger the growth, the fewer samples show it."""
        return min(_SAMPLED_SECONDS, _LEAST_SAMPLED_SECONDS * self.seconds[1] / self.growth * 2)

    @property
    def is_profiled(self) -> bool:
        return bool(self.ops or self.stacks)

    @property
    def op_profile(self) -> Profile | None:
        if len(self.ops) < 2 or not any(self.ops.values()):
            return None
        figures: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
        for side, name in enumerate(("base", "head")):
            for op in self.ops[side]:
                figures[op.frames] |= {name: max(op.seconds, 0), f"{name}_calls": op.calls}
        return Profile(kind="ops", stacks=[Stack(frames=list(frames), **each) for frames, each in figures.items()])

    @property
    def sampled_profile(self) -> Profile | None:
        """A stack's share of the samples is taken for its share of the time that was measured."""
        if len(self.stacks) < 2:
            return None
        base, head = self.stacks[0], self.stacks[1]
        scales = [self.seconds[side] / self.stacks[side].total() for side in _SIDES]
        stacks = [
            Stack(frames=list(frames), base=base[frames] * scales[0], head=head[frames] * scales[1])
            for frames in base | head
            if frames
        ]
        return Profile(kind="samples", stacks=stacks, samples=(base.total(), head.total()))

    @property
    def causes(self) -> list[Cause]:
        return causes_of(self.op_profile, self.sampled_profile, self.growth)

    @property
    def profiles(self) -> list[Profile]:
        """To be kept as evidence."""
        return [_abridged(each) for each in (self.op_profile, self.sampled_profile) if each and each.stacks]


def _abridged(profile: Profile) -> Profile:
    stacks = sorted(profile.stacks, key=lambda stack: -max(stack.base, stack.head))
    if rest := stacks[_MOST_STACKS:]:
        base, head = sum(stack.base for stack in rest), sum(stack.head for stack in rest)
        stacks[_MOST_STACKS:] = [Stack(frames=[f"{len(rest):,} small stacks"], base=base, head=head)]
    return profile.model_copy(update={"stacks": stacks})


class _CannotProfile(Exception):
    pass


def profile_finding(sides: Sequence[Side], slowdowns: Sequence[Slowdown]) -> None:
    """Fills in the slow cases of one op, in the order given and as far as the time allows."""
    # A device that only one process can hold is profiled one side after the other.
    turns = [[0], [1]] if sides[1].suite.latency.exclusive else [[0, 1]]
    try:
        for turn in turns:
            deadline = time.monotonic() + SECONDS_FOR_EACH_FINDING / len(turns)
            with ExitStack() as stack:
                starting = {index: stack.enter_context(Launcher(sides[index])).start() for index in turn}
                probes = {index: launcher.probe for index, launcher in starting.items()}
                _Profiler(sides[1], probes, deadline).run(slowdowns)
    except _CannotProfile as failure:
        for each in slowdowns:
            each.gaps += [] if each.causes else [str(failure)]


class _Profiler:
    def __init__(self, head: Side, probes: dict[int, Probe], deadline: float) -> None:
        self._suite, self._probes, self._deadline = head.suite, probes, deadline
        self._prepared: Slowdown | None = None

    def run(self, slowdowns: Sequence[Slowdown]) -> None:
        for slowdown in self._in_time(slowdowns):
            if not self._profile_ops(slowdown):
                break
        unexplained = [
            each for each in slowdowns if not (each.op_profile and is_explained_by_calls(each.op_profile, each.growth))
        ]
        try:
            self._sample([each for each in unexplained if not each.gaps])
        except CannotSample as failure:
            for each in unexplained:
                each.gaps.append(str(failure))

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _in_time(self, slowdowns: Sequence[Slowdown], needed: float = 0) -> Iterator[Slowdown]:
        """The first gets its turn however long a call takes."""
        for slowdown in slowdowns:
            if slowdown is slowdowns[0] or self._left() > needed + 3 * sum(slowdown.seconds):
                yield slowdown
            else:
                slowdown.gaps.append("the time for profiling went to this op's other cases")

    def _prepare(self, slowdown: Slowdown) -> None:
        if self._prepared is slowdown:
            return
        for index, probe in self._probes.items():
            probe.send(messages.Prepare(slowdown.series.subjects[index](slowdown.series.tensors)))
        for probe in self._probes.values():
            self._reply(probe, self._suite.compile_timeout)
        self._prepared = slowdown

    def _profile_ops(self, slowdown: Slowdown) -> bool:
        """False where the framework has no profiler."""
        self._prepare(slowdown)
        for index, probe in self._probes.items():
            seconds = slowdown.seconds[index]
            fewest = _FEWEST_CALLS if seconds * _FEWEST_CALLS < SECONDS_FOR_EACH_FINDING / 10 else 1
            probe.send(messages.ProfileOps(max(fewest, min(_MOST_CALLS, int(_PROFILED_SECONDS / seconds)))))
            reply = self._reply(probe)
            if reply is None:
                return False
            # The profiler slows the host, so the host's share is scaled to the time that was measured without it.
            scale = min(1, seconds / reply[1])
            slowdown.ops[index] = [
                OpTime(tuple(frames), own if on_device else own * scale, calls, on_device)
                for frames, own, calls, on_device in reply[0]
            ]
        return True

    def _sample(self, slowdowns: Sequence[Slowdown]) -> None:
        if not slowdowns:
            return
        with ExitStack() as stack:
            self._prepare(slowdowns[0])
            samplers = {}
            for index, probe in self._probes.items():
                probe.send(messages.AdmitSampler(os.getpid()))
                self._reply(probe)
                samplers[index] = stack.enter_context(closing(StackSampler(probe.pid)))
            for sampler in samplers.values():
                sampler.wait_until_attached(self._deadline)
            sampled: list[Slowdown] = []
            for slowdown in self._in_time(slowdowns, _LEAST_SAMPLED_SECONDS):
                self._prepare(slowdown)
                self._run_marked(slowdown, "warming", _WARMING_SECONDS, self._left() * 0.7)
                # The first case is the one that the finding shows.
                share = 1 / (len(slowdowns) - len(sampled)) if sampled else max(0.5, 1 / len(slowdowns))
                limit = max(_LEAST_SAMPLED_SECONDS, self._left() * share)
                self._run_marked(slowdown, str(len(sampled)), slowdown.seconds_to_sample, limit)
                sampled.append(slowdown)
            for sampler in samplers.values():
                sampler.stop()
            found = {
                index: sampler.stacks({str(number): each.seconds[index] for number, each in enumerate(sampled)})
                for index, sampler in samplers.items()
            }
        for number, slowdown in enumerate(sampled):
            stacks = {index: found[index][str(number)] for index in found}
            if min(each.total() for each in stacks.values()) < _FEWEST_SAMPLES:
                slowdown.gaps.append("py-spy took too few samples in the time that it has")
            else:
                slowdown.stacks |= stacks

    def _run_marked(self, slowdown: Slowdown, label: str, seconds: float, limit: float) -> None:
        for index, probe in self._probes.items():
            calls = math.ceil(seconds / slowdown.seconds[index])
            probe.send(messages.RunMarked(label, calls, limit))
        for probe in self._probes.values():
            self._reply(probe)

    def _reply(self, probe: Probe, compiling: float = 0) -> Any:
        try:
            return probe.receive(4 * self._suite.timeout, compiling)
        except ProbeFailed as failed:
            raise _CannotProfile(f"it failed under the profiler: {failed}") from None
