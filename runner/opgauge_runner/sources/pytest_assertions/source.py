"""The suite's `pytest:` section: each numerical assertion of the project's own tests is a case."""

import math
import time
from collections.abc import Collection, Iterator, Sequence
from fnmatch import translate

from opgauge.records import Accuracy, CaseResult
from opgauge.suite.model import PytestSettings
from opgauge.units import counted
from opgauge.verdicts.judging import OUT_OF_TIME
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Progress
from opgauge_runner.pytest_plugin.assertions import Tolerance
from opgauge_runner.pytest_plugin.cases import RecordedCase, cases_of, named, recording_notes
from opgauge_runner.pytest_plugin.journal import RecordedTest, Request, owning_test
from opgauge_runner.sources.pytest_assertions.process import CannotRun, Recording, record_tests
from opgauge_runner.sources.pytest_assertions.script import pytest_script
from opgauge_runner.sources.source import Source

Cases = dict[str, RecordedCase]


class PytestSource(Source):
    """Only running the tests shows which assertions they make, so listing the cases is their first run too."""

    stage = "Tests"
    batch_size = math.inf
    mixes_ops = True
    runs_to_list = True

    def __init__(self, job: Job, setup: Setup, settings: PytestSettings, progress: Progress, deadline: float) -> None:
        self._job, self._setup, self._settings, self._progress = job, setup, settings, progress
        self._deadline = deadline
        self._held_to: dict[str, Tolerance] = {}
        self._found: Cases = {}
        self._is_handed_over = False
        self._notes: list[str] = []

    def cases(self) -> list[CaseInfo]:
        job, setup = self._job, self._setup
        request = Request(
            tests=None if job.case_ids is None else sorted(set(map(owning_test, job.case_ids))),
            pattern=translate(f"*{(job.pattern or '').partition('#')[0].replace('[', '[[]')}*"),
            shard=job.shard,
        )
        head, base = self._record(setup.head, request, job.seed, share=2 if setup.base else 1), Recording()
        try:
            base = self._record(setup.base, request, job.seed) if setup.base else base
        except CannotRun as error:  # as before the tests were written
            self._notes.append(f"The tests have nothing to be compared with: {str(error).splitlines()[-1]}")
        self._found = self._cases(base, head)
        self._held_to = {case.id: case.base_tolerance for case in self._found.values() if case.base_tolerance}
        if self._held_to:
            self._notes.append(f"The head changes the tolerance of {named(list(self._held_to))}; the base's is used.")
            head.tests |= self._record(setup.head, self._only(self._held_to), job.seed).tests
            self._found = self._cases(base, head)
        # A suspect that was dropped for want of time would pass.
        self._deadline = math.inf
        cases = [
            case.info if case.scores.head else case.info._replace(settled=_without_head(case, head))
            for case in self._found.values()
        ]
        self._notes += _notes(cases, base, head)
        return cases

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> list[Run]:
        found = self._found
        if self._is_handed_over:
            request, setup = self._only([case.id for case in cases]), self._setup
            base = self._record(setup.base, request._replace(held_to={}), seed) if setup.base else Recording()
            found = self._cases(base, self._record(setup.head, request, seed), [case.id for case in cases])
        self._is_handed_over = True
        return [whole(found[case.id].scores if case.id in found else Scores(None, None)) for case in cases]

    def notes(self) -> list[str]:
        return self._notes

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        is_a_test = ".py" in result.id and result.id not in self._setup.plan.cases
        return pytest_script(self._setup, result, seed) if is_a_test else None

    def _record(self, side: Side, request: Request, seed: int, share: int = 1) -> Recording:
        """The first of two sides gets half of the time that is left."""
        now = time.monotonic()
        return record_tests(side, self._settings, request, seed, self._progress, now + (self._deadline - now) / share)

    def _only(self, chosen: Collection[str]) -> Request:
        return Request(tests=sorted({self._found[name].test.id for name in chosen}), held_to=self._held_to)

    def _cases(self, base: Recording, head: Recording, asked_for: Collection[str] = ()) -> Cases:
        asked_for = asked_for or self._job.case_ids or ()
        names = dict.fromkeys([*head.tests, *base.tests, *(name for name in head.files if name in asked_for)])
        pairs = [(_test_in(base, name), _test_in(head, name)) for name in names]
        cases = (case for pair in pairs for case in cases_of(*pair, asked_for=asked_for))
        # A file that cannot be imported is seen by every shard.
        return {
            case.id: case for case in cases if self._job.wants(case.id) and ("::" in case.id or not self._job.shard[0])
        }


def _test_in(recording: Recording, name: str) -> RecordedTest | None:
    if name in recording.files:
        return RecordedTest(name, name.rpartition("/")[2].removesuffix(".py"), "passed")
    return recording.tests.get(name)


def _without_head(case: RecordedCase, head: Recording) -> Accuracy:
    test = head.tests.get(case.test.id) or head.tests.get(case.test.id.partition("::")[0])
    if test and test.outcome == "failed":
        return Accuracy(verdict="unjudged", reason="the test fails before it gets here", base=case.scores.base)
    if test is None and head.unfinished:
        return OUT_OF_TIME
    skipped = test and test.outcome == "skipped"
    return Accuracy(verdict="removed", reason=f"the head {'skips' if skipped else 'no longer has'} this assertion")


def _notes(cases: list[CaseInfo], base: Recording, head: Recording) -> Iterator[str]:
    if removed := [case.id for case in cases if case.settled and case.settled.verdict == "removed"]:
        yield f"The head's tests remove or skip {counted(len(removed), 'assertion')}: {named(removed)}."
    if unfinished := max(base.unfinished, head.unfinished):
        yield f"The time budget was spent with {counted(unfinished, 'test')} still to run."
    if head.tests and not cases:
        yield "The tests make no assertion that opgauge knows; name their own under 'pytest: {assertions: [...]}'."
    yield from recording_notes(head.tests, head.missing)
