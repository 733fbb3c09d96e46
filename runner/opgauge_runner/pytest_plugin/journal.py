"""What the runner asks of a pytest process, and what that writes back, one line of JSON at a time."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from opgauge_runner.pytest_plugin.assertions import Assertion

MOST_ASSERTIONS = 1000  # of one test; a loop may make millions


class RecordedTest(NamedTuple):
    id: str
    op: str
    outcome: str  # passed, failed, skipped or xfailed
    assertions: Mapping[int, Assertion] = {}  # by their place in the test, from 1
    fault: str | None = None  # where it failed, and no recorded assertion says why
    detail: str = ""
    source: str = ""  # a digest of its file
    calls: int = 0  # of assertions, recorded or not

    def encoded(self) -> str:
        return json.dumps(self)

    @classmethod
    def decoded(cls, text: str) -> RecordedTest:
        raw = cls(*json.loads(text))
        return raw._replace(assertions={int(place): Assertion.of(each) for place, each in raw.assertions.items()})


class Request(NamedTuple):
    journal: str = ""
    done: Sequence[str] = ()  # tests and files that an earlier process has dealt with, or died of
    tests: Sequence[str] | None = None  # only these
    pattern: str = ""  # a regular expression for their ids
    shard: tuple[int, int] = (0, 1)
    held_to: Mapping[str, tuple[float, float]] = {}  # rtol and atol by case, in place of the test's own

    @classmethod
    def read(cls, path: str) -> Request:
        return cls(*json.loads(Path(path).read_text(encoding="utf-8")))

    def chosen(self, tests: Mapping[str, str]) -> set[str]:
        """Of the tests, given with their ops."""
        index, count = self.shard
        named = set(tests if self.tests is None else self.tests) - set(self.done)
        return {
            test
            for test, op in tests.items()
            # By hash, since the two sides of a comparison need not have the same tests.
            if test in named and re.match(self.pattern, test) and zlib.crc32(op.encode()) % count == index
        }


def case_id(test: str, place: int) -> str:
    return f"{test}#{place}"


def owning_test(case: str) -> str:
    return re.sub(r"#\d*$", "", case)
