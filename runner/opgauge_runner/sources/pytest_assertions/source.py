"""The suite's `pytest:` section: each numerical assertion of the project's own tests is a case."""

import math
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from opgauge.records import Accuracy, CaseResult, Gap
from opgauge.search.exploring import effort_for
from opgauge.search.rows import ParameterRow, listed_and_moved
from opgauge.suite.planning import matches
from opgauge.units import counted
from opgauge.verdicts.judging import OUT_OF_TIME, is_wrong, judge
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.pytest_plugin.cases import RecordedCase, is_same_run, named, recording_notes
from opgauge_runner.pytest_plugin.trials import INTERPRETED_SECONDS, Ran, RowRequest, Trials
from opgauge_runner.sources.pytest_assertions.script import pytest_script
from opgauge_runner.sources.pytest_assertions.sides import Pairing, TestSides, row_of
from opgauge_runner.sources.source import Source

_SHARE_FOR_LISTING = 0.8  # of a budget; the rest is for making sure of suspects


class PytestSource(Source):
    """Only running the tests shows which assertions they make, so listing the cases is their first run too."""

    stage = "Tests"
    batch_size = math.inf
    mixes_ops = True
    runs_to_list = True

    def __init__(self, job: Job, setup: Setup, progress: Repeating) -> None:
        self._job, self._setup, self._progress, self._deadline = job, setup, progress, progress.deadline
        self._sides = TestSides(setup, job.seed, progress.again)
        self._held: dict[str, Trials] = {}  # by function
        self._edited: dict[str, Trials] = {}
        self._first: dict[str, RecordedCase] = {}  # what the engine has not had yet
        self._rows: dict[str, ParameterRow] = {}  # by case
        self._files: dict[str, RecordedCase] = {}
        self._spared: list[str] = []
        self._is_open = False

    def cases(self) -> list[CaseInfo]:
        sides, progress, now = self._sides, self._progress, time.monotonic()
        try:
            with progress.until(self._deadline):
                progress("Importing the tests", 0, 0)
                sides.open()
        except OutOfTime:
            return [CaseInfo("pytest", "pytest", "", settled=OUT_OF_TIME)]
        self._is_open = True
        self._held = self._plan(sides.held, lambda name: True)
        self._edited = self._plan(sides.edited, sides.is_edited) if sides.edited else {}
        unfinished = self._run_listed(max(now + (self._deadline - now) * _SHARE_FOR_LISTING, time.monotonic() + 1))
        # A file that cannot be imported is seen by every shard.
        files = [] if self._job.shard[0] else sides.cases_of_files(self._job.case_ids or ())
        self._files = {case.id: case for case in files if self._job.wants(case.id)}
        infos = [case.info for case in self._files.values()]
        for name in {**self._held, **self._edited}:
            own = [each[name] for each in (self._held, self._edited) if name in each]
            rows = {ran.row.id: ran.row for each in own for ran in each.listed.values()}
            found = [info for row in rows.values() for info in self._adopt(row, self._cases(row))]
            is_lost = any(each in unfinished and not each.is_judged for each in own)
            nothing = OUT_OF_TIME if is_lost else None if found else own[0].why_unjudged()
            infos += [*found, *[CaseInfo(name, own[0].rows[0].op, "", settled=nothing)] * bool(nothing)]
        return list(map(self._as_it_stands, infos)) if progress.is_stopped() else infos

    def _plan(self, pairing: Pairing, is_due: Callable[[str], bool]) -> dict[str, Trials]:
        job, found = self._job, {}
        limits = {name: each.limits for name, each in self._sides.settings.sizes.items()}
        asked = [listed_and_moved(row_of(each)) for each in sorted(job.case_ids or [job.pattern or ""])]
        for name, rows in pairing.functions.items():
            # By hash, since the two sides of a comparison need not have the same tests.
            if is_due(name) and zlib.crc32(rows[0].op.encode()) % job.shard[1] == job.shard[0]:
                listed = {row.test: row for row in rows}
                chosen = [listed[test].at(moved) for test, moved in asked if test in listed]
                if wanted := chosen or [row for row in rows if job.case_ids is None and matches(asked[0][0], row.test)]:
                    rationed, run = pairing.is_interpreted and not chosen, partial(self._run, pairing)
                    found[name] = Trials(
                        wanted, run, job.seed, pairing.is_interpreted, rationed, bool(pairing.base), limits
                    )
                    if self._setup.changed:
                        found[name].changed_lines_in = self._setup.changed.changed_lines_in
        return found

    def _run(self, pairing: Pairing, request: RowRequest) -> Ran:
        self._progress.again()
        ran = self._sides.run(pairing, request)
        if self._setup.changed and ran.trace:
            self._setup.changed.note(ran.trace)
        return ran

    def _run_listed(self, deadline: float) -> list[Trials]:
        """Under a budget, a row of each test comes first. It returns those that the time did not let it finish."""
        suite = self._setup.plan.suite
        seconds = suite.timeout if "timeout" in suite.model_fields_set else INTERPRETED_SECONDS
        pending = {each: each.run_listed(seconds) for each in (*self._held.values(), *self._edited.values())}
        total, halfway = len(pending), (time.monotonic() + deadline) / 2
        with suppress(OutOfTime), self._progress.until(deadline):
            self._sides.run_base_ahead([row for each in self._held.values() for row in each.rows])
            for is_whole in (False, True) if deadline < math.inf else (True,):
                for trials, steps in list(pending.items()):
                    if is_whole and trials.is_rationed and time.monotonic() > halfway:
                        continue  # an interpreter finds more by the search than by further rows
                    self._progress(f"Running {trials.rows[0].op}", total - len(pending), total)
                    if all(is_whole or not trials.is_judged for _ in steps):
                        del pending[trials]
        unfinished = [each for each in pending if each.is_rationed or len(each.listed) < len(each.rows)]
        for trials in unfinished:
            done = len({each.row.test for each in trials.listed.values()})
            trials.gaps.append(f"the time was up after {done} of its {counted(len(trials.rows), 'row')}")
        return unfinished

    def _cases(self, row: ParameterRow, seed: int | None = None) -> list[RecordedCase]:
        """Of its first run, or with a seed of a new one."""
        runs = []
        for trials in (each.get(row.function) for each in (self._held, self._edited)):
            ran = trials.listed.get(row.id, trials.wrong.get(row.id)) if trials else None
            runs.append((trials, trials.again(ran, seed) if trials and ran and seed is not None else ran))
        return self._sides.merged(*runs, asked_for=self._job.case_ids or self._rows)

    def _adopt(self, row: ParameterRow, cases: Sequence[RecordedCase]) -> list[CaseInfo]:
        wanted = {case.id: case for case in cases if self._job.wants(case.id)}
        self._first |= wanted
        self._rows |= dict.fromkeys(wanted, row)
        return [case.info for case in wanted.values()]

    def _as_it_stands(self, info: CaseInfo) -> CaseInfo:
        """Once the job is told to stop, the engine asks for nothing more."""
        if info.settled:
            return info
        scores, known = (
            (self._first | self._files)[info.id].scores,
            self._setup.plan.known_reason(info.id) or info.known,
        )
        return info._replace(settled=judge(info, [whole(scores)], compared=bool(self._setup.base), known=known))

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> list[Run]:
        found = self._files | {case.id: self._first.pop(case.id) for case in cases if case.id in self._first}
        rows = {self._rows[case.id].id: self._rows[case.id] for case in cases if case.id not in found}
        with self._progress.until(self._deadline):
            found = {case.id: case for row in rows.values() for case in self._cases(row, seed)} | found
        return [whole(found[case.id].scores if case.id in found else Scores(None, None)) for case in cases]

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        suite, stated = self._setup.held, self._sides.settings.search
        cap = suite.search if stated is None else stated
        wrong = {self._rows[name].function for name, each in verdicts.items() if name in self._rows and is_wrong(each)}
        due = [each for name, each in (self._edited | self._held).items() if name not in wrong and each.is_judged]
        lines = {each: self._changed_lines(each) for each in due if cap and self._job.case_ids is None}
        pending = sorted((each for each in lines if lines[each] != 0), key=lambda each: -(lines[each] or 0))
        self._spared = [each.rows[0].op for each in lines if lines[each] == 0 and each.rows[0].groups]
        for done, trials in enumerate(pending):
            ran, seconds = None, min(cap, 2 * (self._deadline - time.monotonic()) / (len(pending) - done))
            try:
                with self._progress.until(self._deadline):
                    self._progress(f"Searching {trials.rows[0].op}", done, len(pending))
                    first = map(listed_and_moved, map(row_of, self._job.first_cases))
                    ran = trials.search(effort_for(lines[trials]), seconds, dict(first))
            except OutOfTime:
                trials.gaps.append(
                    f"its search was cut short after {counted(trials.searched, 'row')}, as the time was up"
                )
            if ran:
                infos = self._adopt(ran.row, self._cases(ran.row))
                yield [each._replace(is_searched=True, depends_on=trials.explanation(ran)) for each in infos]

    def _changed_lines(self, trials: Trials) -> int | None:
        """How many its rows ran; 1 for a change that no line shows, and None where all of it is new."""
        changed, runs = self._setup.changed, trials.listed.values()
        if changed is None or not trials.is_compared:
            return None
        traces = [each.trace for each in runs if each.trace]
        differs = any(each.base and each.head and not is_same_run(each.base, each.head) for each in runs)
        may_reach = differs or self._job.checks_all or not changed.is_inside_functions or changed.touches(traces)
        return max([int(may_reach), *map(changed.changed_lines_in, traces)])

    def _trials_of(self, op: str) -> list[Trials]:
        return [each for each in (*self._held.values(), *self._edited.values()) if each.rows[0].op == op]

    def searched(self, op: str) -> int:
        return sum(each.searched for each in self._trials_of(op))

    def left_out(self, op: str) -> Iterator[Gap]:
        yield from super().left_out(op)
        reasons = dict.fromkeys(reason for each in self._trials_of(op) for reason in each.gaps)
        yield from (Gap(part="search", reason=reason) for reason in reasons)

    def restart(self) -> None:
        self._sides.restart()

    def close(self) -> None:
        self._sides.close()

    def notes(self) -> Iterator[str]:
        if not self._is_open:
            return
        trials = [*self._held.values(), *self._edited.values()]
        tests = {ran.row.id: ran.head for each in trials for ran in each.listed.values() if ran.head}
        yield from self._sides.notes()
        if self._spared:
            yield f"These tests run no changed code, and were not searched (--all does): {named(self._spared)}."
        if unfinished := [each for each in trials if any(gap.startswith("the time was up") for gap in each.gaps)]:
            yield f"The time budget was spent with {counted(len(unfinished), 'test')} still to run in full."
        if any(each.outcome == "passed" for each in tests.values()) and not any(each.calls for each in tests.values()):
            yield "The tests make no assertion that opgauge knows; name their own under 'pytest: {assertions: [...]}'."
        yield from recording_notes(tests, self._sides.held.head.missing)

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        is_a_test = ".py" in result.id and result.id not in self._setup.plan.cases
        return pytest_script(self._setup, self._sides, result, seed) if is_a_test else None
