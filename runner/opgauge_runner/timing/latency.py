"""The latency check: rounds of timing, each spent only on the cases still in doubt."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from opgauge.dtypes import FLOATS
from opgauge.metrics import FIRST_CALL, PEAK_MEMORY
from opgauge.verdicts import latency as rules
from opgauge.verdicts.speedups import claim_of, is_claim_open
from opgauge_runner.device_lock import using_device
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.timing.profiling import Slowdown, profile_finding
from opgauge_runner.timing.results import Timed, explained, result_of
from opgauge_runner.timing.rivals import RivalRace, race_rivals
from opgauge_runner.timing.sampling import Sampler
from opgauge_runner.timing.series import BUDGET_SPENT, Series
from opgauge_runner.timing.throughput import device_peak
from opgauge_runner.timing.workload import Workload

SINGLE_PROCESSES = 3
_GROUP_BYTES = 1 << 29  # of inputs held at once
_CHEAP_RESTART_SECONDS = 0.5
_ROUNDS_FOR_EACH_PARENT = 4


@dataclass
class LatencyCheck:
    head: Side
    base: Side | None
    progress: Progress
    deadline: float = math.inf
    profiles: bool = True  # each slowdown, for its causes
    least_speedup: float | None = None  # that is claimed for the geometric mean
    notes: list[str] = field(default_factory=list)  # for the report: what could not be done, beyond single cases
    results: dict[str, Timed] = field(default_factory=dict)

    def run(self, workloads: Sequence[Workload]) -> None:
        """Fills in `results`, which keeps what was found if the job is stopped."""
        if not workloads:
            return
        self._total, self._told = len(workloads), 0
        self._claimed: list[list[float]] = []  # the observations of each such case so far
        with using_device(self.head, self.progress, alone=True):
            multiplied = {each.arithmetic.dtype for each in workloads if each.arithmetic} & set(FLOATS)
            peak = device_peak(self.head, multiplied) if self._has_time() else {}
            if "failure" in peak:
                self.notes.append(f"No share of the device's peak is given: measuring it failed ({peak['failure']}).")
            for sides in ([self.head], *([[self.base, self.head]] if self.base else [])):
                chosen = [each for each in workloads if (each.paired and self.base is not None) == (len(sides) == 2)]
                for group in _groups(chosen, len(sides)):
                    self._sample(sides, group, self._update)
                    if len(sides) == 2:
                        self._settle_claim(sides, group)
                    self._check_calls(Sampler(sides), group)
                    races, rivals = self._races(group), self._rivals(group)
                    for series in group:
                        name = series.workload.id
                        self.results[name] = result_of(series, races.get(name), rivals[name], peak)
                    self._explain(sides, group)

    def _tell(self, settled: int) -> None:
        """Of the present group."""
        self._told = max(self._told, len(self.results) + settled)
        self.progress("Timing", self._told, self._total)

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def _sample(self, sides: Sequence[Side], group: Sequence[Series], update: Callable[[Series], bool]) -> None:
        """`update` sees each new observation, and says whether the series needs another."""
        sampler = Sampler(sides)
        pending = list(group)
        for done in range(rules.MOST_PAIRS if len(sides) == 2 else SINGLE_PROCESSES):
            if not pending or not self._has_time():
                return
            _renew_parents(sides, done)
            still_open = []
            with closing(sampler.round(pending)) as measured:
                for series in measured:
                    self._tell(len(group) - len(pending))
                    if update(series) and not series.failure:
                        still_open.append(series)
                    if not self._has_time():
                        return
            pending = still_open

    def _settle_claim(self, sides: Sequence[Side], group: Sequence[Series]) -> None:
        """More pairs for all the cases of the mean, while its interval has the claim inside it."""
        counted = [each for each in group if each.workload.is_claimed]
        self._claimed += [each.observations for each in counted]
        for pairs in rules.CLAIM_LOOKS if counted and self.least_speedup else ():
            speedups = [rules.speedup(each) for each in self._claimed]
            if not is_claim_open(claim_of(self.least_speedup or 0, speedups)):
                return
            short = [each for each in counted if len(each.observations) < pairs and not each.failure]
            self._sample(sides, short, lambda series: len(series.observations) < pairs)  # noqa: B023

    def _update(self, series: Series) -> bool:
        if len(series.sides) == 1:
            series.wants_inspection = False
            return True
        base, head = series.sides
        observations, threshold = series.observations, series.threshold
        confirming = observations[series.confirming_from :] if series.confirming_from else []
        if series.confirming_from is None and rules.is_suspect(observations, threshold):
            series.confirming_from = len(observations)
        if series.workload.is_searched:
            verdict = rules.decide_cliff(observations, confirming, threshold, self._total)
            series.verdict = verdict or "unsure"
            return verdict is None
        series.wants_inspection = rules.is_metric_open(base.memory, head.memory, PEAK_MEMORY)
        # A verdict that is reached stands, while more pairs are taken for the other costs.
        if series.verdict == "unsure":
            series.verdict = rules.decide(observations, confirming, threshold, self._total)
        in_doubt = series.verdict == "unsure" and not rules.is_hopeless(observations, threshold)
        slow_start = rules.is_metric_open(base.first_calls, head.first_calls, FIRST_CALL)
        return in_doubt or series.wants_inspection or slow_start or (series.verdict == "faster" and series.is_too_wide)

    def _check_calls(self, sampler: Sampler, group: Sequence[Series]) -> None:
        """Makes sure of what the timed calls did, on the head, and on the base where the head did anything odd."""
        if len(group[0].sides) == 2:
            # The other side may only have been one call short of the same end.
            for index in (0, 1):
                left = [each for each in group if each.sides[1 - index].failure and not each.sides[index].failure]
                self._finish(sampler.alone(index, left))
        # The last output of a block is all that can be seen of it without disturbing the clock.
        unseen = [each for each in group if each.is_judged and not each.sides[-1].failure]
        self._finish(sampler.replay(len(group[0].sides) - 1, unseen), until_deadline=True)
        if len(group[0].sides) == 2:
            odd = [each for each in unseen if each.sides[1].failure or len(each.sides[1].seen.kept) > 1]
            self._finish(sampler.replay(0, [each for each in odd if not each.sides[0].failure]))

    def _finish(self, steps: Generator[Series, None, None], *, until_deadline: bool = False) -> None:
        with closing(steps):
            while (not until_deadline or self._has_time()) and next(steps, None):
                self._tell(0)

    def _explain(self, sides: Sequence[Side], group: Sequence[Series]) -> None:
        findings: dict[str, list[Slowdown]] = {}
        for series in group:
            workload = series.workload
            timed = self.results[workload.id]
            latency = timed.latency
            if workload.explain:
                self.results[workload.id] = replace(timed, latency=workload.explain(latency))
            elif self.profiles and latency.verdict == "slower" and latency.base and latency.head:
                slowdown = Slowdown(series, (latency.base.seconds, latency.head.seconds))
                findings.setdefault(workload.id.partition("/")[0], []).append(slowdown)
        for done, slowdowns in enumerate(findings.values()):
            self.progress("Profiling", done, len(findings))
            if self._has_time():
                profile_finding(sides, sorted(slowdowns, key=lambda each: each.seconds[0] / each.seconds[1]))
            for slowdown in slowdowns:
                slowdown.gaps += [] if slowdown.is_profiled or slowdown.gaps else [BUDGET_SPENT]
                case_id = slowdown.series.workload.id
                self.results[case_id] = explained(self.results[case_id], slowdown)
            self.progress("Profiling", done + 1, len(findings))

    def _races(self, group: Sequence[Series]) -> dict[str, Series]:
        """The head against each baseline, paired as it is against the base."""
        by_side: dict[Side, list[Series]] = {}
        for series in group:
            workload = series.workload
            if workload.baseline and not series.failure:
                by_side.setdefault(workload.baseline.side, []).append(series.race_with(workload.baseline))
        for side, races in by_side.items():
            self._sample([side, self.head], races, lambda race: race.is_race_open)
            if self.base is None:
                self._settle_claim([side, self.head], races)
        return {race.workload.id: race for races in by_side.values() for race in races}

    def _rivals(self, group: Sequence[Series]) -> dict[str, dict[str, RivalRace]]:
        return race_rivals(group, lambda side, races, update: self._sample([side, self.head], races, update))


def _groups(workloads: Sequence[Workload], sides: int) -> Iterator[list[Series]]:
    group, size = [], 0
    for workload in workloads:
        subjects = [workload.base_subject or workload.subject, workload.subject][-sides:]
        group.append(
            Series(workload, subjects, workload.tensors(), workload.judge is not None, not workload.is_searched)
        )
        size += sum(tensor.data.nbytes for tensor in group[-1].tensors)
        if size > _GROUP_BYTES or workload is workloads[-1]:
            yield group
            group, size = [], 0


def _renew_parents(sides: Sequence[Side], done: int) -> None:
    """Sides that share a parent share its luck. Others get new ones, so that confirmation is independent."""
    if len({side.prepared.environment for side in sides}) == 2 and done:
        parents = sides[0].parents
        if parents.restart_seconds < _CHEAP_RESTART_SECONDS or done % _ROUNDS_FOR_EACH_PARENT == 0:
            parents.restart()
