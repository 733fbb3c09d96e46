"""The latency check: rounds of timing, each spent only on the cases still in doubt."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from opgauge.dtypes import FLOATS
from opgauge.records import Accuracy, Latency, Score
from opgauge.units import counted, format_seconds
from opgauge.verdicts import latency as rules
from opgauge_runner.device_lock import using_device
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.timing.sampling import Sampler, Samples, Series
from opgauge_runner.timing.throughput import device_peak, timing_of
from opgauge_runner.timing.workload import Workload

SINGLE_PROCESSES = 3
_GROUP_BYTES = 1 << 29  # of inputs held at once
_CHEAP_RESTART_SECONDS = 0.5
_ROUNDS_FOR_EACH_PARENT = 4
_FIRST_CALL = (rules.FIRST_CALL_FACTOR, rules.FIRST_CALL_SECONDS)
_MEMORY = (rules.MEMORY_FACTOR, rules.MEMORY_BYTES)
_BUDGET_SPENT = "the time budget was spent"


@dataclass(frozen=True)
class Timed:
    latency: Latency
    evidence: dict[str, Any]
    accuracy: Accuracy | None = None  # where timing showed a fault


@dataclass
class LatencyCheck:
    head: Side
    base: Side | None
    progress: Progress
    deadline: float = math.inf

    def run(self, workloads: Sequence[Workload]) -> dict[str, Timed]:
        if not workloads:
            return {}
        self._total = len(workloads)
        self._results: dict[str, Timed] = {}
        with using_device(self.head.suite.device, self.progress, alone=True):
            multiplied = {each.arithmetic.dtype for each in workloads if each.arithmetic} & set(FLOATS)
            peak = device_peak(self.head, multiplied) if self._has_time() else {}
            for sides in ([self.head], *([[self.base, self.head]] if self.base else [])):
                chosen = [each for each in workloads if (each.paired and self.base is not None) == (len(sides) == 2)]
                for group in _groups(chosen, len(sides)):
                    self._sample(sides, group, self._update)
                    speedups = self._speedups(group)
                    for series in group:
                        self._results[series.workload.id] = self._timed(series, peak, speedups.get(series.workload.id))
        return self._results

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
                    self.progress("Timing", len(self._results) + len(group) - len(pending), self._total)
                    if update(series) and not series.failure:
                        still_open.append(series)
                    if not self._has_time():
                        return
            pending = still_open

    def _update(self, series: Series) -> bool:
        if len(series.sides) == 1:
            series.wants_inspection = False
            return True
        base, head = series.sides
        observations, threshold = series.observations, series.workload.threshold
        series.wants_inspection = rules.is_metric_open(base.memory, head.memory, *_MEMORY)
        # A verdict that is reached stands, while more pairs are taken for the other costs.
        if series.verdict == "unsure":
            confirming = observations[series.confirming_from :] if series.confirming_from else []
            series.verdict = rules.decide(observations, confirming, threshold, self._total)
        if series.confirming_from is None and rules.is_suspect(observations, threshold):
            series.confirming_from = len(observations)
        in_doubt = series.verdict == "unsure" and not rules.is_hopeless(observations, threshold)
        slow_start = rules.is_metric_open(base.first_calls, head.first_calls, *_FIRST_CALL)
        return in_doubt or series.wants_inspection or slow_start

    def _speedups(self, group: Sequence[Series]) -> dict[str, Series]:
        """The head against each baseline, paired as it is against the base."""
        by_side: dict[Side, list[Series]] = {}
        for series in group:
            workload = series.workload
            if workload.baseline and not series.failure:
                requests = [workload.baseline.request, workload.request]
                race = Series(workload, requests, series.tensors, wants_inspection=False)
                by_side.setdefault(workload.baseline.side, []).append(race)
        for side, races in by_side.items():
            self._sample([side, self.head], races, lambda race: rules.is_speedup_open(race.observations))
        return {race.workload.id: race for races in by_side.values() for race in races}

    def _timed(self, series: Series, peak: Message, race: Series | None) -> Timed:
        workload, head, compared = series.workload, series.sides[-1], len(series.sides) == 2
        base = series.sides[0] if compared else Samples()
        named = {"base": base, "head": head}
        evidence = {"seconds": {name: samples.blocks for name, samples in named.items() if samples.blocks}}
        count, accuracy = len(head.blocks), None
        if series.failure and series.failure.of_head_alone:
            detail = f"when called repeatedly: {series.failure}"
            score = Score(within_tolerance=False, fault=series.failure.fault, symptom="fails when timed", detail=detail)
            accuracy = Accuracy(
                verdict="regressed" if compared else "failed", reason=detail, head=score, rank="ordinary"
            )
        verdict = series.verdict if compared else "measured" if count else "unsure"
        bounds = rules.interval(series.observations) if len(series.observations) > 1 else None
        reason = f"{bounds.ratio:.3f}× (from {bounds.low:.3f} to {bounds.high:.3f})" if bounds else ""
        if verdict == "unsure":
            hopeless = rules.is_hopeless(series.observations, workload.threshold)
            cause = series.failure or ("too near the threshold or too noisy" if hopeless else _BUDGET_SPENT)
            reason = f"{reason} after {counted(count, 'pair')} of processes: {cause}".lstrip()
        elif base.blocks:
            reason += f": {format_seconds(head.seconds)}, was {format_seconds(base.seconds)}"
        speedup = rules.speedup(race.observations) if race else None
        if race and not speedup:
            reason = f"{reason}; not timed against its baseline: {race.failure or _BUDGET_SPENT}".removeprefix("; ")
        latency = Latency(
            verdict=verdict,
            reason=reason,
            **(bounds._asdict() if bounds else {}),
            processes=count,
            base=timing_of(workload.arithmetic, base, peak),
            head=timing_of(workload.arithmetic, head, peak),
            first_call=rules.metric(base.first_calls, head.first_calls, *_FIRST_CALL),
            peak_memory=rules.metric(base.memory, head.memory, *_MEMORY),
            speedup=speedup,
        )
        return Timed(latency, evidence, accuracy)


def _groups(workloads: Sequence[Workload], sides: int) -> Iterator[list[Series]]:
    group, size = [], 0
    for workload in workloads:
        group.append(Series(workload, [workload.request] * sides, workload.tensors()))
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
