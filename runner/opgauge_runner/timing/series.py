"""What has been measured of one case so far."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from opgauge.calls.results import Results, Tensor
from opgauge.records import LatencyVerdict
from opgauge.verdicts.latency import cliff_threshold, is_speedup_open, is_too_wide
from opgauge_runner.probe import messages
from opgauge_runner.probe.seen_outputs import SeenOutputs
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.timing.workload import Contender, Timeable, Workload

BUDGET_SPENT = "the time budget was spent"


@dataclass
class Samples:
    """Of one case on one side. The lists have an entry for each process."""

    blocks: list[list[float]] = field(default_factory=list)  # seconds for each call
    first_calls: list[float] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    bytes_moved: int = 0
    details: dict[str, str] = field(default_factory=dict)
    failure: ProbeFailed | None = None
    seen: SeenOutputs = field(default_factory=SeenOutputs)
    unscored: dict[str, str] = field(default_factory=dict)
    most_calls: int = 0  # in one process
    checked_in_a_row: int = 0  # the most calls of one process, where the output of every one was looked at

    @property
    def seconds(self) -> float:
        return statistics.median(map(statistics.median, self.blocks))

    @property
    def outcomes(self) -> list[Results]:
        return [Results(outputs, unscored=self.unscored) for outputs in self.seen.kept]

    def conclude(self, reply: messages.Conclusion) -> None:
        """Takes in a process's last word on the case."""
        for outputs in reply.seen:
            self.seen.see(outputs)
        self.unscored = reply.unscored
        self.most_calls = max(self.most_calls, reply.calls)
        if not reply.unchecked:
            self.checked_in_a_row = max(self.checked_in_a_row, reply.calls)
        self.details |= reply.details
        if reply.memory is not None:
            self.memory.append(reply.memory)


@dataclass(eq=False)
class Series:
    """A request and samples for each of the sampler's sides, and what they have shown."""

    workload: Workload
    subjects: Sequence[Timeable]
    tensors: Sequence[Tensor]
    is_judged: bool = False  # its outputs are kept
    wants_inspection: bool = False  # its peak memory is measured in the next round
    is_race: bool = False  # it sets the head against its baseline or a rival, which makes no case slower
    sides: list[Samples] = field(init=False)
    observations: list[float] = field(default_factory=list)
    verdict: LatencyVerdict = "unsure"
    seconds_spent: float = 0.0  # on its blocks and their setting up
    confirming_from: int | None = None
    on_wall: bool | None = None  # on a device with two clocks, the one that the first round chose

    def __post_init__(self) -> None:
        self.sides = [Samples() for _ in self.subjects]

    @property
    def threshold(self) -> float:
        own, base = self.workload.threshold, self.sides[0]
        return cliff_threshold(own, base.seconds) if self.workload.is_searched and base.blocks else own

    @property
    def is_too_wide(self) -> bool:
        return self.workload.is_quoted and is_too_wide(self.observations, self.seconds_spent)

    @property
    def is_race_open(self) -> bool:
        return is_speedup_open(self.observations) or self.is_too_wide

    def race_with(self, other: Contender) -> "Series":
        return Series(self.workload, [other.subject, self.workload.subject], self.tensors, is_race=True)

    @property
    def failure(self) -> ProbeFailed | None:
        """The head's, or else the other side's."""
        return self.sides[-1].failure or self.sides[0].failure
