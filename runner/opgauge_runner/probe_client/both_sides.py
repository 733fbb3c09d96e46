"""Running the same trials on the base and on the head."""

from collections.abc import Callable, Sequence

from opgauge_runner.probe_client.outcomes import Batch, Executor, Outcome, Trial
from opgauge_runner.probe_client.side import Side


class BothSides:
    def __init__(self, base: Side | None, head: Side, idle: Callable[[], bool]) -> None:
        self.head = Executor(head, idle)
        self.base = Executor(base, idle) if base else None
        self.all = [each for each in (self.base, self.head) if each]

    def run(self, batch: Batch, executors: Sequence[Executor]) -> list[list[Outcome]]:
        """The outcomes of each. They work at the same time, unless only one process can hold the device."""
        if self.head.side.suite.latency.exclusive:
            return [self.run_alone(executor, batch.trials) for executor in executors]
        for executor in executors:
            executor.start()
        for executor in executors:
            executor.submit(batch.encoded)
        return [executor.collect(batch.trials) for executor in executors]

    def run_alone(self, executor: Executor, trials: Sequence[Trial]) -> list[Outcome]:
        self.restart()
        try:
            return executor.run(trials)
        finally:
            executor.restart()

    def restart(self) -> None:
        for executor in self.all:
            executor.kill()  # both first, since each takes a while to end
        for executor in self.all:
            executor.restart()
