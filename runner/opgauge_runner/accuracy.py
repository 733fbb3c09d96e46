"""The accuracy check: run each case on each side, score what came back, and make sure of every suspect."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from opgauge.cases.case import Case
from opgauge.cases.reference_values import HAS_EXTENDED_PRECISION, needs_extended_precision
from opgauge.cases.tolerances import Tolerance
from opgauge.records import Accuracy, Evidence, Score
from opgauge.suite.planning import Plan
from opgauge.verdicts.accuracy import Facts, confirmation, rank_of, typical, worsening, worst
from opgauge_runner.cache import key_of
from opgauge_runner.device_lock import using_device
from opgauge_runner.probe_client.batches import Batches
from opgauge_runner.probe_client.outcomes import Batch, Executor, Outcome, Trial
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.scoring.scorer import Scorer

REPEATS = 7  # of a case whose outputs vary from call to call
_EVIDENCE_FOR_EACH_OP = 12
_LOST = ("timeout", "crash")
_NO_YARDSTICK = "this machine has no precision beyond float64 to judge float64 by"

Runs = list[Outcome]  # of one case on one side; several only where they differ


def _digest_of(outcomes: Sequence[Outcome]) -> str:
    return key_of([outcome.digest for outcome in outcomes])


@dataclass
class AccuracyCheck:
    head: Side
    base: Side | None
    plan: Plan
    tolerances: Mapping[str, Tolerance]
    scorer: Scorer
    seed: int
    progress: Progress
    evidence: Evidence = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._executors: list[Executor] = []
        self._evidence_kept: Counter[str] = Counter()

    def run(self, cases: Sequence[Case], stage: str, deadline: float = math.inf) -> dict[str, Accuracy | None]:
        """None stands for a timed case whose output needs no remark."""
        results: dict[str, Accuracy | None] = {}
        if not HAS_EXTENDED_PRECISION:
            unjudgeable = Accuracy(verdict="unsupported", reason=_NO_YARDSTICK)
            results = {case.id: None if case.timed else unjudgeable for case in cases if needs_extended_precision(case)}
        results |= {
            case.id: Accuracy(verdict="unsupported", reason=case.unsupported) for case in cases if case.unsupported
        }
        batches = Batches([case for case in cases if case.id not in results], self._trial)
        self._executors = [Executor(side, batches.work_ahead) for side in (self.base, self.head) if side]
        try:
            for batch in takewhile(lambda _: time.monotonic() < deadline, batches):
                self.progress(stage, len(results), len(cases))
                with using_device(self.head.suite.device, self.progress, alone=False):
                    results |= self._judge(batch)
        finally:
            self._restart()
        late = Accuracy(verdict="unsupported", reason="not run: the time budget was spent")
        return {case.id: results.get(case.id, None if case.timed else late) for case in cases}

    def _trial(self, case: Case, further: int = 0) -> Trial:
        return Trial.of(case, self.seed + further, flushes=self.scorer.flushes)

    def _restart(self) -> None:
        for executor in self._executors:
            executor.restart()

    def _run_key(self, side: Side, batch: Batch) -> str:
        return f"{side.key} {batch.digest}"

    def _start(self, batch: Batch, executors: Sequence[Executor]) -> Iterator[list[Outcome]]:
        """Sets the sides to work; the iterator gives their outcomes."""
        if self.head.suite.latency.exclusive:
            return (self._alone(executor, batch.trials) for executor in executors)
        for executor in executors:
            executor.start()
        for executor in executors:
            executor.submit(batch.encoded)
        return (executor.collect(batch.trials) for executor in executors)

    def _on_each_side(self, trials: Sequence[Trial]) -> Iterator[list[Outcome]]:
        return self._start(Batch(trials), self._executors)

    def _alone(self, executor: Executor, trials: Sequence[Trial]) -> list[Outcome]:
        try:
            return executor.run(trials)
        finally:
            executor.restart()

    def _first_outcomes(self, batch: Batch) -> list[list[Outcome]]:
        """A base whose outputs are remembered is run only if the head's differ from them."""
        remembered = self.scorer.recall(self._run_key(self.base, batch)) if self.base else None
        first = list(self._start(batch, self._executors[-1:] if remembered else self._executors))
        if remembered:
            unchanged = _digest_of(first[0]) == remembered
            first = [first[0] if unchanged else next(self._start(batch, self._executors[:1])), first[0]]
        for executor, outcomes in zip(self._executors, first, strict=True):
            if not any(outcome.fault in _LOST for outcome in outcomes):
                self.scorer.remember(self._run_key(executor.side, batch), _digest_of(outcomes))
        return first

    def _judge(self, batch: Batch) -> dict[str, Accuracy | None]:
        trials, first = batch.trials, self._first_outcomes(batch)
        # Two sides that agree to the bit have repeated each other.
        agreed = len(first) == 2 and all(base.digest == head.digest for base, head in zip(*first, strict=True))
        runs = [[[outcome] for outcome in side] for side in first] if agreed else self._repeated(trials, first)
        return {trial.case.id: self._verdict(trial, *sides) for trial, *sides in zip(trials, *runs, strict=True)}

    def _repeated(self, trials: Sequence[Trial], first: list[list[Outcome]]) -> list[list[Runs]]:
        """Runs the batch again in fresh processes, where no other op has left a setting or a broken heap behind."""
        runs = [[[outcome] for outcome in side] for side in first]
        again = [
            index
            for index in range(len(trials))
            if not any(side[index].fault in _LOST or side[index].skipped for side in first)
        ]
        if self.base or any(outcome.fault for outcome in first[0]):
            self._restart()
        varying = set()
        for side, outcomes in zip(runs, self._on_each_side([trials[index] for index in again]), strict=True):
            for index, outcome in zip(again, outcomes, strict=True):
                if outcome.digest != side[index][0].digest:
                    varying.add(index)
                side[index] = [outcome]
        for _ in range(REPEATS - 1 if varying else 0):
            for side, outcomes in zip(
                runs, self._on_each_side([trials[index] for index in sorted(varying)]), strict=True
            ):
                for index, outcome in zip(sorted(varying), outcomes, strict=True):
                    side[index].append(outcome)
        return runs

    def _score(self, trial: Trial, runs: Runs, *, is_base: bool = False) -> Score | None:
        """Chance must not pass for drift, so a varying base is taken at its worst and a varying head at its median."""
        scores = [self.scorer.score(trial, run, self.tolerances[trial.case.id]) for run in runs if not run.unsupported]
        if fallback := next(filter(None, (run.fallback for run in runs)), None):
            scores = [score.model_copy(update={"fallback": fallback}) for score in scores]
        if len(scores) < 2:
            return scores[0] if scores else None
        chosen = worst(scores) if is_base else typical(scores)
        return chosen.model_copy(update={"deterministic": len({run.digest for run in runs}) == 1})

    def _verdict(self, trial: Trial, *sides: Runs) -> Accuracy | None:
        case = trial.case
        if (
            case.timed
            and len(sides) == 2
            and len({run.digest for runs in sides for run in runs}) == 1
            and sides[1][0].outputs
            and not sides[1][0].fallback
        ):
            return None
        accuracy = self._compared(trial, *sides) if self.base else self._single(trial, sides[0])
        if (
            accuracy.verdict in ("regressed", "failed", "improved")
            and self._evidence_kept[case.op.name] < _EVIDENCE_FOR_EACH_OP
        ):
            self._evidence_kept[case.op.name] += 1
            named = zip(("head", "base"), reversed(sides), strict=False)
            self.evidence[case.id] = {name: self.scorer.evidence(trial, runs[0]) for name, runs in named}
        can_be_timed = accuracy.head is not None and accuracy.head.fault not in ("exception", "crash", "timeout")
        plain = accuracy.verdict in ("same", "passed") and not sides[-1][0].fallback
        return None if case.timed and can_be_timed and plain else accuracy

    def _single(self, trial: Trial, runs: Runs) -> Accuracy:
        head = self._score(trial, runs)
        if head is None:
            return Accuracy(verdict="unsupported", reason=runs[0].unsupported or "")
        if head.fault is None:
            return Accuracy(verdict="passed", reason=runs[0].unscored.get("nan", ""), head=head)
        known = self.plan.known_reason(trial.case.id)
        return Accuracy(
            verdict="failed", reason=head.detail or "", head=head, rank=rank_of(trial.case, head), known=known
        )

    def _compared(self, trial: Trial, base_runs: Runs, head_runs: Runs) -> Accuracy:
        assert self.base is not None
        case, head = trial.case, self._score(trial, head_runs)
        identical = len(base_runs) == 1 and base_runs[0].digest == head_runs[0].digest
        absent = case.op.name in self.base.import_errors
        base = None if absent else head if identical else self._score(trial, base_runs, is_base=True)
        if head is None:
            reason = head_runs[0].unsupported or ""
            if base is None or base.max_error is None or head_runs[0].skipped:
                return Accuracy(verdict="unsupported", reason=reason, base=base)
            return Accuracy(
                verdict="regressed", reason=f"no longer supported: {reason}", base=base, rank=rank_of(case, None)
            )
        if base is None:
            return Accuracy(verdict="new", reason=head.detail or "", head=head)
        if not identical:
            facts = Facts.of(case)
            worse = worsening(base, head, facts)
            if worse and (not worse.by_chance or self._confirmed(case, base, head)):
                return Accuracy(
                    verdict="regressed", reason=worse.reason, base=base, head=head, rank=rank_of(case, head)
                )
            if not worse and worsening(head, base, facts):
                return Accuracy(
                    verdict="improved",
                    reason=f"the base had: {base.detail or base.fallback or 'larger errors'}",
                    base=base,
                    head=head,
                )
        known = (self.plan.known_reason(case.id) or "the base has it too") if head.fault and base.fault else None
        return Accuracy(verdict="same", reason=head.detail or "", base=base, head=head, known=known)

    def _confirmed(self, case: Case, base: Score, head: Score) -> bool:
        seeds = [(base, head)]
        while (state := confirmation(seeds, Facts.of(case))) == "open":
            trial = self._trial(case, 1_000_003 * len(seeds))
            before, after = (self._score(trial, outcomes) for outcomes in self._on_each_side([trial]))
            if before is None or after is None:
                return False
            seeds.append((before, after))
        return state == "confirmed"
