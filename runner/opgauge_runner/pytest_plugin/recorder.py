"""The hooks that seed each test and record its assertions."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opgauge_runner.probe.loaded import newly_loaded
from opgauge_runner.pytest_plugin.assertions import Assertion, Call, Tolerance
from opgauge_runner.pytest_plugin.journal import MOST_ASSERTIONS, RecordedTest, Request, case_id
from opgauge_runner.pytest_plugin.patching import Patcher
from opgauge_runner.pytest_plugin.seeding import Seeder

_LONGEST_ID = 400
_LONGEST_DETAIL = 300

Wrapper = Generator[None, Any, None]


def install(config: pytest.Config) -> None:
    options = config.known_args_namespace
    names = list(options.opgauge_assertion)
    if options.opgauge_request:
        request = Request.read(options.opgauge_request)
        recorder = Recorder(config, names, request)
        config.pluginmanager.register(_Journalist(request, recorder))
    else:
        # Only here is it known that the rest of opgauge can be imported.
        from opgauge_runner.pytest_plugin.summary import Summary, assertions_in_suite

        recorder = Recorder(config, [*names, *assertions_in_suite(config.rootpath)], Request())
        config.pluginmanager.register(Summary(config, recorder.patcher))
    config.pluginmanager.register(recorder)


@dataclass
class _Running:
    id: str
    calls: int = 0
    assertions: dict[int, Assertion] = field(default_factory=dict)
    raised: set[int] = field(default_factory=set)
    outcome: str = "passed"
    detail: str = ""


class Recorder:
    def __init__(self, config: pytest.Config, names: list[str], request: Request) -> None:
        self._config, self._request = config, request
        self._running: _Running | None = None
        patches = pytest.MonkeyPatch()
        self._seeder = Seeder(config.known_args_namespace.opgauge_seed, patches)
        self._seeder.seed_for("conftest")
        self.patcher = Patcher(names, self._observe)
        self.patcher.start()
        config.add_cleanup(self.patcher.stop)
        config.add_cleanup(patches.undo)

    def id_of(self, node: pytest.Item | pytest.Collector) -> str:
        """Unlike pytest's own, it is the same wherever a package's tests are installed."""
        text = _file_id(node.path, self._config.rootpath) + "".join(node.nodeid.partition("::")[1:])
        text = text.encode(errors="replace").decode().replace("\0", "?")
        return text if len(text) <= _LONGEST_ID else f"{text[:_LONGEST_ID]}~{_digest(text.encode())}"

    def _observe(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        test = self._running
        if test is None:
            return function(*args, **keywords)
        before, passed = test.calls, False
        try:
            result = function(*args, **keywords)
            passed = True
            return result
        finally:
            if test.calls == before:  # else it only handed its values on to another assertion
                self._record(test, function, args, keywords, passed=passed)

    def _record(
        self, test: _Running, function: Callable[..., Any], args: tuple[Any, ...], keywords: Any, *, passed: bool
    ) -> None:
        assertion, place = None, test.calls + 1
        held_to = self._request.held_to.get(case_id(test.id, place))
        if place <= MOST_ASSERTIONS:
            self._running = None
            # Values that cannot be read must not change what the test does.
            with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                assertion = Call(function, args, keywords).measure(
                    passed=passed, held_to=Tolerance(*held_to) if held_to else None
                )
            self._running = test
        test.calls = place
        if assertion:
            test.assertions[place] = assertion
            test.raised |= set() if passed else {place}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "hypothesis_seed", 0) is None:
            config.option.hypothesis_seed = str(config.option.opgauge_seed)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._seeder.seed_for(self.id_of(collector))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        """A shared fixture must not depend on which test asks for it first, nor that test on the fixture."""
        shared = fixturedef.scope != "function"
        if shared:
            self._seeder.seed_for(fixturedef.argname)
        yield
        if shared and self._running:
            self._seeder.seed_for(self._running.id)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        self._running = _Running(self.id_of(item))
        self.patcher.patch_test(getattr(item, "module", None), getattr(item, "cls", None))
        self._seeder.seed_for(self._running.id)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        report = (yield).get_result()
        test = self._running
        if test is None:
            return
        if not report.passed and test.outcome != "failed":
            test.outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
            test.detail = _described(call.excinfo.value) if call.excinfo else str(report.longrepr)[:_LONGEST_DETAIL]
        if report.when == "teardown":
            # On the report, and as text, it also gets from a worker of pytest-xdist to its controller.
            report.opgauge = _finished(test, item).encoded()
            self._running = None


def _finished(test: _Running, item: pytest.Item) -> RecordedTest:
    # An assertion that raised in a test that passed was meant to.
    meant = test.raised if test.outcome in ("passed", "skipped") else set()
    kept = {place: each for place, each in test.assertions.items() if place not in meant}
    unexplained = test.outcome == "failed" and not (test.raised and test.detail.startswith(("Assertion", "Failed")))
    fault = "exception" if unexplained else None
    return RecordedTest(test.id, op_of(item), test.outcome, kept, fault, test.detail, _source(item.path), test.calls)


def op_of(node: pytest.Item | pytest.Collector) -> str:
    """A test function with all its parameters is one op."""
    return ".".join([node.path.stem, *node.nodeid.partition("::")[2].partition("[")[0].split("::")]).rstrip(".")


def _described(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:3])}"[:_LONGEST_DETAIL].encode(errors="replace").decode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def _source(path: Path) -> str:
    return _digest(path.read_bytes()) if path.is_file() else ""


@cache
def _file_id(path: Path, root: Path) -> str:
    installed = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    home = next((folder for folder in (*installed, root) if path.is_relative_to(folder)), path.parent)
    return path.relative_to(home).as_posix()


class _Journalist:
    """Tells the runner of each step before it is taken, so that a crash is laid at the right test's door."""

    def __init__(self, request: Request, recorder: Recorder) -> None:
        self._request, self._recorder = request, recorder

    def _write(self, **entry: Any) -> None:
        with Path(self._request.journal).open("a", encoding="utf-8") as journal:
            journal.write(json.dumps(entry | {"loaded": newly_loaded()}) + "\n")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        """Whatever the project's own options say, all tests run, in this one process."""
        vars(config.option).update(maxfail=0, numprocesses=0, dist="no", continue_on_collection_errors=True)
        yield

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_pass_over_fatal_file(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File) and self._recorder.id_of(collector) in self._request.done:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        name, op = self._recorder.id_of(collector), op_of(collector)
        watched = isinstance(collector, pytest.File) and name not in self._request.done
        if watched:
            self._write(started=name, op=op, collecting=True)
        report = (yield).get_result()
        if report.failed and name not in self._request.done:
            lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
            detail = (lines or report.longreprtext.splitlines() or [""])[-1][:_LONGEST_DETAIL]
            self._write(test=RecordedTest(name, op, "failed", fault="exception", detail=detail).encoded())
        elif watched:
            self._write(collected=name)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        chosen = self._request.chosen({self._recorder.id_of(item): op_of(item) for item in items})
        items[:] = [item for item in items if self._recorder.id_of(item) in chosen]
        self._write(total=len(items))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._write(started=self._recorder.id_of(item), op=op_of(item), collecting=False)
        yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "opgauge"):
            self._write(test=report.opgauge)

    def pytest_sessionfinish(self) -> None:
        self._write(missing=sorted(self._recorder.patcher.missing))
