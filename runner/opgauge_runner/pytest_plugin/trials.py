"""The rows of one test function: which of the listed ones run, and the search beyond them."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from opgauge.calls.naming import UPSTREAM
from opgauge.calls.results import Trace
from opgauge.cases.case import assignments
from opgauge.cases.op import Limits
from opgauge.records import Accuracy
from opgauge.search.rows import ParameterRow, RowMoves, RowOutcome, by_cost, covering, try_small
from opgauge.units import counted, format_seconds
from opgauge.verdicts.judging import is_wrong, judge
from opgauge.verdicts.rules import is_far_worse
from opgauge.verdicts.scores import whole
from opgauge_runner.probe.testing.records import RecordedTest
from opgauge_runner.pytest_plugin.cases import Doubt, RecordedCase, cases_of

INTERPRETED_SECONDS = 10  # for the listed rows of one test
_SMALL_ROW_SECONDS = 20
_MOST_FURTHER_ROWS = 16
_TRIES_FOR_EACH_ROW = 4
_OTHER_SEED = 1_000_003


class Ran(NamedTuple):
    row: ParameterRow
    base: RecordedTest | None
    head: RecordedTest | None
    trace: Trace | None = None
    seconds: float = 0.0

    @property
    def outcome(self) -> RowOutcome:
        tests = list(filter(None, (self.base, self.head)))
        if any(each.outcome == "slow" for each in tests):
            return "slow"
        return (
            "valid"
            if any(each.assertions and not each.fault and each.outcome != "skipped" for each in tests)
            else "invalid"
        )


class RowRequest(NamedTuple):
    row: ParameterRow
    seed: int
    seconds: float | None = None
    traced: bool = False
    head_only: bool = False


@dataclass(eq=False)
class Trials:
    rows: Sequence[ParameterRow]
    run: Callable[[RowRequest], Ran]
    seed: int
    is_interpreted: bool = False
    is_rationed: bool = False  # an interpreter would take hours for all of its rows
    is_compared: bool = False
    limits: Mapping[str, Limits] = field(default_factory=dict)
    changed_lines_in: Callable[[Trace], int] = lambda trace: 0
    listed: dict[str, Ran] = field(default_factory=dict)  # or their stand-ins, in an interpreter
    wrong: dict[str, Ran] = field(default_factory=dict)  # what the search found
    gaps: list[str] = field(default_factory=list)
    searched: int = 0

    def __post_init__(self) -> None:
        self._starts: dict[str, Ran] = {}  # of the rows that were searched, the listed one
        self._is_written_out = False

    @property
    def is_judged(self) -> bool:
        return any(each.outcome == "valid" for each in self.listed.values())

    def cases(self, ran: Ran, asked_for: Collection[str] = (), file: RecordedTest | None = None) -> list[RecordedCase]:
        start = self._starts.get(ran.row.id)
        doubt = (
            Doubt(bool(ran.row.moved), start.head if start else None) if ran.row.moved or self.is_interpreted else None
        )
        return list(cases_of(ran.base, ran.head, asked_for, doubt, file))

    def again(self, ran: Ran, seed: int) -> Ran:
        is_limited = self.is_rationed or ran.row.moved
        return self.run(RowRequest(ran.row, seed, _SMALL_ROW_SECONDS + 4 * ran.seconds if is_limited else None))

    def why_unjudged(self) -> Accuracy | None:
        """Of a test that an interpreter could not run. One that compares nothing is no case, and no gap."""
        tests = [each.head for each in self.listed.values() if each.head and each.head.outcome != "passed"]
        if not self.is_interpreted or self.is_judged or not tests:
            return None
        reason = Counter(each.detail for each in tests).most_common(1)[0][0]
        return Accuracy(verdict="unsupported", reason=f"no row of it runs in the interpreter: {reason}")

    def run_listed(self, seconds: float) -> Iterator[None]:
        """It pauses after each row. Those that are rationed get about that long."""

        def run(row: ParameterRow, limit: float | None) -> RowOutcome:
            if not self._admits(row):
                return "invalid"
            if row.id not in self.listed:
                self.listed[row.id] = self.run(
                    RowRequest(row, self.seed, limit, self.is_compared or not self.is_judged)
                )
            return self.listed[row.id].outcome

        def left() -> float:
            return seconds - sum(each.seconds for each in self.listed.values())

        if not self.is_rationed:
            for row in self.rows:
                run(row, None)
                yield
            return
        limit = max(seconds, _SMALL_ROW_SECONDS)
        for _ in covering(self.rows, lambda row: try_small(row, lambda small: run(small, limit))):
            yield
            if left() < (0 if self.is_judged else -seconds):
                break
        valid = [each for each in self.listed.values() if each.outcome == "valid"]
        # Larger tiles and arrays cost an interpreter less for each element.
        rate = min((each.seconds / each.row.cost for each in valid), default=seconds) / 4
        for row in by_cost([each for each in self.rows if each.id not in self.listed])[:_MOST_FURTHER_ROWS]:
            if not valid or rate * row.cost > left() or run(row, left()) == "slow":
                break
            yield
        total = self.rows[0].total or len(self.rows)
        if left_out := total - sum(not each.row.moved and each.outcome != "slow" for each in self.listed.values()):
            self.gaps.append(f"the interpreter left out or shrank {left_out:,} of its {counted(total, 'row')}")

    def _admits(self, row: ParameterRow) -> bool:
        listed = ParameterRow(row.test, row.op, row.listed).sizes
        moved = {name: each for name, each in row.sizes.items() if each != listed.get(name) and name in self.limits}
        return all(self.limits[name].admit(each) for name, each in moved.items())

    def search(self, effort: int, seconds: float, first: Mapping[str, Mapping[str, Any]] = {}) -> Ran | None:
        """The first wrong row, with no more moves than that takes. `first` has moves that once were, by test."""
        passed = {
            each.row: each
            for each in self.listed.values()
            if each.head and each.head.outcome == "passed" and each.head.assertions
        }
        rows = list(covering(list(passed), lambda row: True))
        if not any(row.sizes or row.flags for row in rows):
            return None
        ends = time.monotonic() + seconds
        traces = [each.trace for each in passed.values() if each.trace]
        traces = traces or list(filter(None, [self.run(RowRequest(rows[0], self.seed, seconds, True, True)).trace]))
        moves = RowMoves(rows, self.rows, [number for each in traces for number in each.numbers], self.seed)
        words = [group for each in traces for group in each.words] if self.is_compared else None
        moves.aimed = self._flags_to_reach(list(passed.values()))
        known = [(start, start.at(first[start.test])) for start in passed if first.get(start.test)]
        for start, row in chain(known, moves.rows(_TRIES_FOR_EACH_ROW * effort, words)):
            if self.searched >= effort or self._is_written_out:
                break
            if (left := ends - time.monotonic()) < passed[start].seconds / 4:
                cap = format_seconds(seconds)
                self.gaps.append(
                    f"its search was cut short after {self.searched} of {effort} rows, by the cap of {cap}"
                )
                break
            if row.id in self.listed or not self._admits(row):
                continue
            limit = max(left * 2 / 3, min(left, 2 * passed[start].seconds))
            is_dear = moves.seconds_for(row) > min(limit, seconds / 3)
            outcome, wrong = ("slow", None) if is_dear else self._try(row, passed[start], limit)
            moves.note(row, outcome, time.monotonic() - (ends - left))
            self.searched += outcome == "valid"
            if wrong:
                wrong = self._smallest(wrong, passed[start], limit, max(ends, time.monotonic() + seconds / 3))
                if not self._is_written_out:
                    return self.wrong.setdefault(wrong.row.id, wrong)
        self.gaps += [f"the search left out {each:,} for {name}, as too slow" for name, each in moves.too_long.items()]
        self.gaps += ["it was not searched, since its expected values do not follow its rows"] * self._is_written_out
        return None

    def _flags_to_reach(self, runs: Sequence[Ran]) -> dict[str, bool]:
        """Those that all rows have which ran a changed line."""
        flags = [each.row.flags for each in runs if each.trace and self.changed_lines_in(each.trace)]
        return {
            name: own for each in flags[:1] for name, own in each.items() if all(own is one.get(name) for one in flags)
        }

    def _try(self, row: ParameterRow, start: Ran, seconds: float) -> tuple[RowOutcome, Ran | None]:
        """And the run, if it is wrong on two seeds."""
        self._starts[row.id] = start
        ran = self.run(RowRequest(row, self.seed, seconds, traced=self.is_compared, head_only=True))
        if ran.head is None or (ran.head.outcome != "failed" and not ran.head.damage):
            return ran.outcome, None
        seconds = max(seconds, 2 * ran.seconds)
        ran = self.run(RowRequest(row, self.seed, seconds)) if self.is_compared else ran
        if not self.is_wrong(ran):
            return ran.outcome, None
        again = self.run(RowRequest(row, self.seed + _OTHER_SEED, seconds))
        if _has_written_values(again, start):
            self._is_written_out = True
            return "invalid", None
        return "valid", ran if self.is_wrong(again) else None

    def is_wrong(self, ran: Ran) -> bool:
        for case in self.cases(ran):
            found, base, head = judge(case.info, [whole(case.scores)], compared=self.is_compared), *case.scores[:2]
            is_suspect = is_wrong(found) or found.excused_by == "unconfirmed"
            # Another order of terms can cost severalfold at a size for which nobody chose it.
            if is_suspect and (base is None or head is None or head.fault == "mutation" or is_far_worse(base, head)):
                return True
        return False

    def _smallest(self, wrong: Ran, start: Ran, seconds: float, ends: float) -> Ran:
        """Each move is undone if it can be, and a size that grew is then bisected."""
        usual = {**start.row.values, **start.row.sizes}
        for name in _moves(wrong.row, start.row):
            if _moves(wrong.row, start.row)[1:]:
                wrong = self._try(wrong.row.at({name: usual.get(name)}), start, seconds)[1] or wrong
        for name in wrong.row.sizes:
            low = usual[name]
            while wrong.row.sizes[name] - low > 1 and time.monotonic() + 2 * wrong.seconds < ends:
                middle = (low + wrong.row.sizes[name]) // 2
                found = self._try(wrong.row.at({name: middle}), start, seconds)[1]
                wrong, low = (found, low) if found else (wrong, middle)
        return wrong

    def explanation(self, wrong: Ran) -> str:
        row, start = wrong.row, self._starts[wrong.row.id].row
        moved = {name: {**row.values, **row.sizes}[name] for name in _moves(row, start)}
        where = f"wrong at {assignments(moved).replace(',', ', ')}"
        if UPSTREAM in moved:
            return f"{where}; no row of the test has such a gradient"
        return f"{where}; the row to add is {pasted(row)[0].partition(',  #')[0]}"


def _moves(row: ParameterRow, start: ParameterRow) -> list[str]:
    now, before = ({**each.sizes, **each.plain_settings} for each in (row, start))
    return [name for name in now if now[name] != before.get(name)]


def _has_written_values(ran: Ran, start: Ran) -> bool:
    """On other inputs, a test that computes its expected values gets others. One that has them as numbers does not."""
    assert start.head is not None
    failed = [each for each in (ran.head.assertions.values() if ran.head else ()) if not each.passed]
    usual = list(start.head.assertions.values())
    return any(each.digest == own.digest or each.actual_digest == own.actual_digest for each in failed for own in usual)


def pasted(row: ParameterRow) -> list[str]:
    """An entry for each `parametrize`, with its names as a comment. Those with a moved value come first."""

    def text(name: str) -> str:
        value = row.values[name]
        if isinstance(value, tuple):
            return str(list(value) if value[:1] == (0,) else value)
        return value.strip("<>") if isinstance(value, str) and value.startswith(("<", "torch.")) else repr(value)

    def entry(names: Sequence[str]) -> str:
        values = ", ".join(map(text, names))
        return f"{f'({values})' if names[1:] else values},  # {', '.join(names)}"

    return [entry(names) for names in sorted(row.groups, key=lambda names: not row.moved.keys() & set(names)) if names]
