"""The accuracy engine: has a source run its cases in batches, and makes sure of every suspect.

It only decides what to run next. What the runs mean is for the rules in `opgauge.verdicts`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, Evidence
from opgauge.thresholds import THRESHOLDS
from opgauge.units import listed
from opgauge.verdicts.chance import combined, varies
from opgauge.verdicts.judging import OUT_OF_TIME, is_open, is_suspect, is_wrong, judge
from opgauge.verdicts.rules import is_far_worse
from opgauge.verdicts.scores import CaseInfo, Run, Scores, by_result, lead
from opgauge_runner.progress import OutOfTime, Repeating, silent
from opgauge_runner.sources.source import Source

REPEATS = 7  # of a case whose outputs vary from call to call
_SEED_STEP = 1_000_003
_EVIDENCE_FOR_EACH_OP = 12
_MOST_REPEATED = 2**19  # elements; a larger case runs again only if it is a suspect

Batch = Sequence[CaseInfo]
Runs = dict[str, list[Run]]  # by case


@dataclass
class AccuracyCheck:
    source: Source
    compared: bool  # whether there is a base
    seed: int = 0
    progress: Repeating = field(default_factory=lambda: Repeating(silent))
    known_reason: Callable[[str], str | None] = lambda case_id: None
    using_device: Callable[[], AbstractContextManager[object]] = nullcontext
    on_judged: Callable[[Batch, Mapping[str, Accuracy]], None] = lambda batch, verdicts: None
    cases: dict[str, CaseInfo] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.has_begun = False
        self._verdicts: dict[str, Accuracy] = {}
        self._earlier: list[Batch] = []  # all that the present processes have run
        self._sequences: dict[str, str] = {}  # by case, the ops after which alone it goes wrong
        self._wrong: set[tuple[str, str, str]] = set()  # the groups that have a precedent
        self._evidence_kept: Counter[str] = Counter()

    def begin(self) -> None:
        """Lists the cases, and judges those that make up the source's breadth."""
        source, progress = self.source, self.progress
        with progress.without_deadline(), self.using_device():
            self.cases = {case.id: case for case in source.cases()}
        self._verdicts = {case.id: case.settled for case in self.cases.values() if case.settled}
        self.has_begun = True
        untimed = [case for case in self.cases.values() if case.kind != "timed"]
        with suppress(OutOfTime):
            self._judge_all(_first_of_each(untimed) if source.starts_broad else ())
        parts = iter(source.breadth())
        while True:
            with progress.without_deadline(), self.using_device():
                part = next(parts, None)
            if part is None:
                return
            self.cases |= {case.id: case for case in part}
            self._verdicts |= {case.id: case.settled for case in part if case.settled}
            with suppress(OutOfTime):
                self._judge_all([case for case in part if case.kind != "timed"])

    def run(self) -> dict[str, Accuracy]:
        """Breadth first. Where some cases are to be timed, the depth of the others gets half of the time left."""
        progress = self.progress
        try:
            if not self.has_begun:
                self.begin()
            untimed = [case for case in self.cases.values() if case.kind != "timed"]
            with suppress(OutOfTime), progress.without_deadline() if self.source.runs_to_list else nullcontext():
                halfway = (time.monotonic() + progress.deadline) / 2 if len(untimed) < len(self.cases) else math.inf
                with suppress(OutOfTime), progress.until(halfway):
                    self._judge_all(untimed)
                    self._judge_further()
                self._judge_all([case for case in self.cases.values() if case.kind == "timed"])
        finally:
            self._restart()
        verdicts = {case_id: self._verdicts.get(case_id, OUT_OF_TIME) for case_id in self.cases}
        # Searched cases differ from run to run, and would flood a history.
        for case_id in [name for name, case in self.cases.items() if case.is_searched and case.is_found]:
            own = verdicts[case_id]
            if not (
                is_wrong(own) or own.verdict == "improved" or own.known or (own.base and own.verdict == "unjudged")
            ):
                del self.cases[case_id], verdicts[case_id]
        return verdicts

    def _judge_further(self) -> None:
        with closing(self.source.further(self._verdicts)) as stages:
            while True:
                with self.using_device():
                    cases = next(stages, None)
                if cases is None:
                    return
                self.cases |= {case.id: case._replace(is_found=True) for case in cases}
                self._verdicts |= {case.id: case.settled for case in cases if case.settled}
                self._judge_all([case for case in cases if case.kind != "timed"])

    def _judge_all(self, cases: Batch) -> None:
        for batch in self._batches([case for case in cases if case.id not in self._verdicts]):
            stage = (
                self.source.stage
                if self.source.mixes_ops or batch[0].op not in self.source.required
                else f"{self.source.stage} of {batch[0].op}"
            )
            self.progress(stage, len(self._verdicts), len(self.cases))
            with self.using_device():
                self._judge(batch)

    def _batches(self, cases: Batch) -> Iterator[Batch]:
        batch: list[CaseInfo] = []
        size = 0
        for case in cases:
            is_full = size >= self.source.batch_size or len(batch) >= self.source.batch_cases
            if batch and (is_full or not (self.source.mixes_ops or batch[0].op == case.op)):
                yield batch
                batch, size = [], 0
            batch.append(case)
            size += case.size
        yield from filter(None, [batch])

    def _judge(self, batch: Batch) -> None:
        """If the time ends meanwhile, each case is judged by the runs that it has had."""
        runs: Runs = {}
        seeds: Runs = {}  # the further ones
        earlier = list(self._earlier)
        batch = [case._replace(has_precedent=True) if _group(case) in self._wrong else case for case in batch]
        try:
            self._run(batch, runs)
            self._repeat(batch, runs, earlier)
            for further in range(1, THRESHOLDS.most_seeds):
                self._run([case for case in batch if is_open(case, _seeds(case, runs, seeds))], seeds, further)
            for case in self._to_run_alone(batch, runs, seeds):
                self._restart()
                self._run([case], runs)
                self._run([case], runs)  # as a first call, and as a later one
        except OutOfTime:
            self._restart()
            raise
        finally:
            verdicts = {case.id: self._verdict(case, _seeds(case, runs, seeds)) for case in batch if case.id in runs}
            self._verdicts |= verdicts
            self._wrong |= {_group(case) for case in batch if _sets_precedent(case, verdicts.get(case.id))}
            self.on_judged(batch, verdicts)
        if any(verdict.verdict == "regressed" for verdict in verdicts.values()) and self._is_cheap(runs):
            self._restart()  # what a broken kernel leaves behind must not be blamed on the next

    def _to_run_alone(self, batch: Batch, runs: Runs, seeds: Runs) -> list[CaseInfo]:
        """Far worse because of its inputs, or of the calls before it? That is asked of the plainest such case, and of
        each that was far worse on one seed only.
        """
        wrong = [case for case in batch if any(map(_is_newly_wrong, _seeds(case, runs, seeds)[0].values()))]
        plainest = sorted(wrong, key=lambda case: (case.complexity, case.rarity))[:1] if self._is_cheap(runs) else []
        return [
            case
            for case in wrong
            if case in plainest or any(map(_stands_out, by_result(_seeds(case, runs, seeds)).values()))
        ]

    def _repeat(self, batch: Batch, runs: Runs, earlier: Sequence[Batch]) -> None:
        """Runs the same inputs again, to tell a fault from chance and from the work of earlier calls."""
        first = {name: each[0] for name, each in runs.items()}
        if all(lead(run).agrees for run in first.values()):
            return
        is_cheap = self._is_cheap(runs)
        again = [
            case
            for case in batch
            if _can_be_repeated(lead(first[case.id]))
            and not case.has_precedent
            and (
                (is_cheap and (case.size <= _MOST_REPEATED or _has_fault(first[case.id])))
                or is_suspect(case, first[case.id])
            )
        ]
        if again and (self.compared or any(_may_have_spoilt_its_process(lead(run)) for run in first.values())):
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
        if is_cheap:  # a first call at its size may differ from later ones
            self._run([case for case in again if is_suspect(case, runs[case.id][-1])], runs)
        varying = [case for case in again if any(map(varies, by_result(runs[case.id]).values()))]
        for _ in range(REPEATS - 1):
            self._run(varying, runs)

    def _is_cheap(self, runs: Runs) -> bool:
        return any(lead(each[0]).digests for each in runs.values())

    def _run(self, cases: Batch, runs: Runs, further: int = 0) -> None:
        if cases:
            self._earlier.append(cases)
            for case, run in zip(cases, self.source.measure(cases, self.seed + further * _SEED_STEP), strict=True):
                runs.setdefault(case.id, []).append(run)
                self.progress.again()

    def _restart(self) -> None:
        self.source.restart()
        self._earlier = []

    def _verdict(self, case: CaseInfo, seeds: Sequence[Run]) -> Accuracy:
        accuracy = judge(case, seeds, compared=self.compared, known=self.known_reason(case.id) or case.known)
        if accuracy.verdict == "regressed" and case.id in self._sequences:
            reason = f"{accuracy.reason}; it comes back after calls of {self._sequences[case.id]}"
            accuracy = accuracy.model_copy(update={"reason": reason})
        changed, evidence = accuracy.verdict in ("regressed", "failed", "improved"), lead(seeds[0]).evidence
        if changed and evidence and (self._evidence_kept[case.op] < _EVIDENCE_FOR_EACH_OP or case.is_searched):
            self._evidence_kept[case.op] += 1
            with suppress(OutOfTime, OpgaugeError):  # no verdict depends on it
                self.evidence[case.id] = evidence()
        return accuracy


