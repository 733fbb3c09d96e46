"""The cases that opgauge makes itself: of the catalogue's ops, and of a suite's kernels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from opgauge.cases.case import Case
from opgauge.cases.reference_values import HAS_EXTENDED_PRECISION, needs_extended_precision
from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, Gap, Score
from opgauge.suite.huge import is_huge
from opgauge.suite.left_out import left_out
from opgauge.verdicts import bars
from opgauge.verdicts.accuracy import NO_VALUES, is_garbage, worsening
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.judging import judge_timed
from opgauge.verdicts.scores import Bar, CaseInfo, Scores
from opgauge_runner.cache import key_of
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe_client.both_sides import BothSides
from opgauge_runner.probe_client.outcomes import Batch, Outcome, Trial
from opgauge_runner.probe_client.trials_ahead import TrialsAhead
from opgauge_runner.scoring.scorer import Scorer
from opgauge_runner.sources.bars import Bars
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.workload import Workload, case_workload

_REMOVED = Accuracy(verdict="removed", reason="the head's suite no longer has this case")
_TOO_PRECISE = Accuracy(verdict="unjudged", reason="this machine has no precision beyond float64 to judge float64 by")
_PERFECT = Score(within_tolerance=True, max_error=0, rms_error=0)
_WRONG = ("failed", "regressed")
_UNSCORED = Score(within_tolerance=True)  # of a timed output that is the base's to the bit


class CatalogueSource(Source):
    stage = "Accuracy"
    batch_size = 2**23  # input elements

    def __init__(self, job: Job, setup: Setup) -> None:
        self._job, self._setup = job, setup
        self._cases = {name: case for name, case in setup.plan.cases.items() if self.owns(case)}
        self._tolerances = setup.tolerances
        self._by_op: dict[str, list[Case]] = defaultdict(list)
        for case in setup.plan.cases.values():
            self._by_op[case.op.name].append(case)
        self.required = [
            name for name in setup.plan.suite.kernels if name in self._by_op or name in setup.plan.caseless
        ]
        runnable = (case for case in self._cases.values() if not _settled(case))
        self._ahead = TrialsAhead(sorted(runnable, key=lambda case: case.timed), partial(self._trial, job.seed))
        self._sides = BothSides(setup.base, setup.head, self._ahead.work)
        self._bars = Bars(setup)
        self._latest: tuple[object, Batch, dict[str, str]] | None = None

    def owns(self, case: Case) -> bool:
        return not is_huge(case)

    @property
    def _is_one_op(self) -> bool:
        """As in the edit loop, where the same few cases are run again and again."""
        return self._job.pattern is not None and len(self._by_op) == 1

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(flushes=self._setup.yardstick.flushes_subnormals, keeps_all=self._is_one_op)

    def cases(self) -> list[CaseInfo]:
        plan, base_plan = self._setup.plan, self._setup.base_plan
        earlier = filter(self.owns, base_plan.cases.values()) if base_plan else ()
        gone = (case for case in earlier if case.id not in plan.cases and case.op.name not in plan.caseless)
        removed = [case_info(case)._replace(settled=_REMOVED) for case in gone]
        return [*(self._info(case) for case in self._cases.values()), *removed]

    def _info(self, case: Case) -> CaseInfo:
        return case_info(case, self._tolerances[case.id])._replace(settled=_settled(case))

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Scores]:
        is_first = self._ahead.is_due(cases[0].id)
        batch, failures = self._batch(cases, seed)
        made = [case for case in cases if case.id not in failures]
        found = self._run(made, batch, is_first) if made else iter(())
        return (
            Scores(None, None, unjudged=failures[case.id]) if case.id in failures else next(found) for case in cases
        )

    def _run(self, cases: Sequence[CaseInfo], batch: Batch, is_first: bool) -> Iterator[Scores]:
        outcomes = self._first_outcomes(cases, batch) if is_first else self._sides.run(batch, self._sides.all)
        found = map(self._with_bar, batch.trials, outcomes[-1], map(self._scores, batch.trials, *outcomes))
        return self._bars.unless_mismatched(batch.trials[0].case, found)

    def restart(self) -> None:
        self._sides.restart()
        self._bars.restart()

    def close(self) -> None:
        self.restart()
        if "_scorer" in vars(self):
            self._scorer.close()

    def left_out(self, op: str) -> Iterable[Gap]:
        job, suite, gradients = self._job, self._setup.plan.suite, self._setup.head.abilities.gradients
        if op not in self._by_op:
            reason = self._setup.plan.caseless.get(op, "the head's suite no longer has it")
            return [Gap(part="accuracy", reason=reason)]
        checks = job.checks or suite.checks
        filtered, interpreter = bool(job.pattern or job.case_ids), self._setup.interpreter
        return left_out(
            suite, checks, self._by_op[op], has_gradients=gradients, filtered=filtered, interpreter=interpreter
        )

    def notes(self) -> Sequence[str]:
        return self._scorer.notes if "_scorer" in vars(self) else ()

    def workloads(self, verdicts: Mapping[str, Accuracy]) -> Iterator[Workload]:
        thresholds = self._setup.thresholds
        for case in (case for case in self._cases.values() if case.timed):
            accuracy = verdicts[case.id]
            base, head = (score and score.fault not in NO_VALUES for score in (accuracy.base, accuracy.head))
            # A call with no right value to be held to can still be timed.
            if head or (accuracy.verdict == "unjudged" and not accuracy.head and self._has_inputs(case)):
                yield replace(
                    case_workload(case, self._job.seed),
                    threshold=thresholds[case.id],
                    paired=bool(base if head else self._setup.base),
                    judge=partial(self._judge_timed, case) if head else None,
                    baseline=None if accuracy.verdict in _WRONG and not accuracy.known else self._bars.contender(case),
                )

    def _has_inputs(self, case: Case) -> bool:
        try:
            return bool(self._trial(self._job.seed, case))
        except OpgaugeError:
            return False

    def _judge_timed(self, case: Case, base: Sequence[Outcome], head: Sequence[Outcome]) -> Accuracy | None:
        if {each.digest for each in head} <= {each.digest for each in base}:
            return None
        trial = self._trial(self._job.seed, case)
        try:
            bases, heads = ([score for each in side if (score := self._score(trial, each))] for side in (base, head))
            if not bases:
                heads = [
                    score for each, score in zip(head, heads, strict=False) if not self._meets_bar(trial, each, score)
                ]
        except OpgaugeError as error:
            return Accuracy(verdict="unjudged", reason=str(error))
        if not heads:
            return None
        return judge_timed(self._info(case), bases, heads, self._setup.plan.known_reason(case.id))

    def _trial(self, seed: int, case: Case) -> Trial:
        return Trial.of(case, seed, flushes=self._setup.yardstick.flushes_subnormals)

    def _batch(self, cases: Sequence[CaseInfo], seed: int) -> tuple[Batch, dict[str, str]]:
        """And for each case whose inputs a user's generator could not make, why."""
        key = seed, [case.id for case in cases]
        if self._latest is None or self._latest[0] != key:
            trial_of = self._ahead.take if seed == self._job.seed else partial(self._trial, seed)
            trials, failures = [], {}
            for case in cases:
                try:
                    trials.append(trial_of(self._cases[case.id]))
                except OpgaugeError as error:
                    failures[case.id] = str(error)
            self._latest = key, Batch(trials), failures
        return self._latest[1:]

    def _first_outcomes(self, cases: Sequence[CaseInfo], batch: Batch) -> list[list[Outcome]]:
        """A base whose outputs are remembered to be the head's is spared the cases that it could not do better."""
        sides, scorer = self._sides, self._scorer
        # One op's author has most likely changed its outputs, and both sides at once take no longer than one.
        remembered = sides.base and not self._is_one_op and scorer.recall(f"{sides.base.side.key} {batch.digest}")
        outcomes = sides.run(batch, [sides.head] if remembered else sides.all)
        if sides.base and remembered:
            head = outcomes[0]
            # Memory may save time and may never excuse: the machine or its settings can have changed since.
            wanted = (
                [
                    trial
                    for case, trial, outcome in zip(cases, batch.trials, head, strict=True)
                    if self._could_be_worse(case, trial, outcome)
                ]
                if _digest_of(head) == remembered
                else batch.trials
            )
            rerun = dict(zip(wanted, sides.run(Batch(wanted), [sides.base])[0], strict=True)) if wanted else {}
            outcomes = [[rerun.get(trial, outcome) for trial, outcome in zip(batch.trials, head, strict=True)], head]
        for executor, own in zip(sides.all, outcomes, strict=True):
            scorer.remember(f"{executor.side.key} {batch.digest}", _digest_of(own))
        return outcomes

    def _could_be_worse(self, case: CaseInfo, trial: Trial, outcome: Outcome) -> bool:
        head = None if case.kind == "timed" else self._scores(trial, outcome).head
        return head is None or head.fault is not None or worsening(_PERFECT, head, case.facts) is not None

    def _scores(self, trial: Trial, *outcomes: Outcome) -> Scores:
        """The outcomes are the base's, if there is one, and then the head's."""
        *before, now = outcomes
        digests = tuple(each.digest for each in outcomes)
        if now.skipped:
            return Scores(None, None, unjudged=now.unsupported or "")
        if self._setup.base and trial.case.op.name in self._setup.base.import_errors:
            before = []
        agreed = bool(before) and digests[0] == digests[1]
        if trial.case.timed and agreed and now.outputs and not now.fallback:
            return Scores(_UNSCORED, _UNSCORED, digests=digests)
        try:
            head = self._score(trial, now)
            base = head if agreed else self._score(trial, before[0]) if before else None
        except OpgaugeError as error:  # the reference's
            return Scores(None, None, unjudged=str(error), digests=digests)
        evidence = partial(self._evidence, trial, outcomes)
        return Scores(base, head, now.unsupported or "", "", "; ".join(now.unscored.values()), digests, evidence)

    def _with_bar(self, trial: Trial, outcome: Outcome, scores: Scores) -> Scores:
        """A head is held to its bar where no base can stand in for that."""
        base, head = scores.base, scores.head
        if not head or (base and not (head.fault and (is_garbage(base) or trial.case.op.oracle))):
            return scores
        try:
            return scores._replace(bar=self._bar(trial, outcome, head))
        except OpgaugeError as error:
            return scores._replace(remark=f"it has no bar: {error}")

    def _bar(self, trial: Trial, outcome: Outcome, head: Score) -> Bar | None:
        return self._bars.bar(trial, outcome, head, self._tolerances[trial.case.id], self._scorer)

    def _meets_bar(self, trial: Trial, outcome: Outcome, head: Score) -> bool:
        bar = head.fault and self._bar(trial, outcome, head)
        return bool(bar and bars.standing(self._info(trial.case), [bar], 1) == "clear")

    def _score(self, trial: Trial, outcome: Outcome) -> Score | None:
        if outcome.unsupported:
            return None
        score = self._scorer.score(trial, outcome, self._tolerances[trial.case.id])
        how = {"fallback": outcome.fallback, "wrapped": outcome.wrapped}
        return score.model_copy(update=how) if any(how.values()) else score

    def _evidence(self, trial: Trial, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        named = zip(("head", "base"), reversed(outcomes), strict=False)
        return {name: self._scorer.evidence(trial, outcome) for name, outcome in named}


def _settled(case: Case) -> Accuracy | None:
    if case.unsupported:
        return Accuracy(verdict="unsupported", reason=case.unsupported)
    return _TOO_PRECISE if not HAS_EXTENDED_PRECISION and needs_extended_precision(case) else None


def _digest_of(outcomes: Sequence[Outcome]) -> str:
    return key_of([outcome.digest for outcome in outcomes])
