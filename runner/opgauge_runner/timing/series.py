"""What has been measured of one case so far."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from opgauge.records import Fault, LatencyVerdict
from opgauge_runner.probe.seen_outputs import SeenOutputs
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import Outcome
from opgauge_runner.timing.workload import Workload


class Failure(NamedTuple):
    fault: Fault
    detail: str

    def __str__(self) -> str:
        return self.detail


@dataclass
class Samples:
    """Of one case on one side. The lists have an entry for each process."""

    blocks: list[list[float]] = field(default_factory=list)  # seconds for each call
    first_calls: list[float] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    bytes_moved: int = 0
    details: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None
    seen: SeenOutputs = field(default_factory=SeenOutputs)
    remarks: Message = field(default_factory=dict)
    most_calls: int = 0  # in one process
    checked_in_a_row: int = 0  # the most calls of one process, where the output of every one was looked at

    @property
    def seconds(self) -> float:
        return statistics.median(map(statistics.median, self.blocks))

    @property
    def has_unchecked_calls(self) -> bool:
        return self.checked_in_a_row < self.most_calls and not self.failure

    @property
    def outcomes(self) -> list[Outcome]:
        return [Outcome.of(self.remarks, outputs) for outputs in self.seen.kept]

    def conclude(self, reply: Message, tensors: Sequence[Tensor]) -> None:
        """Takes in a process's last word on the case."""
        remaining = iter(tensors)
        for count in reply["outputs"]:
            self.seen.see(list(islice(remaining, count)))
        self.remarks = reply["remarks"]
        self.most_calls = max(self.most_calls, reply["calls"])
        if not reply["unchecked"]:
            self.checked_in_a_row = max(self.checked_in_a_row, reply["calls"])
        self.details |= reply["details"]
        if reply["memory"] is not None:
            self.memory.append(reply["memory"])


@dataclass(eq=False)
class Series:
    """A request and samples for each of the sampler's sides, and what they have shown."""

    workload: Workload
    requests: Sequence[Message]
    tensors: Sequence[Tensor]
    is_judged: bool = False  # its outputs are kept
    wants_inspection: bool = False  # its peak memory is measured in the next round
    sides: list[Samples] = field(init=False)
    observations: list[float] = field(default_factory=list)
    verdict: LatencyVerdict = "unsure"
    confirming_from: int | None = None
    on_wall: bool | None = None  # on a device with two clocks, the one that the first round chose

    def __post_init__(self) -> None:
        self.sides = [Samples() for _ in self.requests]

    @property
    def is_race(self) -> bool:
        """Whether it sets the head against its baseline, on which no verdict rests."""
        return self.workload.baseline is not None and self.requests[0] is self.workload.baseline.request

    @property
    def failure(self) -> Failure | None:
        """The head's, or else the other side's."""
        return self.sides[-1].failure or self.sides[0].failure
