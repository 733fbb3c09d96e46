"""Running the same trials on the base and on the head."""

from collections.abc import Iterator, Sequence

from opgauge.calls.results import Results
from opgauge.cases.trial import Trial
from opgauge_runner.probe_client.executor import Executor
from opgauge_runner.probe_client.side import Side


class BothSides:
    def __init__(self, base: Side | None, head: Side) -> None:
        self.head = Executor(head, traces=True)
        self.all = [Executor(base), self.head] if base else [self.head]

    def stream(self, trials: Sequence[Trial]) -> Iterator[tuple[Results, ...]]:
        """For each, the base's results if there is a base, and the head's.

        The sides work at the same time, unless only one process can hold the device.
        """
        if self.head.side.suite.latency.exclusive:
            return zip(*(self.run_alone(executor, trials) for executor in self.all), strict=True)
        for executor in self.all:
            executor.launcher.start()
        return zip(*(executor.stream(trials) for executor in self.all), strict=True)

    def run_alone(self, executor: Executor, trials: Sequence[Trial]) -> list[Results]:
        self.restart()
        try:
            return executor.run(trials)
        finally:
            executor.restart()

    def restart(self) -> None:
        for executor in self.all:
            executor.launcher.kill()  # both first, since each takes a while to end
        for executor in self.all:
            executor.restart()
