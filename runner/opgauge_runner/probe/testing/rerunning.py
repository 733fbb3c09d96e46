"""Running one test of a collected session, with other parameters than its own if need be."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from opgauge.calls.naming import UPSTREAM
from opgauge_runner.probe.backends import triton_interpreter
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.testing.recorder import Recorder, op_of
from opgauge_runner.probe.testing.records import ListedRow, RecordedTest, TooSlow
from opgauge_runner.probe.testing.upstream import change_upstream

Around = Callable[[Any], AbstractContextManager[object]]  # gets the test's item
_DELAY_SECONDS = 0.2


def listed_row(item: Any, name: str, totals: Mapping[str, int] = {}) -> ListedRow:
    callspec = getattr(item, "callspec", None)
    values = {own: _plain(each, callspec.indices[own]) for own, each in callspec.params.items()} if callspec else {}
    given = [mark.args[0] if mark.args else mark.kwargs["argnames"] for mark in item.iter_markers("parametrize")]
    groups = [tuple(map(str.strip, each.split(",") if isinstance(each, str) else each)) for each in given]
    groups = [tuple(own for own in group if own in values) for group in groups]
    groups += [(own,) for own in values if not any(own in group for group in groups)]
    return ListedRow(name, op_of(item), values, tuple(groups), totals.get(item.nodeid.partition("[")[0], 0))


def _plain(value: Any, index: int) -> Any:
    if isinstance(value, (tuple, list)) and all(type(each) is int for each in value):
        return tuple(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    return str(value) if type(value).__name__ == "dtype" else f"<{getattr(value, '__name__', index)}>"


@contextlib.contextmanager
def moving(item: Any, moved: Mapping[str, Any]) -> Iterator[None]:
    """Gives a test's parameters other values, each of the kind that it had."""
    with pytest.MonkeyPatch.context() as patches:
        for name, value in moved.items():
            if name == UPSTREAM:
                change_upstream(value, patches)
                continue
            own = item.callspec.params[name]
            if type(own).__name__ == "dtype":
                value = getattr(sys.modules["torch"], value.removeprefix("torch."))
            patches.setitem(item.callspec.params, name, type(own)(value) if isinstance(own, (tuple, list)) else value)
        yield


def guards_for_a_test() -> Guards:
    if "torch" not in sys.modules:
        return Guards()
    from opgauge_runner.probe.backends.torch_guards import TorchGuards

    return TorchGuards()


class Rerunner:
    """A pytest plugin. It reports nothing to pytest, so that the session's own results stay as they are."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._around: Sequence[Around] | None = None
        self._reports: list[Any] = []

    def run(
        self, item: Any, name: str, moved: Mapping[str, Any], seed: int, seconds: float | None, around: Sequence[Around]
    ) -> RecordedTest:
        """`name` is the id of the row. After `seconds` the test is given up as too slow."""
        with contextlib.suppress(Exception):  # of a fixture that the last test had
            item.session._setupstate.teardown_exact(item)
        self._around = [*around, lambda item: _time_limit(seconds)]
        try:
            with moving(item, moved), self._recorder.running_as(name, seed, is_moved=bool(moved)):
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self._around = None
        return RecordedTest.decoded(self._reports[-1].opgauge)

    def run_guarded(
        self, item: Any, name: str, moved: Mapping[str, Any], seed: int, seconds: float | None, around: Sequence[Around]
    ) -> RecordedTest:
        guards = guards_for_a_test()
        test = self.run(item, name, moved, seed, seconds, [lambda item: guards.allocations(), *around])
        return test._replace(damage=guards.damage())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> bool | None:
        if self._around is None:
            return None
        # With its parent as the next item, only the test's own fixtures are torn down.
        self._reports = runtestprotocol(item, log=False, nextitem=item.parent)
        return True

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        with contextlib.ExitStack() as stack:
            if triton_interpreter.is_running() and "torch" in sys.modules:
                triton_interpreter.amend()  # a conftest.py may have turned it on
                stack.enter_context(_without_autocast())
            for each in self._around or ():
                stack.enter_context(each(item))
            yield


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """With no GPU torch turns it off, and the test would then compare what it does not mean to."""
    torch = sys.modules["torch"]
    start = torch.autocast.__init__

    def refusing(mode: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any) -> None:
        if device_type == "cuda" and enabled and not torch.cuda.is_available():
            pytest.skip("CUDA's autocast needs a GPU")
        start(mode, device_type, dtype, enabled, *rest, **more)

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(torch.autocast, "__init__", refusing)
        yield


@contextlib.contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    """It keeps the process, whose imports may have taken far longer."""

    def on_alarm(number: int, frame: FrameType | None) -> None:
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if frame is None:
            raise TooSlow(f"no end within {seconds:.3g} s")
        signal.setitimer(signal.ITIMER_REAL, _DELAY_SECONDS + (seconds or 0) / 2)  # or a module would be half imported

    if seconds is None:
        yield
        return
    earlier = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, _DELAY_SECONDS))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
