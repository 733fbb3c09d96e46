"""The hooks that seed each test and record its assertions."""

from __future__ import annotations

import contextlib
import dis
import hashlib
import re
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from opgauge_runner.probe.backends import triton_interpreter
from opgauge_runner.probe.functions import place_of
from opgauge_runner.probe.testing.assertions import Assertion, AssertionCall
from opgauge_runner.probe.testing.patching import Patcher
from opgauge_runner.probe.testing.records import MOST_ASSERTIONS, RecordedTest, TooSlow, is_test_file
from opgauge_runner.probe.testing.seeding import Seeder

_FRAMEWORK_FILE = re.compile(r"-packages/(numpy|scipy|torch|triton|jax|paddle|_pytest)/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LONGEST_ID = 400
_LONGEST_DETAIL = 300

Wrapper = Generator[None, Any, None]


@dataclass
class _Running:
    id: str
    calls: int = 0
    assertions: dict[int, Assertion] = field(default_factory=dict)
    raised: set[int] = field(default_factory=set)
    last_error: BaseException | None = None  # of an assertion
    ended: RecordedTest | None = None  # where it did not pass


class Recorder:
    def __init__(self, config: pytest.Config, names: Sequence[str], seed: int) -> None:
        self._config = config
        self._running: _Running | None = None
        self._name: str | None = None  # of the row that is to run, where that is not its item's
        patches = pytest.MonkeyPatch()
        self._seeder = Seeder(seed, patches)
        self._seeder.seed_for("conftest")
        self.patcher = Patcher(names, self._observe)
        self.patcher.start()
        config.add_cleanup(self.patcher.stop)
        config.add_cleanup(patches.undo)

    @contextlib.contextmanager
    def running_as(self, name: str, seed: int, *, is_moved: bool) -> Iterator[None]:
        self._name = name
        try:
            with self._seeder.drawing(seed, overrules=is_moved):
                yield
        finally:
            self._name = None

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
            passed = bool(result) if getattr(function, "__name__", "") == "allclose" else True
            return result
        except BaseException as error:
            test.last_error = error
            raise
        finally:
            if test.calls == before and not isinstance(
                test.last_error, TooSlow
            ):  # else it only handed its values on to another assertion
                self._record(test, function, args, keywords, passed=passed)

    def _record(
        self, test: _Running, function: Callable[..., Any], args: tuple[Any, ...], keywords: Any, *, passed: bool
    ) -> None:
        assertion, place = None, test.calls + 1
        if place <= MOST_ASSERTIONS:
            self._running = None
            # Values that cannot be read must not change what the test does.
            with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                assertion = AssertionCall(function, args, keywords).measure(passed=passed)
            self._running = test
        test.calls = place
        if assertion:
            test.assertions[place] = assertion
            test.raised |= set() if passed else {place}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        if getattr(config.option, "hypothesis_seed", 0) is None:
            config.option.hypothesis_seed = str(self._seeder.seed)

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
        self._running = _Running(self._name or self.id_of(item))
        self.patcher.patch_test(getattr(item, "module", None), getattr(item, "cls", None))
        self._seeder.seed_for(self._running.id)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        report = (yield).get_result()
        test = self._running
        if test is None:
            return
        if not report.passed and not (test.ended and test.ended.outcome == "failed"):
            outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
            test.ended = RecordedTest(test.id, "", outcome, fault="exception" if outcome == "failed" else None)
            test.ended = test.ended._replace(detail=str(report.longrepr)[:_LONGEST_DETAIL])
            if call.excinfo:
                test.ended = ended_by(call.excinfo.value, test.ended)
                test.ended = test.ended._replace(fault=None) if _is_explained(test, call.excinfo.value) else test.ended
        if report.when == "teardown":
            # On the report, and as text, it also gets from a worker of pytest-xdist to its controller.
            report.opgauge = _finished(test, item).encoded()
            self._running = None


def _is_explained(test: _Running, error: BaseException | None) -> bool:
    """Whether a recorded assertion is why the test failed. A helper may raise an error of its own in its place."""
    if test.calls in test.raised and isinstance(error, (AssertionError, pytest.fail.Exception)):
        return True
    while error and error is not test.last_error:
        error = error.__context__
    return error is not None and test.calls in test.raised


def _finished(test: _Running, item: pytest.Item) -> RecordedTest:
    ended = test.ended or RecordedTest(test.id, "", "passed")
    # An assertion that raised in a test that went on was meant to.
    meant = test.raised - ({test.calls} if ended.outcome in ("failed", "xfailed") and not ended.fault else set())
    kept = {place: each for place, each in test.assertions.items() if place not in meant}
    return ended._replace(op=op_of(item), assertions=kept, source=source_of(item.path), calls=test.calls)


def ended_by(error: BaseException, test: RecordedTest) -> RecordedTest:
    """The record of a test, or of importing a file, that raised this."""
    if isinstance(error, TooSlow):
        return test._replace(outcome="slow", fault=None, detail=str(error))
    if isinstance(error, pytest.skip.Exception):
        is_gone = bool(re.search(r"import '(\S+)': No module named '\1'", str(error)))
        return test._replace(detail=str(error)[:_LONGEST_DETAIL], is_refusal=is_gone)
    if triton_interpreter.lacks(error):
        return test._replace(outcome="skipped", fault=None, detail=described(error))
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    file, code = frame.f_code.co_filename, frame.f_code.co_code
    if is_test_file(file):
        is_refusal = isinstance(error, (ImportError, AttributeError, TypeError))
    else:
        is_own = not _FRAMEWORK_FILE.search(file) and ("-packages" in file or not file.startswith(_STANDARD_LIBRARY))
        is_raised = dis.opname[code[frame.f_lasti]] == "RAISE_VARARGS"
        is_refusal = (is_own and is_raised) or (isinstance(error, TypeError) and "argument" in str(error))
    is_assert = is_test_file(file) and isinstance(error, AssertionError)
    fault = "exception" if test.outcome == "failed" else None
    return test._replace(fault=fault, detail=described(error), is_refusal=is_refusal, is_assert=is_assert)


def op_of(node: pytest.Item | pytest.Collector) -> str:
    """A test function with all its parameters is one op."""
    return ".".join([node.path.stem, *node.nodeid.partition("::")[2].partition("[")[0].split("::")]).rstrip(".")


def described(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = f"{type(error).__name__}: {' '.join(lines[:3])}"[:_LONGEST_DETAIL] + place_of(error)
    return text.encode(errors="replace").decode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def source_of(path: Path) -> str:
    return _digest(path.read_bytes()) if path.is_file() else ""


@cache
def _file_id(path: Path, root: Path) -> str:
    installed = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    home = next((folder for folder in (*installed, root) if path.is_relative_to(folder)), path.parent)
    return path.relative_to(home).as_posix()
