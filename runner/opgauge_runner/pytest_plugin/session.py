"""What the plugin adds to a user's own pytest session: the recorder, a moved row, and the search."""

import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

from opgauge.calls.naming import UPSTREAM
from opgauge.errors import OpgaugeError
from opgauge.search.exploring import effort_for
from opgauge.search.ids import assigned
from opgauge.search.rows import ParameterRow, by_cost, is_small
from opgauge.suite.model import PytestSettings
from opgauge.suite.reading import SUITE_NAME, read_suite
from opgauge.units import parse_duration
from opgauge_runner.probe import system, wire
from opgauge_runner.probe.backends import triton_interpreter
from opgauge_runner.probe.testing.recorder import Recorder
from opgauge_runner.probe.testing.records import RecordedTest, Seen
from opgauge_runner.probe.testing.rerunning import Rerunner, guards_for_a_test, listed_row, moving
from opgauge_runner.probe.tracing import Tracer
from opgauge_runner.pytest_plugin.summary import Summary
from opgauge_runner.pytest_plugin.trials import INTERPRETED_SECONDS, Ran, RowRequest, Trials

_MOST_INTERPRETED_ROWS = 4


def install(config: pytest.Config) -> None:
    options, file = config.known_args_namespace, config.rootpath / SUITE_NAME
    try:
        settings = (read_suite(file).suite.pytest if file.exists() else None) or PytestSettings()
        seconds = parse_duration(options.opgauge_search_time)
    except (OpgaugeError, ValueError) as error:
        raise pytest.UsageError(str(error)) from None
    if options.opgauge_search and getattr(options, "numprocesses", None):
        raise pytest.UsageError("--opgauge-search runs in one process; add -n 0")
    triton_interpreter.amend_if_on()
    recorder = Recorder(config, [*options.opgauge_assertion, *settings.assertions], options.opgauge_seed)
    rerunner, summary = Rerunner(recorder), Summary(config, recorder.patcher)
    plugins: list[object] = [recorder, rerunner, summary]
    if options.opgauge_row is not None:
        plugins.append(_MovedRow(options.opgauge_row, recorder))
    if options.opgauge_search:
        plugins.append(_Searching(recorder, rerunner, summary, settings, seconds))
    for plugin in plugins:
        config.pluginmanager.register(plugin)


class _MovedRow:
    """Runs each test as opgauge does: between guard bands, and with the inputs that the row's id seeds."""

    def __init__(self, text: str, recorder: Recorder) -> None:
        self._moved, self._recorder = assigned(text), recorder

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        row = ParameterRow(*listed_row(item, self._recorder.id_of(item)))
        if unknown := sorted(self._moved.keys() - row.listed.keys() - {UPSTREAM}):
            raise pytest.UsageError(f"--opgauge-row: {row.test} has no parameter {unknown[0]}")
        name, seed = row.at(self._moved).id, item.config.option.opgauge_seed
        with moving(item, self._moved), self._recorder.running_as(name, seed, is_moved=False):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        guards = guards_for_a_test()
        system.poison_new_memory()
        with guards.allocations():
            outcome = yield
        if damage := guards.damage():
            outcome.force_exception(AssertionError(damage[1]))


class _Searching:
    def __init__(
        self, recorder: Recorder, rerunner: Rerunner, summary: Summary, settings: PytestSettings, seconds: float
    ) -> None:
        self._recorder, self._rerunner, self._summary, self._seconds = recorder, rerunner, summary, seconds
        self._limits = {name: each.limits for name, each in settings.sizes.items()}
        self._tracer = Tracer(None, {})
        self._items: dict[str, Any] = {}
        self._functions: dict[str, list[ParameterRow]] = defaultdict(list)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[Any]) -> None:
        """An interpreter would take hours for the rows that a GPU is meant for. They are run at smaller sizes."""
        self._items = {self._recorder.id_of(item): item for item in items}
        for name, item in self._items.items():
            row = ParameterRow(*listed_row(item, name))
            self._functions[row.function].append(row)
        if triton_interpreter.is_running():
            cheap = (by_cost(rows)[:_MOST_INTERPRETED_ROWS] for rows in self._functions.values())
            kept = {row.test for rows in cheap for row in rows if is_small(row)}
            config.hook.pytest_deselected(items=[item for name, item in self._items.items() if name not in kept])
            items[:] = [item for name, item in self._items.items() if name in kept]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        if (yield).excinfo or session.config.option.collectonly:
            return
        system.poison_new_memory()
        seed, is_interpreted = session.config.option.opgauge_seed, triton_interpreter.is_running()
        for rows in self._functions.values():
            trials = Trials(rows, self._run, seed, is_interpreted, is_interpreted, limits=self._limits)
            recorded = self._summary.tests
            trials.listed = {row.id: Ran(row, None, recorded[row.id]) for row in rows if row.id in recorded}
            for _ in trials.run_listed(INTERPRETED_SECONDS) if is_interpreted else ():
                pass
            stand_ins = [each for each in trials.listed.values() if each.row.id not in recorded]
            wrong = next(filter(trials.is_wrong, stand_ins), None) or trials.search(effort_for(None), self._seconds)
            self._summary.searches.append((trials, wrong))
            session.testsfailed += bool(wrong)
        session.testscollected = session.testscollected or len(self._items)

    def _run(self, request: RowRequest) -> Ran:
        row, started = request.row, time.monotonic()

        def run() -> Seen:
            around = [lambda item: self._tracer.tracing()] * request.traced
            asked = self._items[row.test], row.id, row.moved, request.seed, request.seconds
            return Seen(self._rerunner.run_guarded(*asked, around).encoded(), self._tracer.take())

        seen = _in_a_fork(run) if system.can_fork(has_threads=triton_interpreter.is_running()) else run()
        test = (
            RecordedTest.decoded(seen.test)
            if seen
            else RecordedTest(row.id, row.op, "failed", {}, "crash", "it crashes")
        )
        return Ran(row, None, test, seen and seen.trace, time.monotonic() - started)


def _in_a_fork(run: Callable[[], Seen]) -> Seen | None:
    """A row that nobody listed may well end its process."""
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # its pool of threads is gone
            wire.send(theirs, run())
        finally:
            os._exit(0)
    theirs.close()
    with ours, suppress(EOFError):
        try:
            return wire.receive(ours)  # type: ignore[no-any-return]
        finally:
            os.waitpid(pid, 0)
    return None
