"""Runs a small row of each test, and sees which functions it holds to which."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from opgauge.search.rows import ParameterRow, RowOutcome, by_promise, try_small
from opgauge_runner.probe.testing.records import Twins
from opgauge_runner.probe_client.tests import ProjectTests
from opgauge_runner.progress import Progress

_ROW_SECONDS = 10
_TRIED_ROWS = 3
_WATCHED_SIZE = 2**10


@dataclass
class Watched:
    twins: dict[str, tuple[Twins, ParameterRow]] = field(
        default_factory=dict
    )  # by kernel, with the row that showed them
    kernels: dict[str, set[str]] = field(default_factory=dict)  # those that each test function launched
    comparing: set[str] = field(default_factory=set)  # files in which numbers were compared
    obstacles: Counter[str] = field(default_factory=Counter)  # what rows ended in, if not in a comparison
    unreached: list[str] = field(default_factory=list)  # test functions
    seconds_for_all_rows: float = 0.0  # at least


def watch_tests(tests: ProjectTests, progress: Progress, seconds: float) -> Watched:
    found, ends = Watched(), time.monotonic() + seconds
    # Every file gets a turn before any gets a second, and every test before any shows its other kernels.
    by_file = [[name for name in tests.functions if name.startswith(f"{file}::")] for file in tests.files]
    by_file.sort(key=lambda names: not any(tests.functions[name][0].sizes for name in names))
    names = list(filter(None, chain(*zip_longest(*by_file))))
    pending = deque(_watch(tests, tests.functions[name], found) for name in names)
    while pending and time.monotonic() < ends:
        progress("Watching the tests", len(names) - len(pending), len(names))
        steps = pending.popleft()
        pending += [steps] * next(steps, False)
    found.unreached = [name for name in names if name not in found.kernels]
    return found


def _watch(tests: ProjectTests, rows: Sequence[ParameterRow], found: Watched) -> Iterator[bool]:
    """It pauses after its first row, and after each further one that names another function or class."""
    function, is_interpreted = rows[0].function, tests.collected.is_interpreted
    found.kernels[function] = set()

    def run(row: ParameterRow) -> RowOutcome:
        started = time.monotonic()
        test, seen = tests.run(row, _ROW_SECONDS, watched=True)
        found.seconds_for_all_rows += (time.monotonic() - started) * (len(rows) if row is ordered[0] else 0)
        found.kernels[function] |= set(seen.kernels)
        found.obstacles.update(filter(None, [test.detail]))
        for twins in seen.twins:
            # Best is a test that compares the two, at sizes that can be moved.
            known = found.twins.get(twins.kernel, (twins, row))
            found.twins[twins.kernel] = min(
                known, (twins, row), key=lambda each: (each[0].is_parent, each[0].is_half, not each[1].sizes)
            )
        found.comparing |= (
            {function.partition("::")[0]} if test.assertions or (seen.twins and is_interpreted) else set()
        )
        halves = [name for name, each in row.values.items() if each == "torch.float16"]
        if halves and any(found.twins[each.kernel][0].is_half for each in seen.twins):
            run(row.at(dict.fromkeys(halves, "torch.float32")))  # a sharper check, if the kernel takes it
        return "valid" if test.assertions or seen.twins else "slow" if test.outcome == "slow" else "invalid"

    def is_valid(row: ParameterRow) -> bool:
        return try_small(row, run, _WATCHED_SIZE) if is_interpreted else run(row) == "valid"

    ordered = by_promise(rows)
    kinds = list({row.settings: row for row in reversed(ordered)}.values())
    first = next(filter(is_valid, by_promise(kinds[::-1])[:_TRIED_ROWS]), None)
    yield True
    seen, in_vain = set(_names(first or ordered[0])), 0
    for row in sorted(ordered, key=lambda row: len(row.settings - first.settings)) if first else ():
        if in_vain < _TRIED_ROWS and not seen.issuperset(_names(row)):
            seen.update(_names(row))
            before = len(found.twins), len(found.kernels[function])
            is_valid(row)
            in_vain += before == (len(found.twins), len(found.kernels[function]))
            yield True


def _names(row: ParameterRow) -> list[tuple[str, str]]:
    return [
        (name, each) for name, each in row.listed.items() if isinstance(each, str) and not each.startswith("torch.")
    ]
