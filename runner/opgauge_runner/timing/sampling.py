"""One round of timing: fresh processes, and blocks of calls in each."""

import math
import os
import random
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from opgauge_runner.probe import messages, wire
from opgauge_runner.probe.system import pinned_to
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import Probe, ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.timing.clock_choice import needs_wall_clock
from opgauge_runner.timing.series import Series

# Noise here changes within a millisecond, so the shorter the blocks, the more of it a pair of them shares.
BLOCK_SECONDS = 0.0001
BLOCKS = 30  # on each side, in each pair of processes
_FEWEST_BLOCKS = 3
_STEADY_BLOCKS = 6
_SHARE_OF_THRESHOLD, _PRECISION_OF_A_RACE = 0.2, 0.02  # to which one pair of processes is measured
_SECONDS_FOR_EACH_SIDE = 0.007  # slow calls get fewer blocks
_WARMED_BELOW_SECONDS = 0.003
_LONGEST_WARMING_SECONDS = 0.002
_CHECKING_SHARE = 0.25  # of a block's time, that checking its last output may take

Probes = dict[int, Probe]  # by the side's place among the sampler's
Blocks = dict[int, list[float]]


def _block_request(own: float, slowest: float, check_cost: float, on_wall: bool | None) -> messages.TimeBlock:
    """From what a call costs on this side and on the slower one. Sides get the same unless they are far apart."""
    cost = min(slowest, 2 * own)
    # The other side has just filled the caches. A short call would pay for that, so an untimed one goes first; and
    # more do where the other side has had far longer to fill them.
    warm = (cost < _WARMED_BELOW_SECONDS) + int(max(0, min(slowest, _LONGEST_WARMING_SECONDS) - cost) / cost)
    check = check_cost < _CHECKING_SHARE * max(cost, BLOCK_SECONDS)
    return messages.TimeBlock(math.ceil(BLOCK_SECONDS / cost), warm, check, on_wall)


def _log_ratios(blocks: Blocks) -> list[float]:
    return [math.log(head / base) for base, head in zip(blocks[0], blocks[1], strict=False)]


def _standard_error(values: Sequence[float]) -> float:
    """Of their median, from their median deviation."""
    middle = statistics.median(values)
    return 1.86 * statistics.median(abs(each - middle) for each in values) / math.sqrt(len(values))


class _SideFailed(Exception):
    def __init__(self, index: int, failure: ProbeFailed) -> None:
        self.index, self.failure = index, failure


