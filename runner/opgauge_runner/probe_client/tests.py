"""A revision's own tests, in a probe. A test that crashes or hangs its process costs only itself."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from opgauge.errors import OpgaugeError
from opgauge.reporting.text import revision_label
from opgauge.search.rows import ParameterRow
from opgauge.suite.model import PytestSettings, Suite
from opgauge_runner.probe import messages
from opgauge_runner.probe.testing.records import Collected, RecordedTest, Seen
from opgauge_runner.probe_client.launcher import Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Parents, Side
from opgauge_runner.revisions.preparation import Prepared

_TEST_SECONDS = 300  # unless the suite has a timeout: its default is meant for one call of one kernel
_GRACE_SECONDS = 30  # for a test to end by itself once its time is up
_QUICK_START_SECONDS = 5


class CannotRun(OpgaugeError):
    """pytest got to no test at all."""


class TestReply(NamedTuple):
    test: RecordedTest
    seen: Seen


def folder_of_tests(prepared: Prepared, settings: PytestSettings) -> Path | None:
    """The revision's root, or else the suite file's folder, if that is where the tests are."""
    folders = [each for each in (prepared.root, prepared.beside_suite) if each]
    having = (each for each in folders if any((each / test.partition("::")[0]).exists() for test in settings.tests))
    return next(having, folders[0] if folders else None)


def seconds_for_a_test(suite: Suite) -> float:
    return suite.timeout if "timeout" in suite.model_fields_set else _TEST_SECONDS


class ProjectTests:
    """It starts no process until it is asked for something."""

    def __init__(
        self,
        prepared: Prepared,
        settings: PytestSettings,
        tick: Callable[[], None],
        *,
        seed: int = 0,
        sides: Sequence[Prepared] = (),
        watched: Mapping[str, Sequence[int]] | None = None,
        sample: Sequence[str] | None = None,
    ) -> None:
        self._sample = sample
        self._settings, self._tick, self._sides, self._watched = settings, tick, sides, watched or {}
        self._seed = self._opened_with = seed
        # A conftest.py may set up the framework before it is imported, so this probe's parent has only NumPy.
        changes = {"framework": "numpy", "device": "cpu", "options": {}, "kernels": {}, "pytest": settings}
        self._suite = prepared.suite.model_copy(update=changes)
        variables = (*prepared.environment.settings, ("PYTHONHASHSEED", "0"))
        self._prepared = replace(prepared, environment=replace(prepared.environment, settings=variables))
        self._jit_key = prepared.key
        self._collected: Collected | None = None
        self._fatal: dict[str, RecordedTest] = {}
        self._open_seconds = 0.0
        self._started: float | None = None  # while it imports
        self.missing: Sequence[str] = ()  # named assertions that no test has

    @cached_property
    def _launcher(self) -> Launcher:
        side = Side(self._prepared, self._suite, Parents(self._suite, self._tick), self._sides, self._jit_key)
        side.watched = self._watched
        return Launcher(side, poison=True)

    @property
    def collected(self) -> Collected:
        """Raises CannotRun."""
        return self._collected or self._open()

    @cached_property
    def rows(self) -> dict[str, ParameterRow]:
        return {each.test: ParameterRow(*each) for each in self.collected.rows}

    @cached_property
    def functions(self) -> dict[str, list[ParameterRow]]:
        found = defaultdict(list)
        for row in self.rows.values():
            found[row.function].append(row)
        return dict(found)

    @cached_property
    def files(self) -> dict[str, RecordedTest]:
        return {each.id: each for each in map(RecordedTest.decoded, self.collected.files)} | self._fatal

    @property
    def notes(self) -> list[str]:
        return self._launcher.side.origins.notes if "_launcher" in vars(self) else []

    def start(self) -> None:
        """So that several can import at once."""
        self._started = time.monotonic()
        self._launcher.probe.send(self._request())

    def _open(self) -> Collected:
        launcher = self._launcher
        while True:
            try:
                if self._started is None:
                    self.start()
                started, self._started = self._started or 0.0, None
                self._collected = found = launcher.probe.receive(_TEST_SECONDS, _TEST_SECONDS)
                self._open_seconds = time.monotonic() - started
                launcher.keep_imports(started)
                return found  # type: ignore[no-any-return]
            except ProbeFailed as failed:
                file = self._importing.read_text(encoding="utf-8") if self._importing.exists() else ""
                launcher.close()
                if not file or failed.fault == "exception":
                    raise CannotRun(self._why_not(failed.detail)) from None
                self._fatal[file] = RecordedTest(file, Path(file).stem, "failed", {}, failed.fault, failed.detail)

    def _why_not(self, detail: str) -> str:
        if "No module named 'pytest'" in detail:
            return "the suite's tests need pytest: install it, or add it to the suite's 'requirements'"
        return f"pytest could not run the tests of {revision_label(self._prepared.source.revision)}:\n{detail}"

    @property
    def _importing(self) -> Path:
        return Path(self._launcher.side.parents.of(self._prepared.environment).scratch.name, "importing")

    def _request(self) -> messages.OpenTests:
        scratch, settings = self._importing.parent, self._settings
        folder = folder_of_tests(self._prepared, settings) or scratch
        installed = any(not (folder / test.partition("::")[0]).exists() for test in settings.tests)
        arguments = [
            *(f"--rootdir={folder}", f"--basetemp={scratch / 'tmp'}", "-o", f"cache_dir={scratch / 'cache'}"),
            *("-p", "no:randomly", "--quiet", "--tb=no", "--capture=no", "--maxfail=0"),
            *(["--pyargs"] if installed else []),
            *settings.args,
            *settings.tests,
        ]
        python_path = self._prepared.variables()["PYTHONPATH"] or os.curdir
        return messages.OpenTests(
            str(folder), arguments, settings.assertions, self._opened_with, python_path, [*self._fatal],
            str(self._importing), self._sample,
        )  # fmt: skip

    def send(self, row: ParameterRow, seed: int | None = None, seconds: float | None = None, **how: Any) -> None:
        """After `seconds` it is given up as too slow, which is no fault."""
        seed = self._seed if seed is None else seed
        # What a file draws as it is imported is drawn again for another seed, where that costs little.
        wanted = seed if not row.moved and self._open_seconds < _QUICK_START_SECONDS else self._seed
        if wanted != self._opened_with:
            self._launcher.close()
            self._launcher.side.parents.forget_imports()
            self._opened_with = wanted
        if not (self._launcher.is_running or self._launcher.side.has_kept_imports):
            self._open()
        self._asked = row, seconds
        self._launcher.probe.send(messages.RunTest(row.test, row.id, row.moved, seed, seconds, **how))

    def receive(self) -> TestReply:
        row, seconds = self._asked
        limit = seconds + _GRACE_SECONDS if seconds else seconds_for_a_test(self._suite)
        try:
            seen: Seen = self._launcher.probe.receive(limit)
        except ProbeFailed as failed:
            self._launcher.close()
            is_slow = seconds and (failed.kind == "timeout" or failed.is_out_of_memory)
            lost = RecordedTest(row.id, row.op, "slow" if is_slow else "failed", detail=failed.detail)
            return TestReply(lost if is_slow else lost._replace(fault=failed.fault), Seen(""))
        self.missing = seen.missing
        return TestReply(RecordedTest.decoded(seen.test), seen)

    def run(self, row: ParameterRow, seconds: float | None = None, **how: Any) -> TestReply:
        self.send(row, None, seconds, **how)
        return self.receive()

    def restart(self) -> None:
        if "_launcher" in vars(self):
            if self._launcher.is_running and self._started is None:
                with suppress(Exception):  # its fixtures get a moment to clear up, unless the job is being stopped
                    self._launcher.ask(messages.CloseTests(), timeout=_QUICK_START_SECONDS)
            self.abandon()

    def abandon(self) -> None:
        self._started = None
        self._launcher.close()

    def close(self) -> None:
        self.restart()
        if "_launcher" in vars(self):
            self._launcher.side.parents.close()
