"""Whose tests run on whose code. A comparison runs the base's tests on both revisions, and the head's edits too."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from opgauge.search.rows import ParameterRow
from opgauge.suite.model import PytestSettings
from opgauge.units import counted
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.testing.records import RecordedTest, is_test_file, owning_test
from opgauge_runner.probe_client.tests import CannotRun, ProjectTests, TestReply
from opgauge_runner.pytest_plugin.cases import RecordedCase, cases_of, is_same_run, named
from opgauge_runner.pytest_plugin.trials import Ran, RowRequest, Trials
from opgauge_runner.revisions.base_tests import with_files_of
from opgauge_runner.revisions.changes import lines_of
from opgauge_runner.revisions.preparation import Prepared

EDITED = "/edited"  # ends the id of the head's version of a test that the base has too
_CONFIGURATION = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")


def row_of(case: str) -> str:
    return owning_test(case).removesuffix(EDITED)


@dataclass
class Pairing:
    """One set of tests, on the head's code and perhaps on the base's."""

    head: ProjectTests
    base: ProjectTests | None = None

    @property
    def sides(self) -> list[ProjectTests]:
        return list(filter(None, (self.base, self.head)))

    @cached_property
    def functions(self) -> dict[str, list[ParameterRow]]:
        found = {name: {row.test: row for row in rows} for name, rows in self.head.functions.items()}
        for name, rows in self.base.functions.items() if self.base else ():
            found[name] = {row.test: row for row in rows} | found.get(name, {})
        return {name: list(rows.values()) for name, rows in found.items()}

    @property
    def is_interpreted(self) -> bool:
        return any(each.collected.is_interpreted for each in self.sides)


def _pytest_settings_in(file: Path) -> list[str]:
    return re.findall(r"^\[[^]\n]*pytest.*?(?=^\[|\Z)", "\n".join(lines_of(file)), re.MULTILINE | re.DOTALL)


class TestSides:
    def __init__(self, setup: Setup, seed: int, tick: Callable[[], None]) -> None:
        self._setup, self._seed, self._tick = setup, seed, tick
        self._earlier, self.head_settings = setup.base and setup.base.prepared.suite.pytest, setup.plan.suite.pytest
        self.settings = self._earlier or self.head_settings or PytestSettings()
        self.edited: Pairing | None = None  # the head's own tests, where those differ from the base's
        self._all: list[ProjectTests] = []
        self._ahead: dict[str, RecordedTest] = {}
        self._notes: list[str] = []
        self._removed: dict[str, None] = {}
        self._differing: dict[str, None] = {}

    @cached_property
    def edited_files(self) -> list[str]:
        """Those of tests, of their helpers and of pytest's settings that the commit changes."""
        setup = self._setup
        roots = [side.prepared.source.root or Path() for side in (setup.head, setup.base) if side]

        def changes_settings(name: str) -> bool:
            is_read = PurePosixPath(name).name in _CONFIGURATION
            return is_read and _pytest_settings_in(roots[0] / name) != _pytest_settings_in(roots[1] / name)

        return [
            name
            for name in (setup.changed.files if setup.changed else ())
            if is_test_file(name) or changes_settings(name)
        ]

    def _tests(
        self, prepared: Prepared, settings: PytestSettings, watched: Mapping[str, Sequence[int]]
    ) -> ProjectTests:
        sides = [side.prepared for side in (self._setup.head, self._setup.base) if side]
        self._all.append(ProjectTests(prepared, settings, self._tick, seed=self._seed, sides=sides, watched=watched))
        return self._all[-1]

    def open(self) -> None:
        """Raises CannotRun where the head's tests cannot run."""
        side, files, own = self._setup.head, self.edited_files, self.head_settings
        head, base = side.prepared, self._setup.base.prepared if self._setup.base else None
        watched = {name: lines for name, lines in side.watched.items() if name not in files}
        with_base_tests = with_files_of(base, head, files) if base and files else head
        self.held = held = Pairing(self._tests(with_base_tests, self.settings, watched))
        held.base = self._tests(base, self.settings, {}) if base else None
        if own and (files or own != self.settings):
            self.edited = Pairing(self._tests(head, own, watched))
        for tests in () if side.suite.latency.exclusive else self._all:
            tests.start()
        try:
            if held.base:
                self._alone(held.base).collected  # noqa: B018
        except CannotRun as error:  # as before the tests were written
            self._notes.append(f"The tests have nothing to be compared with: {str(error).splitlines()[-1]}")
            self.held, self.edited = self.edited or Pairing(held.head), None
        for pairing in filter(None, (self.edited, self.held)):
            try:
                loaded = self._alone(pairing.head).collected.watched_files
            except CannotRun as error:
                if not (pairing is self.held and self.edited):
                    raise
                # What the base's conftest.py imports is gone. The head's tests are then paired by what they expect.
                self._notes.append(f"The base's tests cannot run on the head: {str(error).splitlines()[-1]}")
                self.held, self.edited = Pairing(self.edited.head, held.base), None
            side.loaded_files = [*(side.loaded_files or ()), *loaded]

    def _alone(self, tests: ProjectTests) -> ProjectTests:
        """Where only one process can hold the device."""
        for other in self._all if self._setup.head.suite.latency.exclusive else ():
            if other is not tests:
                other.restart()
        return tests

    def run_base_ahead(self, rows: Sequence[ParameterRow]) -> None:
        """Or two sides that cannot share their device would start over for each test."""
        if (base := self.held.base) and self._setup.head.suite.latency.exclusive:
            self._ahead = {row.id: self._alone(base).run(row).test for row in rows if row.test in base.rows}

    def run(self, pairing: Pairing, request: RowRequest) -> Ran:
        """Both sides at once, where they can."""
        row, started = request.row, time.monotonic()
        ahead = self._ahead.pop(row.id, None) if pairing.base else None
        sides = [pairing.head] if ahead or request.head_only else pairing.sides
        sides, replies = [each for each in sides if row.test in each.rows], dict[ProjectTests, TestReply]()
        for together in [[each] for each in sides] if self._setup.head.suite.latency.exclusive else [sides]:
            try:
                for each in together:
                    self._alone(each).send(
                        row, request.seed, request.seconds, traced=request.traced and each is pairing.head
                    )
                replies |= {each: each.receive() for each in together}
            except BaseException:
                for each in together:  # or a late reply would be taken for the next row's
                    each.abandon()
                raise
        base, head = pairing.base and replies.get(pairing.base), replies.get(pairing.head)
        trace = head.seen.trace if head else None
        return Ran(row, base.test if base else ahead, head.test if head else None, trace, time.monotonic() - started)

    def is_edited(self, function: str) -> bool:
        assert self.edited is not None
        is_shared = any(not re.fullmatch(r"(.*/)?(test_[^/]*|[^/]*_test)\.py", name) for name in self.edited_files)
        return is_shared or function not in self.held.functions or function.partition("::")[0] in self.edited_files

    def _is_given_up(self, test: RecordedTest | None, edited: RecordedTest | None) -> bool:
        """Whether the base's test calls what the head has taken away on purpose, as the head's own tests show."""
        if test is None or not test.is_refusal or not (self.edited or self.head_settings is None):
            return False
        return edited is None or (edited.outcome, edited.detail.partition(", at ")[0]) != (
            test.outcome,
            test.detail.partition(", at ")[0],
        )

    def cases_of_files(self, asked_for: Collection[str]) -> Iterator[RecordedCase]:
        before, held = self.held.base.files if self.held.base else {}, self.held.head.files
        edited = self.edited.head.files if self.edited else {}
        for name in {**held, **edited}:
            is_own = name not in held or self._is_given_up(held[name], edited.get(name))
            is_own = is_own or (held[name].outcome == "passed" and name in edited)
            if test := edited.get(name) if is_own else held[name]:
                yield from cases_of(before.get(name), test, asked_for)

    def merged(
        self,
        held: tuple[Trials | None, Ran | None],
        edited: tuple[Trials | None, Ran | None],
        *,
        asked_for: Collection[str],
    ) -> list[RecordedCase]:
        """The cases of one row, from its runs as the base has the test and as the head has."""
        (trials, ran), (own_trials, own) = held, edited
        if trials is None or ran is None:
            return own_trials.cases(own, asked_for) if own_trials and own else []
        name, file = ran.row.id, ran.row.test.partition("::")[0]
        version = own.head if own else None
        own_file = self.edited.head.files.get(file) if self.edited else None
        in_file = self.held.head.files.get(file)
        is_checked = (
            self.edited is None or self.is_edited(ran.row.function) or ran.row.function not in self.edited.functions
        )
        if (is_checked and self._is_given_up(ran.head, version)) or self._is_given_up(in_file, own_file):
            ran, own, in_file = ran._replace(head=version), None, own_file
        cases = trials.cases(ran, asked_for, in_file)
        self._removed |= {case.id: None for case in cases if case.settled and case.settled.verdict == "removed"}
        if own_trials and own and version and not (ran.head and is_same_run(ran.head, version, tolerances=True)):
            known = "the base fails this test too" if ran.base and ran.base.outcome == "failed" else None
            renamed = own._replace(head=version._replace(id=name + EDITED))
            cases += [case._replace(known=known) for case in own_trials.cases(renamed, asked_for)]
            self._differing[ran.row.function] = None
        return cases

    def notes(self) -> Iterator[str]:
        yield from self._notes
        yield from dict.fromkeys(note for tests in self._all for note in tests.notes)
        if self._differing:
            yield f"The head edits {named(list(self._differing))}; the base's version ran on it too."
        if self._removed:
            yield f"The head removes {counted(len(self._removed), 'assertion')}: {named(list(self._removed))}."

    def restart(self) -> None:
        for tests in self._all:
            tests.restart()

    def close(self) -> None:
        for tests in self._all:
            tests.close()
