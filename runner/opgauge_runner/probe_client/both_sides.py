"""Running the same trials on the base and on the head."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from opgauge.calls.results import Results
from opgauge.cases.trial import Trial
from opgauge_runner.probe.devices import is_out_of_memory
from opgauge_runner.probe_client.executor import Executor
from opgauge_runner.probe_client.side import Side


class BothSides:
    def __init__(self, base: Side | None, head: Side, end_oracles: Callable[[], None] = lambda: None) -> None:
        self.head = Executor(head, traces=True)
        self.all = [Executor(base), self.head] if base else [self.head]
        self._end_oracles = end_oracles

    def stream(self, trials: Sequence[Trial]) -> Iterator[tuple[Results, ...]]:
        """For each, the base's results if there is a base, and the head's."""
        return self._with_room(trials, self._together(trials))

    def _together(self, trials: Sequence[Trial]) -> Iterator[tuple[Results, ...]]:
        """The sides work at the same time, unless only one process can hold the device."""
        if self.head.side.suite.latency.exclusive:
            return zip(*(self.run_alone(executor, trials) for executor in self.all), strict=True)
        for executor in self.all:
            executor.launcher.start()
        return zip(*(executor.stream(trials) for executor in self.all), strict=True)

    def _with_room(
        self, trials: Sequence[Trial], found: Iterator[tuple[Results, ...]]
    ) -> Iterator[tuple[Results, ...]]:
        """A side that ran out of the device's memory tries again, once no other process of the run holds any."""
        for done, trial in enumerate(trials, 1):
            sides = list(next(found))
            short = [at for at, each in enumerate(sides) if each.failure and is_out_of_memory(each.failure.detail)]
            if short and self.head.side.suite.device != "cpu":
                self._end_oracles()
                for at in short:
                    (sides[at],) = self.run_alone(self.all[at], [trial])
                found = chain.from_iterable(map(self._together, [trials[done:]]))  # started when it is asked
            yield tuple(sides)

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
