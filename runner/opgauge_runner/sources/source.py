"""What the accuracy engine needs from a source of cases."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence

from opgauge.records import Accuracy, CaseResult, Gap, Metric
from opgauge.verdicts.scores import CaseInfo, Run
from opgauge_runner.timing.workload import Workload


class Source(ABC):
    """Says which cases there are, has the sides run them, and scores what comes back. It judges nothing."""

    stage: str  # what the progress line calls it
    batch_size: float = 1  # the most that the sizes of one batch's cases add up to
    batch_cases: float = math.inf
    starts_broad: bool = False  # it costs little to run one case of each op, dtype and direction first
    replaces: bool = False  # it tries again what an earlier source could not judge
    mixes_ops: bool = False  # whether a batch may hold several ops
    runs_to_list: bool = False  # listing its cases runs them, so they are judged however late it is
    required: Collection[str] = ()  # ops that the suite names, so that a run must judge something of each

    @abstractmethod
    def cases(self) -> Sequence[CaseInfo]:
        """Those that the job wants. An op's cases stand together."""

    @abstractmethod
    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterable[Run]:
        """Runs the cases in this order on each side. The same seed gives the same inputs."""

    def breadth(self) -> Iterable[Sequence[CaseInfo]]:
        """More cases, in parts that are dear to list. Each is judged before the next, and before any depth."""
        return ()

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        """Cases that the verdicts so far give cause for. Those of each yield are among them before the next."""
        yield from ()

    def searched(self, op: str) -> int:
        """How many further cases of the op it judged by itself."""
        return 0

    def is_unchanged(self, op: str) -> bool:
        """Whether its listed calls are known to run nothing that the commit changed."""
        return False

    def restart(self) -> None:  # noqa: B027
        """Ends its processes, so that the next run has fresh ones."""

    def close(self) -> None:
        """The job is over."""
        self.restart()

    def left_out(self, op: str) -> Iterable[Gap]:
        """The checks that the op has no case for, with why."""
        yield Gap(part="timing", reason="its source has no timed cases")

    def notes(self) -> Iterable[str]:
        """For the top of the report, once its cases are judged."""
        return ()

    def workloads(self, verdicts: Mapping[str, Accuracy]) -> Iterable[Workload]:
        """Its timed cases, which have been run once like any other."""
        return ()

    def recompiling(self) -> Mapping[str, tuple[Metric, str]]:
        """By a case of each kernel that now compiles again for each new size: how often, and in words."""
        return {}

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        """A script that shows the result's fault. None where the case is another source's."""
        return None