def breadth_first(checks: Sequence[AccuracyCheck]) -> Iterator[AccuracyCheck]:
    """Each in turn, to be run, once all have had their first cases. Only one keeps its processes at a time."""

    def make_way_for(check: AccuracyCheck) -> None:
        for other in checks if check.cases or not check.has_begun else ():
            if other is not check:
                other._restart()

    for check in (each for each in checks if each.source.starts_broad):
        make_way_for(check)
        with suppress(OutOfTime):
            check.begin()
    for done, check in enumerate(checks, 1):
        make_way_for(check)
        # A source that has had no first cases yet keeps half of a budget.
        must_share = any(each.source.runs_to_list for each in checks[done:])
        with check.progress.until((time.monotonic() + check.progress.deadline) / 2 if must_share else math.inf):
            yield check


def _group(case: CaseInfo) -> tuple[str, str, str]:
    return case.op, case.dtype, case.kind


def _sets_precedent(case: CaseInfo, accuracy: Accuracy | None) -> bool:
    """After such a fault, repeats and further seeds of the op's other cases would change no verdict."""
    head = accuracy and accuracy.head
    is_steady = head and head.fault == "tolerance" and head.gross and head.deterministic and not head.intermittent
    return bool(accuracy and is_wrong(accuracy) and case.facts.usual and is_steady)


