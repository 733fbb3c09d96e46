"""A pytest session that stays open in a probe, and runs whichever test it is asked for."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from _pytest.config import _prepareconfig

from opgauge_runner.probe import messages
from opgauge_runner.probe.backends import triton_interpreter
from opgauge_runner.probe.backends.base import Broken
from opgauge_runner.probe.testing.catching import CallCatcher
from opgauge_runner.probe.testing.pairing import PairWatcher
from opgauge_runner.probe.testing.recorder import Recorder, described, ended_by, op_of, source_of
from opgauge_runner.probe.testing.records import Collected, RecordedTest, Seen
from opgauge_runner.probe.testing.rerunning import Around, Rerunner, listed_row
from opgauge_runner.probe.testing.spying import remember_constructors
from opgauge_runner.probe.testing.thinning import Thinner
from opgauge_runner.probe.tracing import Tracer


@contextlib.contextmanager
def _as_without_a_probe() -> Iterator[None]:
    with warnings.catch_warnings(), np.errstate(divide="warn", over="warn", invalid="warn"):
        warnings.resetwarnings()
        yield


class PytestHost:
    """It is a plugin of its session too."""

    __name__ = "opgauge-host"

    def __init__(self, request: messages.OpenTests, tracer: Tracer) -> None:
        self._request, self._tracer = request, tracer
        self._files: dict[str, RecordedTest] = {}
        os.chdir(request.folder)
        os.environ.pop("PYTEST_ADDOPTS", None)
        os.environ["PYTHONPATH"] = request.python_path  # for the programs that a test starts
        triton_interpreter.amend_if_on()
        try:
            with _as_without_a_probe():
                config = _prepareconfig(["-p", "no:pytest_cov", *request.arguments], [self])
                config._do_configure()
                self._session = pytest.Session.from_config(config)
                config.hook.pytest_sessionstart(session=self._session)
                config.hook.pytest_collection(session=self._session)
        except (pytest.UsageError, pytest.skip.Exception) as error:
            raise Broken(str(error)) from None
        except Exception as error:
            raise Broken(described(getattr(error, "cause", error.__cause__ or error))) from None
        self._items = {self._recorder.id_of(item): item for item in self._session.items}

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        """A project's settings may ask for pytest-cov, which would take the place of the tracer."""
        for name in ("cov", "cov-report", "cov-config", "cov-fail-under", "cov-context", "cov-precision"):
            parser.addoption(f"--{name}", nargs="?")
        for name in ("cov-branch", "cov-append", "cov-reset", "no-cov", "no-cov-on-fail"):
            parser.addoption(f"--{name}", action="store_true")

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self._recorder = Recorder(early_config, self._request.assertions, self._request.seed)
        self._rerunner = Rerunner(self._recorder)
        self._thinner = Thinner(self._request.sample or ())
        is_sample = self._request.sample is not None or triton_interpreter.is_running()
        for plugin in (self._recorder, self._rerunner, *[self._thinner] * is_sample):
            early_config.pluginmanager.register(plugin)

    @pytest.hookimpl(tryfirst=True, specname="pytest_make_collect_report")
    def pytest_pass_over_fatal_file(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File) and self._recorder.id_of(collector) in self._request.fatal_files:
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        name, is_file = self._recorder.id_of(collector), isinstance(collector, pytest.File)
        Path(self._request.importing).write_text(name * is_file, encoding="utf-8")  # so that a crash has its culprit
        report = (yield).get_result()
        Path(self._request.importing).write_text("")
        found = RecordedTest(name, op_of(collector), report.outcome, source=source_of(collector.path))
        if not report.passed:
            error = report.call.excinfo.value
            error = (error.__cause__ or error) if isinstance(error, collector.CollectError) else error
            self._files[name] = ended_by(error, found)
        elif is_file and name not in self._request.fatal_files:
            self._files[name] = found

    def collected(self) -> Collected:
        rows = [listed_row(item, name, self._thinner.totals) for name, item in self._items.items()]
        files = [each.encoded() for each in self._files.values()]
        return Collected(rows, files, self._tracer.loaded_files(), triton_interpreter.is_running())

    @_as_without_a_probe()
    def run(self, request: messages.RunTest) -> Seen:
        item, rerunner = self._items[request.test], self._rerunner
        asked = item, request.name, request.moved, request.seed, request.seconds
        if request.watched or request.wanted:
            return self._watched(asked, request.wanted)
        around: list[Around] = [lambda item: self._tracer.tracing()] * request.traced
        test = rerunner.run_guarded(*asked, around)
        trace = self._tracer.take() if request.traced else None
        if test.fault and not (request.moved or test.is_refusal) and (around or "torch" in sys.modules):
            # A compiler or a device's plugin may not bear being watched.
            plain = rerunner.run(*asked, ())
            test = test if plain.fault else plain._replace(was_unguarded=True)
        return Seen(test.encoded(), trace, sorted(self._recorder.patcher.missing))

    def _watched(self, asked: Any, wanted: messages.WantedCalls | None) -> Seen:
        if "torch" in sys.modules:
            remember_constructors()
        if wanted:
            catcher = CallCatcher(wanted)
            test = self._rerunner.run(*asked, [catcher.watching])  # type: ignore[call-arg]
            return Seen(test._replace(detail=catcher.obstacle or test.detail).encoded(), examples=catcher.examples)
        watcher = PairWatcher(self._tracer.own_packages)
        test = self._rerunner.run(*asked, [watcher.watching])  # type: ignore[call-arg]
        return Seen(test.encoded(), twins=watcher.twins(), kernels=watcher.kernels())

    def close(self) -> None:
        self._session._setupstate.teardown_exact(None)
