"""The accuracy engine: has a source run its cases in batches, and makes sure of every suspect.

It only decides what to run next. What the runs mean is for the rules in `opgauge.verdicts`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from opgauge.records import Accuracy, Evidence
from opgauge.units import listed
from opgauge.verdicts.accuracy import MOST_SEEDS, is_far_worse
from opgauge.verdicts.judging import OUT_OF_TIME, combined, is_suspect, judge, standing, varies
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.progress import Progress, silent
from opgauge_runner.sources.source import Source

REPEATS = 7  # of a case whose outputs vary from call to call
_SEED_STEP = 1_000_003
_EVIDENCE_FOR_EACH_OP = 12

Batch = Sequence[CaseInfo]
Runs = dict[str, list[Scores]]  # by case


@dataclass
class AccuracyCheck:
    source: Source
    compared: bool  # whether there is a base
    seed: int = 0
    progress: Progress = silent
    known_reason: Callable[[str], str | None] = lambda case_id: None
    using_device: Callable[[], AbstractContextManager[object]] = nullcontext
    cases: dict[str, CaseInfo] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._earlier: list[Batch] = []  # all that the present processes have run
        self._sequences: dict[str, str] = {}  # by case, the ops after which alone it goes wrong
        self._evidence_kept: Counter[str] = Counter()

    def run(self, deadline: float = math.inf) -> dict[str, Accuracy]:
        """Where some cases are to be timed, the others get half of the time."""
        try:
            with self.using_device():
                self.cases = {case.id: case for case in self.source.cases()}
            verdicts = {case.id: case.settled for case in self.cases.values() if case.settled}
            timed = any(case.kind == "timed" for case in self.cases.values())
            halfway = (time.monotonic() + deadline) / 2 if timed else deadline
            for batch in self._batches():
                if time.monotonic() < (deadline if batch[0].kind == "timed" else halfway) or self.source.runs_to_list:
                    self.progress(self.source.stage, len(verdicts), len(self.cases))
                    with self.using_device():
                        verdicts |= self._judge(batch)
        finally:
            self._restart()
        return {case_id: verdicts.get(case_id, OUT_OF_TIME) for case_id in self.cases}

    def _batches(self) -> Iterator[Batch]:
        batch: list[CaseInfo] = []
        size = 0
        for case in sorted(self.cases.values(), key=lambda case: case.kind == "timed"):
            if case.settled:
                continue
            if batch and (size >= self.source.batch_size or not self._go_together(batch[0], case)):
                yield batch
                batch, size = [], 0
            batch.append(case)
            size += case.size
        yield from filter(None, [batch])

    def _go_together(self, one: CaseInfo, other: CaseInfo) -> bool:
        return (self.source.mixes_ops or one.op == other.op) and (one.kind == "timed") == (other.kind == "timed")

    def _judge(self, batch: Batch) -> dict[str, Accuracy]:
        runs: Runs = {case.id: [] for case in batch}
        earlier = list(self._earlier)
        self._run(batch, runs)
        self._repeat(batch, runs, earlier)
        seeds: Runs = {name: [combined(each)] for name, each in runs.items()}
        for further in range(1, MOST_SEEDS):
            self._run([case for case in batch if standing(case, seeds[case.id]) == "open"], seeds, further)
        for case in self._to_run_alone(batch, seeds, self._is_cheap(runs)):
            self._restart()
            self._run([case], runs)
            self._run([case], runs)  # as a first call, and as a later one
            seeds[case.id][0] = combined(runs[case.id])
        verdicts = {case.id: self._verdict(case, seeds[case.id]) for case in batch}
        if any(verdict.verdict == "regressed" for verdict in verdicts.values()) and self._is_cheap(runs):
            self._restart()  # what a broken kernel leaves behind must not be blamed on the next
        return verdicts

    def _to_run_alone(self, batch: Batch, seeds: Runs, is_cheap: bool) -> list[CaseInfo]:
        """Far worse because of its inputs, or of the calls before it? That is asked of the plainest such case, and of
        each that was far worse on one seed only.
        """
        wrong = [case for case in batch if _is_newly_wrong(seeds[case.id][0])]
        plainest = sorted(wrong, key=lambda case: (case.complexity, case.rarity))[:1] if is_cheap else []
        return [case for case in wrong if case in plainest or _stands_out(seeds[case.id])]

    def _repeat(self, batch: Batch, runs: Runs, earlier: Sequence[Batch]) -> None:
        """Runs the same inputs again, to tell a fault from chance and from the work of earlier calls."""
        first = {name: each[0] for name, each in runs.items()}
        if all(scores.agrees for scores in first.values()):
            return
        again = [
            case
            for case in batch
            if _can_be_repeated(first[case.id]) and (self._is_cheap(runs) or is_suspect(case, first[case.id]))
        ]
        if again and (self.compared or any(_may_have_spoilt_its_process(scores) for scores in first.values())):
            self._restart()
        self._run(again, runs)
        vanished = [case.id for case in again if _went_away(runs[case.id])]
        if self.compared and earlier and vanished:
            # The base must meet the same sequence of calls before the head alone is blamed.
            self._restart()
            for each in earlier:
                self._run(each, {})
            self._run(again, runs)
            self._restart()
            ops = listed(case.op for each in reversed(earlier) for case in each)
            self._sequences |= {name: ops for name in vanished if _went_away(runs[name][::-1])}
        if self._is_cheap(runs):  # a first call at its size may differ from later ones
            self._run([case for case in again if is_suspect(case, runs[case.id][-1])], runs)
        varying = [case for case in again if varies(runs[case.id])]
        for _ in range(REPEATS - 1):
            self._run(varying, runs)

    def _is_cheap(self, runs: Runs) -> bool:
        return any(each[0].digests for each in runs.values())

    def _run(self, cases: Batch, runs: Runs, further: int = 0) -> None:
        if cases:
            self._earlier.append(cases)
            for case, scores in zip(cases, self.source.measure(cases, self.seed + further * _SEED_STEP), strict=True):
                runs.setdefault(case.id, []).append(scores)

    def _restart(self) -> None:
        self.source.restart()
        self._earlier = []

    def _verdict(self, case: CaseInfo, seeds: Sequence[Scores]) -> Accuracy:
        accuracy = judge(case, seeds, compared=self.compared, known=self.known_reason(case.id) or case.known)
        if accuracy.verdict == "regressed" and case.id in self._sequences:
            reason = f"{accuracy.reason}; it comes back after calls of {self._sequences[case.id]}"
            accuracy = accuracy.model_copy(update={"reason": reason})
        changed = accuracy.verdict in ("regressed", "failed", "improved")
        if changed and seeds[0].evidence and self._evidence_kept[case.op] < _EVIDENCE_FOR_EACH_OP:
            self._evidence_kept[case.op] += 1
            self.evidence[case.id] = seeds[0].evidence()
        return accuracy


def _can_be_repeated(scores: Scores) -> bool:
    """A hang would cost its whole time limit again."""
    return not scores.unjudged and not any(score and score.fault == "timeout" for score in scores[:2])


def _may_have_spoilt_its_process(scores: Scores) -> bool:
    return bool(scores.head and scores.head.fault in ("exception", "mutation"))


def _went_away(runs: Sequence[Scores]) -> bool:
    first, again = runs[0].head, runs[1].head
    return bool(first and again and is_far_worse(again, first))


def _is_newly_wrong(scores: Scores) -> bool:
    base, head = scores.base, scores.head
    return bool(base and head and head.outputs and not head.intermittent and is_far_worse(base, head))


def _stands_out(seeds: Sequence[Scores]) -> bool:
    first, *others = (each.head for each in seeds)
    return bool(first and others and all(other and is_far_worse(other, first) for other in others))
