"""One round of timing: fresh processes, and blocks of calls in each."""

import math
import os
import random
import statistics
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from opgauge.records import Fault, LatencyVerdict
from opgauge_runner.probe import wire
from opgauge_runner.probe.system import pinned_to
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import COMPILE_SECONDS
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import Side
from opgauge_runner.timing.workload import Workload

# Noise here changes within a millisecond, so the shorter the blocks, the more of it a pair of them shares.
BLOCK_SECONDS = 0.0001
BLOCKS = 30  # on each side, in each pair of processes
_FEWEST_BLOCKS = 3
_SECONDS_FOR_EACH_SIDE = 0.007  # slow calls get fewer blocks
_WARMED_BELOW_SECONDS = 0.0003


@dataclass
class Samples:
    """Of one case on one side, with an entry for each process."""

    blocks: list[list[float]] = field(default_factory=list)  # seconds for each call
    first_calls: list[float] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    bytes_moved: int = 0
    details: dict[str, str] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return statistics.median(map(statistics.median, self.blocks))


@dataclass
class Series:
    """All that was measured of one case, with a request and samples for each of the sampler's sides."""

    workload: Workload
    requests: Sequence[Message]
    tensors: Sequence[Tensor]
    sides: list[Samples] = field(init=False)
    observations: list[float] = field(default_factory=list)
    verdict: LatencyVerdict = "unsure"
    confirming_from: int | None = None
    wants_inspection: bool = True
    failure: "TimingFailed | None" = None

    def __post_init__(self) -> None:
        self.sides = [Samples() for _ in self.requests]


def _block_request(own: float, slowest: float) -> Message:
    """From what a call costs on this side and on the slower one. Sides get the same unless they are far apart."""
    cost = min(slowest, 2 * own)
    # The other side has just filled the caches. A short call would pay for that, so an untimed one goes first.
    return {"do": "time", "calls": math.ceil(BLOCK_SECONDS / cost), "warm": cost < _WARMED_BELOW_SECONDS}


class TimingFailed(Exception):
    def __init__(self, probe: Probe, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.probe, self.fault, self.detail = probe, fault, detail
        self.of_head_alone = False


class Sampler:
    def __init__(self, sides: Sequence[Side]) -> None:
        """The head comes last, after what it is compared with, if anything."""
        self._sides = sides
        self._suite = sides[-1].suite
        self._random = random.Random()
        pinned = self._suite.latency.threads == 1 and hasattr(os, "sched_getaffinity")
        self._cores: list[int | None] = [*sorted(os.sched_getaffinity(0))] if pinned else [None]

    def round(self, pending: Sequence[Series]) -> Generator[Series, None, None]:
        """Adds one observation to each series, and yields it. The caller may stop early."""
        # Both sides on one core meet the same neighbours and the same clock speed.
        core = self._random.choice(self._cores)
        abba = self._suite.latency.exclusive and len(self._sides) == 2
        # The runner too: waking it on another core between blocks would disturb this one.
        with pinned_to(core):
            yield from self._abba(pending, core) if abba else self._paired(pending, core)

    def _paired(self, pending: Sequence[Series], core: int | None) -> Iterator[Series]:
        remaining = list(pending)
        while remaining:
            with ExitStack() as stack:
                order = self._random.sample(range(len(self._sides)), len(self._sides))
                probes = self._open(stack, order, core)
                while remaining and all(probe.alive for probe in probes.values()):
                    series = remaining.pop(0)
                    if blocks := self._measure(series, probes):
                        self._observe(series, blocks)
                    yield series

    def _open(self, stack: ExitStack, indices: Sequence[int], core: int | None) -> dict[int, Probe]:
        probes = {}
        for index in indices:
            probes[index] = self._sides[index].starting(core=core)
            stack.callback(probes[index].close)
        return {index: self._sides[index].started(probe) for index, probe in probes.items()}

    def _abba(self, pending: Sequence[Series], core: int | None) -> Iterator[Series]:
        """Whole processes in turn. The order cancels a steady drift, though not sudden noise."""
        first = self._random.randrange(2)
        gathered: list[dict[int, list[float]]] = [{0: [], 1: []} for _ in pending]
        for index in (first, 1 - first, 1 - first, first):
            with ExitStack() as stack:
                probes = self._open(stack, [index], core)
                for series, blocks in zip(pending, gathered, strict=True):
                    probes = probes if probes[index].alive else self._open(stack, [index], core)
                    blocks[index] += self._measure(series, probes).get(index, [])
        for series, blocks in zip(pending, gathered, strict=True):
            if not series.failure:
                self._observe(series, blocks)
            yield series

    def _observe(self, series: Series, blocks: dict[int, list[float]]) -> None:
        for index, seconds in blocks.items():
            series.sides[index].blocks.append(seconds)
        if len(blocks) == 2:
            series.observations.append(
                statistics.median(math.log(head / base) for base, head in zip(blocks[0], blocks[1], strict=False))
            )

    def _measure(self, series: Series, probes: dict[int, Probe]) -> dict[int, list[float]]:
        try:
            return self._blocks(series, probes)
        except TimingFailed as failure:
            series.failure = failure
        if series.failure.probe is probes.get(len(self._sides) - 1):
            # The base may only have been one call short of the same end.
            with suppress(TimingFailed):
                if len(probes) == 2:
                    self._blocks(series, {0: probes[0]})
                series.failure.of_head_alone = len(probes) == len(self._sides)
        return {}

    def _blocks(self, series: Series, probes: dict[int, Probe]) -> dict[int, list[float]]:
        settings = {"do": "prepare", "cache": self._suite.latency.cache, "layout_seed": self._random.getrandbits(32)}
        estimates = {}
        for index, probe in probes.items():
            request = settings | series.requests[index]
            probe.send(request, series.tensors)
            reply = self._reply(probe, 0 if request.get("mode", "eager") == "eager" else COMPILE_SECONDS)
            series.sides[index].first_calls.append(reply["first_call"])
            series.sides[index].bytes_moved = reply["bytes"]
            estimates[index] = reply["cost"]
        slowest = max(estimates.values())
        turn = slowest * (1 + (slowest < _WARMED_BELOW_SECONDS))
        count = max(_FEWEST_BLOCKS, min(BLOCKS, int(_SECONDS_FOR_EACH_SIDE / turn)))
        requests = {index: wire.encode(_block_request(own, slowest)) for index, own in estimates.items()}
        blocks: dict[int, list[float]] = {index: [] for index in probes}
        for _ in range(count):
            # Strictly in turn, so that every block follows one of the other side's.
            for index, probe in probes.items():
                probe.send_encoded(requests[index])
                blocks[index].append(self._reply(probe)["seconds"])
        for index, probe in probes.items() if series.wants_inspection else ():
            probe.send({"do": "inspect"})
            reply = self._reply(probe)
            series.sides[index].details |= reply["details"]
            if reply["memory"] is not None:
                series.sides[index].memory.append(reply["memory"])
        return blocks

    def _reply(self, probe: Probe, extra_seconds: float = 0) -> Message:
        try:
            reply, _ = probe.receive(4 * self._suite.timeout + extra_seconds)
        except ProbeLost as lost:
            raise TimingFailed(probe, lost.fault, lost.detail) from None
        if "exception" in reply or "unsupported" in reply:
            raise TimingFailed(probe, "exception", next(iter(reply.values())))
        return reply
