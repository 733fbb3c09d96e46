"""What becomes known of a project's tests. The runner reads this too, so it does not import pytest."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from opgauge.calls.results import Damage, Trace
from opgauge_runner.probe import messages
from opgauge_runner.probe.testing.assertions import Assertion
from opgauge_runner.probe.wire import sendable

# As in mylib/testing.py. A framework's own are what gets recorded, and no part of a test.
_SHIPPED_HELPER = re.compile(r"(?!(numpy|scipy|torch|jax|paddle|triton|tvm)/)(.*/)?_?testing(_?utils)?(\.py$|/)")
MOST_ASSERTIONS = 1000  # of one test; a loop may make millions


class TooSlow(BaseException):
    """Ends a test whose time is up."""


class RecordedTest(NamedTuple):
    """Of a test, or of importing a file of tests."""

    id: str
    op: str
    outcome: str  # passed, failed, skipped, xfailed or slow
    assertions: Mapping[int, Assertion] = {}  # by their place in the test, from 1
    fault: str | None = None  # where it failed, and no recorded assertion says why
    detail: str = ""
    source: str = ""  # a digest of its file
    calls: int = 0  # of assertions, recorded or not
    is_refusal: bool = False  # what it calls is gone, or raises an error of its own
    is_assert: bool = False  # an `assert` of the test's own failed
    damage: Damage | None = None
    was_unguarded: bool = False  # it ran only with no guard bands and no tracing

    def encoded(self) -> str:
        return json.dumps(self)

    @classmethod
    def decoded(cls, text: str) -> RecordedTest:
        raw = cls(*json.loads(text))
        return raw._replace(assertions={int(place): Assertion.of(each) for place, each in raw.assertions.items()})


@sendable
class ListedRow(NamedTuple):
    test: str
    op: str
    values: Mapping[str, Any]
    groups: Sequence[Sequence[str]]
    total: int


@sendable
class Collected(NamedTuple):
    rows: Sequence[ListedRow]
    files: Sequence[str]  # each an encoded RecordedTest
    watched_files: Sequence[str]  # those that importing the tests has loaded
    is_interpreted: bool


@sendable
class Twins(NamedTuple):
    kernel: str
    baseline: str
    is_parent: bool  # the test does not compare the two, but the kernel is a subclass
    folders: Sequence[str]  # that they are imported from
    is_half: bool  # the kernel's first array was in float16


@sendable
class Seen(NamedTuple):
    test: str  # an encoded RecordedTest
    trace: Trace | None = None
    missing: Sequence[str] = ()  # named assertions that no test has had so far
    examples: Sequence[messages.Example] = ()
    twins: Sequence[Twins] = ()
    kernels: Sequence[str] = ()  # the project's functions that launched a device kernel


def is_test_file(file: str) -> bool:
    """Or a helper of tests. The path is absolute, or else from the current folder."""
    path = PurePath(file.rpartition("-packages/")[2].removeprefix(os.getcwd() + os.sep))  # noqa: PTH109
    is_named = re.fullmatch(r"(test_.*|.*_test|conftest)\.py", path.name)
    is_helper = {"test", "tests"} & set(path.parts[:-1]) or _SHIPPED_HELPER.match(path.as_posix())
    return bool(is_named or (is_helper and not path.is_absolute()))


def is_called_by_a_test() -> bool:
    """Of the function that asks. What this package puts between the two does not count."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return is_test_file(frame.f_code.co_filename)


def case_id(test: str, place: int) -> str:
    return f"{test}#{place}"


def owning_test(case: str) -> str:
    return re.sub(r"#\d*$", "", case)