def _first_of_each(cases: Batch) -> Batch:
    first: dict[object, CaseInfo] = {}
    for case in (each for each in cases if not each.settled):
        first.setdefault(_group(case), case)
    return list(first.values())


def _seeds(case: CaseInfo, runs: Runs, further: Runs) -> list[Run]:
    """The first stands for all runs on the first seed."""
    own = runs[case.id]
    first = own[0] if len(own) == 1 else {name: combined(each) for name, each in by_result(own).items()}
    return [first, *further.get(case.id, ())]


def _can_be_repeated(scores: Scores) -> bool:
    """A hang would cost its whole time limit again."""
    return not scores.unjudged and not any(score and score.fault == "timeout" for score in scores[:2])


def _has_fault(run: Run) -> bool:
    return any(each.head and each.head.gross for each in run.values())


def _may_have_spoilt_its_process(scores: Scores) -> bool:
    return bool(scores.head and scores.head.fault in ("exception", "mutation"))


def _went_away(runs: Sequence[Run]) -> bool:
    pairs = ((first.head, again.head) for first, again in by_result(runs[:2]).values())
    return any(first and again and is_far_worse(again, first) for first, again in pairs)


def _is_newly_wrong(scores: Scores) -> bool:
    base, head = scores.base, scores.head
    return bool(base and head and head.outputs and not head.intermittent and is_far_worse(base, head))


def _stands_out(seeds: Sequence[Scores]) -> bool:
    first, *others = (each.head for each in seeds)
    return bool(first and others and all(other and is_far_worse(other, first) for other in others))