class Sampler:
    def __init__(self, sides: Sequence[Side]) -> None:
        """The head comes last, after what it is compared with, if anything."""
        self._sides = sides
        self._suite = sides[-1].suite
        self._random = random.Random()
        self._order = self._random.sample(range(len(sides)), len(sides))
        pinned = self._suite.latency.threads == 1 and hasattr(os, "sched_getaffinity")
        self._cores: list[int | None] = [*sorted(os.sched_getaffinity(0))] if pinned else [None]

    def round(self, pending: Sequence[Series]) -> Generator[Series, None, None]:
        """Adds one observation to each series, and yields it. The caller may stop early."""
        # Both sides on one core meet the same neighbours and the same clock speed.
        core = self._random.choice(self._cores)
        # The side that is set up last has its data in the shared cache, and keeps it there while other processes push
        # the first side's out. That can be worth half its time, and by chance one order would come up often enough
        # in a row to pass for a slowdown. So the sides take turns to go first.
        self._order.reverse()
        abba = self._suite.latency.exclusive and len(self._sides) == 2
        # The runner too: waking it on another core between blocks would disturb this one.
        with pinned_to(core):
            if abba:
                yield from self._abba(pending, core)
            else:
                yield from self._in_fresh_probes(pending, self._order, self._measure, core)

    def alone(self, index: int, pending: Sequence[Series]) -> Generator[Series, None, None]:
        """Puts one side through a round by itself, to see whether it lasts where the other did not."""
        return self._in_fresh_probes(pending, [index], self._measure)

    def replay(self, index: int, pending: Sequence[Series]) -> Generator[Series, None, None]:
        """Makes as many calls on one side as a process did while it was timed, and checks the output of each."""
        return self._in_fresh_probes(pending, [index], self._replay)

    def _in_fresh_probes(
        self,
        pending: Sequence[Series],
        indices: Sequence[int],
        step: Callable[[Series, Probes], object],
        core: int | None = None,
    ) -> Generator[Series, None, None]:
        """A failure may leave the process or the device spoilt, so the next series gets new probes."""
        remaining = list(pending)
        while remaining:
            with ExitStack() as stack:
                probes = self._open(stack, indices, core)
                while remaining:
                    series = remaining.pop(0)
                    try:
                        step(series, probes)
                    except _SideFailed as failed:
                        series.sides[failed.index].failure = failed.failure
                        yield series
                        break
                    yield series

    def _open(self, stack: ExitStack, indices: Sequence[int], core: int | None) -> Probes:
        launchers = {index: stack.enter_context(Launcher(self._sides[index], core=core)).start() for index in indices}
        return {index: launcher.probe for index, launcher in launchers.items()}

    def _abba(self, pending: Sequence[Series], core: int | None) -> Iterator[Series]:
        """Whole processes in turn. The order cancels a steady drift, though not sudden noise."""
        gathered: dict[Series, Blocks] = {series: {0: [], 1: []} for series in pending}

        def gather(index: int, series: Series, probes: Probes) -> None:
            gathered[series][index] += self._blocks(series, probes)[index]

        for index in (*self._order, *reversed(self._order)):
            list(
                self._in_fresh_probes(
                    [each for each in pending if not each.failure], [index], partial(gather, index), core
                )
            )
        for series, blocks in gathered.items():
            if not series.failure:
                self._observe(series, blocks)
            yield series

    def _measure(self, series: Series, probes: Probes) -> None:
        self._observe(series, self._blocks(series, probes))

    def _observe(self, series: Series, blocks: Blocks) -> None:
        for index, seconds in blocks.items():
            series.sides[index].blocks.append(seconds)
        if len(blocks) == 2:
            series.observations.append(statistics.median(_log_ratios(blocks)))

    def _prepare(self, series: Series, probes: Probes, *, clocked: bool) -> dict[int, messages.Calibration]:
        layout_seed, replies = self._random.getrandbits(32), {}
        for index, probe in probes.items():
            subject = series.subjects[index](series.tensors)
            probe.send(messages.Prepare(subject, self._suite.latency.cache, layout_seed, clocked, series.is_judged))
            replies[index] = self._reply(index, probe, self._suite.compile_timeout)
        return replies

    def _settle_clock(self, series: Series, prepared: dict[int, messages.Calibration]) -> None:
        costs = [reply.clock_costs for reply in prepared.values() if reply.clock_costs]
        if costs and series.on_wall is None:
            # Sides that take turns cannot be asked together, and the wall clock hides nothing.
            series.on_wall = len(costs) < len(self._sides) or needs_wall_clock(costs)
        for reply in prepared.values() if series.on_wall else ():
            reply.cost = max(reply.cost, (reply.clock_costs or {})["wall"])

    def _blocks(self, series: Series, probes: Probes) -> Blocks:
        started, prepared = time.monotonic(), self._prepare(series, probes, clocked=True)
        self._settle_clock(series, prepared)
        for index, reply in prepared.items():
            series.sides[index].first_calls.append(reply.first_call)
            series.sides[index].bytes_moved = reply.bytes
        slowest, check_cost = (
            max(each.cost for each in prepared.values()),
            max(each.check_cost for each in prepared.values()),
        )
        turn = slowest * (1 + (slowest < _WARMED_BELOW_SECONDS))
        count = max(_FEWEST_BLOCKS, min(BLOCKS, int(_SECONDS_FOR_EACH_SIDE / turn)))
        requests = {
            index: wire.encode(_block_request(reply.cost, slowest, check_cost, series.on_wall))
            for index, reply in prepared.items()
        }
        blocks: Blocks = {index: [] for index in probes}
        # Processes differ by more than a few steady blocks leave open, so the time is better spent on another pair.
        # The first pair takes all its blocks, for the sake of faults that only show after many calls.
        may_stop = len(probes) == 2 and (bool(series.observations) or series.is_race)
        fewest = 2 if series.is_race else max(2, min(_STEADY_BLOCKS, count // 3))
        precision = _PRECISION_OF_A_RACE if series.is_race else _SHARE_OF_THRESHOLD * series.threshold
        for done in range(count):
            if may_stop and done >= fewest and _standard_error(_log_ratios(blocks)) < precision:
                break
            # Strictly in turn, so that every block follows one of the other side's.
            for index, probe in probes.items():
                probe.send_encoded(requests[index])
                blocks[index].append(self._reply(index, probe))
        for index, probe in probes.items():
            probe.send(messages.Conclude(series.wants_inspection))
            series.sides[index].conclude(self._reply(index, probe))
        series.seconds_spent += time.monotonic() - started
        return blocks

    def _replay(self, series: Series, probes: Probes) -> None:
        self._prepare(series, probes, clocked=False)
        calls = max(samples.most_calls for samples in series.sides)
        for index, probe in probes.items():
            probe.send(messages.Replay(calls))
            series.sides[index].conclude(self._reply(index, probe))

    def _reply(self, index: int, probe: Probe, compiling: float = 0) -> Any:
        try:
            return probe.receive(4 * self._suite.timeout, compiling=compiling)
        except ProbeFailed as failed:
            raise _SideFailed(index, failed) from None
