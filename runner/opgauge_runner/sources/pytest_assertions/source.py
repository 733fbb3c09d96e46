"""The suite's `pytest:` section: runs each side's tests, and makes sure of every suspect."""

import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import translate

from opgauge.records import Accuracy, CaseResult
from opgauge.suite.model import PytestSettings
from opgauge.units import counted
from opgauge.verdicts.accuracy import Worsening
from opgauge_runner.adopted.judging import FURTHER_SEEDS, Adopted, compared_verdict, is_confirmed, single_verdict
from opgauge_runner.device_lock import using_device
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.pytest_plugin.assertions import Tolerance
from opgauge_runner.pytest_plugin.journal import RecordedTest, Request, owning_test
from opgauge_runner.sources.pytest_assertions.cases import RecordedCase, cases_of, named, recording_notes
from opgauge_runner.sources.pytest_assertions.process import CannotRun, Recording, record_tests

Cases = dict[str, RecordedCase]


@dataclass
class PytestCheck:
    job: Job
    setup: Setup
    settings: PytestSettings
    progress: Progress
    deadline: float = math.inf
    _held_to: dict[str, Tolerance] = field(default_factory=dict)

    def run(self) -> Adopted:
        job, notes = self.job, []
        request = Request(
            tests=None if job.case_ids is None else sorted(set(map(owning_test, job.case_ids))),
            pattern=translate(f"*{(job.pattern or '').partition('#')[0].replace('[', '[[]')}*"),
            shard=job.shard,
        )
        base = head = None
        try:
            head = self._record(self.setup.head, request, job.seed, share=2 if self.setup.base else 1)
            base = self._record(self.setup.base, request, job.seed) if self.setup.base else Recording()
        except CannotRun as error:
            if head is None:
                raise
            base = Recording()  # as before the tests were written
            notes.append(f"The tests have nothing to be compared with: {str(error).splitlines()[-1]}")
        cases = self._cases(base, head)
        self._held_to = {case.id: case.base_tolerance for case in cases.values() if case.base_tolerance}
        if self._held_to:
            notes.append(f"The head changes the tolerance of {named(list(self._held_to))}; the base's is used.")
            head.tests |= self._record(self.setup.head, self._only(cases, self._held_to), job.seed).tests
            cases = self._cases(base, head)
        regressions = self._regressions(cases)
        results = [self._result(case, regressions.get(case.id), head) for case in cases.values()]
        return Adopted(results, [*notes, *_notes(results, base, head)])

    def _record(self, side: Side, request: Request, seed: int, share: int = 1) -> Recording:
        """The first of two sides gets half of the time that is left."""
        now = time.monotonic()
        with using_device(side.suite.device, self.progress, alone=False):
            return record_tests(side, self.settings, request, seed, self.progress, now + (self.deadline - now) / share)

    def _only(self, cases: Cases, chosen: Collection[str]) -> Request:
        return Request(tests=sorted({cases[name].test.id for name in chosen}), held_to=self._held_to)

    def _cases(self, base: Recording, head: Recording) -> Cases:
        asked_for = self.job.case_ids or ()
        names = dict.fromkeys([*head.tests, *base.tests, *(name for name in head.files if name in asked_for)])
        pairs = [(_test_in(base, name), _test_in(head, name)) for name in names]
        cases = (case for pair in pairs for case in cases_of(*pair, asked_for=asked_for))
        # A file that cannot be imported is seen by every shard.
        return {
            case.id: case for case in cases if self.job.wants(case.id) and ("::" in case.id or not self.job.shard[0])
        }

    def _regressions(self, cases: Cases) -> dict[str, str]:
        """The reasons, by case."""
        suspects = {name: found for name, case in cases.items() if (found := _worsening(case))}
        hung = {name for name in suspects if cases[name].test.fault == "timeout"}
        # A test that fails only now and then is no regression of this commit.
        certain = [name for name, found in suspects.items() if not found.by_chance and name not in hung]
        confirmed = hung | {name for name, case in self._again(cases, certain, 0).items() if _worsening(case)}
        seeds = {name: [cases[name]] for name, found in suspects.items() if found.by_chance}
        for offset in FURTHER_SEEDS:
            for name, case in self._again(cases, seeds.keys() - confirmed, offset).items():
                seeds[name].append(case)
                if _is_confirmed(seeds[name]):
                    confirmed.add(name)
        return {name: suspects[name].reason for name in confirmed}

    def _again(self, cases: Cases, chosen: Collection[str], offset: int) -> Cases:
        """Not held to the budget: a suspect that is dropped for want of time would pass."""
        if not chosen:
            return {}
        assert self.setup.base is not None
        self.deadline = math.inf
        request, seed = self._only(cases, chosen), self.job.seed + offset
        base = self._record(self.setup.base, request._replace(held_to={}), seed)
        found = self._cases(base, self._record(self.setup.head, request, seed))
        return {name: found[name] for name in chosen if name in found}

    def _result(self, case: RecordedCase, regression: str | None, head: Recording) -> CaseResult:
        expected_to_fail = "the test is marked as expected to fail" if case.test.outcome == "xfailed" else None
        known = self.setup.plan.known_reason(case.id) or expected_to_fail
        if case.scores.head is None:
            accuracy = _without_head(case, head)
        elif self.setup.base:
            accuracy = compared_verdict(case.scores, regression, known, case.remark)
        else:
            accuracy = single_verdict(case.scores, known, case.remark)
        return CaseResult(id=case.id, op=case.test.op, dtype=case.dtype, accuracy=accuracy)


