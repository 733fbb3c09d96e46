"""The latency check: rounds of timing, each spent only on the cases still in doubt."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from opgauge.cases.case import Case
from opgauge.dtypes import FLOATS
from opgauge.records import Accuracy, Evidence, Latency, LatencyVerdict, Score
from opgauge.units import counted, format_seconds
from opgauge.verdicts import latency as rules
from opgauge_runner.device_lock import using_device
from opgauge_runner.probe.wire import Message
from opgauge_runner.probe_client.outcomes import Trial
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.timing.sampling import Sampler, Samples, Series
from opgauge_runner.timing.throughput import device_peak, timing_of

SINGLE_PROCESSES = 3
_GROUP_BYTES = 1 << 29  # of inputs held at once
_CHEAP_RESTART_SECONDS = 0.5
_ROUNDS_FOR_EACH_PARENT = 4
_FIRST_CALL = (rules.FIRST_CALL_FACTOR, rules.FIRST_CALL_SECONDS)
_MEMORY = (rules.MEMORY_FACTOR, rules.MEMORY_BYTES)


@dataclass
class LatencyCheck:
    sides: Sequence[Side]  # base and head, or the head alone
    thresholds: Mapping[str, float]
    seed: int
    progress: Progress
    deadline: float = math.inf
    evidence: Evidence = field(default_factory=dict)
    faults: dict[str, Accuracy] = field(default_factory=dict)  # of heads that failed only when called many times

    def run(self, cases: Sequence[Case]) -> dict[str, Latency]:
        if not cases:
            return {}
        self._total = len(cases)
        results: dict[str, Latency] = {}
        head = self.sides[-1]
        with using_device(head.suite.device, self.progress, alone=True):
            multiplied = {case.dtype for case in cases if case.op.family.flops and case.dtype in FLOATS}
            peak = device_peak(head, multiplied) if time.monotonic() < self.deadline else {}
            while len(results) < len(cases):
                group = self._group(cases[len(results) :])
                self._sample(group, len(results))
                results |= {series.trial.case.id: self._latency(series, peak) for series in group}
        return results

    def _group(self, cases: Sequence[Case]) -> list[Series]:
        group, size = [], 0
        for case in cases:
            group.append(Series(Trial.of(case, self.seed), [Samples() for _ in self.sides]))
            size += sum(array.nbytes for array in group[-1].trial.inputs)
            if size > _GROUP_BYTES:
                break
        return group

    def _sample(self, group: Sequence[Series], finished: int) -> None:
        sampler = Sampler(self.sides)
        pending = list(group)
        for done in range(rules.MOST_PAIRS if len(self.sides) == 2 else SINGLE_PROCESSES):
            if not pending or time.monotonic() >= self.deadline:
                return
            self._renew_parents(done)
            with closing(sampler.round(pending)) as measured:
                for series in measured:
                    self.progress("Timing", finished + len(group) - len(pending), self._total)
                    self._update(series)
                    if time.monotonic() >= self.deadline:
                        return
            pending = [series for series in pending if self._is_open(series)]

    def _renew_parents(self, done: int) -> None:
        """Sides that share a parent share its luck. Others get new ones, so that confirmation is independent."""
        if len({side.prepared.environment for side in self.sides}) == 2 and done:
            parents = self.sides[0].parents
            if parents.restart_seconds < _CHEAP_RESTART_SECONDS or done % _ROUNDS_FOR_EACH_PARENT == 0:
                parents.restart()

    def _update(self, series: Series) -> None:
        base, head = series.sides[0], series.sides[-1]
        series.wants_inspection = rules.is_metric_open(base.memory, head.memory, *_MEMORY)
        # A verdict that is reached stands, while more pairs are taken for the other costs.
        if series.verdict == "unsure":
            series.verdict = self._decide(series)
        if series.confirming_from is None and rules.is_suspect(series.observations, self._threshold(series)):
            series.confirming_from = len(series.observations)

    def _threshold(self, series: Series) -> float:
        return self.thresholds[series.trial.case.id]

    def _decide(self, series: Series) -> LatencyVerdict:
        start = series.confirming_from
        confirming = series.observations[start:] if start else []
        return rules.decide(series.observations, confirming, self._threshold(series), self._total)

    def _is_hopeless(self, series: Series) -> bool:
        return rules.is_hopeless(series.observations, self._threshold(series))

    def _is_open(self, series: Series) -> bool:
        if series.failure or len(self.sides) == 1:
            return not series.failure
        base, head = series.sides
        slow_start = rules.is_metric_open(base.first_calls, head.first_calls, *_FIRST_CALL)
        return (series.verdict == "unsure" and not self._is_hopeless(series)) or series.wants_inspection or slow_start

    def _latency(self, series: Series, peak: Message) -> Latency:
        case, head = series.trial.case, series.sides[-1]
        base = series.sides[0] if len(series.sides) == 2 else Samples()
        named = {"base": base, "head": head}
        self.evidence[case.id] = {
            "seconds": {name: samples.blocks for name, samples in named.items() if samples.blocks}
        }
        count = len(head.blocks)
        if series.failure and series.failure.of_head_alone:
            detail = f"when called repeatedly: {series.failure}"
            score = Score(within_tolerance=False, fault=series.failure.fault, symptom="fails when timed", detail=detail)
            self.faults[case.id] = Accuracy(
                verdict="regressed" if len(self.sides) == 2 else "failed", reason=detail, head=score, rank="ordinary"
            )
        verdict = series.verdict if len(self.sides) == 2 else "measured" if count else "unsure"
        bounds = rules.interval(series.observations) if len(series.observations) > 1 else None
        reason = f"{bounds.ratio:.3f}× (from {bounds.low:.3f} to {bounds.high:.3f})" if bounds else ""
        if verdict == "unsure":
            cause = series.failure or (
                "too near the threshold or too noisy" if self._is_hopeless(series) else "the time budget was spent"
            )
            reason = f"{reason} after {counted(count, 'pair')} of processes: {cause}".lstrip()
        elif base.blocks:
            reason += f": {format_seconds(head.seconds)}, was {format_seconds(base.seconds)}"
        return Latency(
            verdict=verdict,
            reason=reason,
            **(bounds._asdict() if bounds else {}),
            processes=count,
            base=timing_of(case, base, peak),
            head=timing_of(case, head, peak),
            first_call=rules.metric(base.first_calls, head.first_calls, *_FIRST_CALL),
            peak_memory=rules.metric(base.memory, head.memory, *_MEMORY),
        )