def _test_in(recording: Recording, name: str) -> RecordedTest | None:
    if name in recording.files:
        return RecordedTest(name, name.rpartition("/")[2].removesuffix(".py"), "passed")
    return recording.tests.get(name)


def _newly_fails(case: RecordedCase) -> bool:
    base, head = case.scores[:2]
    return bool(base and head and base.within_tolerance and not head.within_tolerance)


def _worsening(case: RecordedCase) -> Worsening | None:
    """However little the error grew, a test that fails where it passed has regressed for its project."""
    head = case.scores.head
    return case.scores.worsening or (
        Worsening(f"out of tolerance: {head.detail}", True) if head and _newly_fails(case) else None
    )


def _is_confirmed(seeds: list[RecordedCase]) -> bool:
    base_passes = all(case.scores.base and case.scores.base.within_tolerance for case in seeds)
    return is_confirmed([case.scores for case in seeds]) or (base_passes and sum(map(_newly_fails, seeds)) >= 2)


def _without_head(case: RecordedCase, head: Recording) -> Accuracy:
    test = head.tests.get(case.test.id) or head.tests.get(case.test.id.partition("::")[0])
    if test and test.outcome == "failed":
        return Accuracy(verdict="unsupported", reason="the test fails before it gets here", base=case.scores.base)
    if test is None and head.unfinished:
        return Accuracy(verdict="unsupported", reason="not run: the time budget was spent", base=case.scores.base)
    skipped = test and test.outcome == "skipped"
    return Accuracy(verdict="removed", reason=f"the head {'skips' if skipped else 'no longer has'} this assertion")


def _notes(results: list[CaseResult], base: Recording, head: Recording) -> Iterator[str]:
    if removed := [result.id for result in results if result.accuracy and result.accuracy.verdict == "removed"]:
        yield f"The head's tests remove or skip {counted(len(removed), 'assertion')}: {named(removed)}."
    if unfinished := max(base.unfinished, head.unfinished):
        yield f"The time budget was spent with {counted(unfinished, 'test')} still to run."
    if head.tests and not results:
        yield "The tests make no assertion that opgauge knows; name their own under 'pytest: {assertions: [...]}'."
    yield from recording_notes(head.tests, head.missing)
