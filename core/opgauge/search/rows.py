"""The rows of a test's `parametrize`, as calls whose whole numbers are sizes and whose booleans are flags."""

import math
import random
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

from opgauge.calls.naming import UPSTREAM
from opgauge.cases.case import assignments
from opgauge.search.ids import assigned
from opgauge.search.moves import LONG, PAST_A_TILE, long_numbers, whole_numbers

# A row that is "invalid" ends in a skip or an exception, or compares nothing.
RowOutcome = Literal["valid", "invalid", "slow"]
Words = Sequence[Sequence[str]]  # each a group that the code lists together
_UNEVEN, _STRIDED = {UPSTREAM: "uneven"}, {UPSTREAM: "strided"}
_MOVED = "/at:"
_NO_SIZE = re.compile(r".*(seed|tol|decimal|precision|ulp|expect|ignore).*|axis|axes|dims", re.IGNORECASE)
_NARROW = re.compile(r"torch\.(bfloat16|float8\w*)")
_SMALL, _TINY = 2**12, 2**8  # products of a row's sizes
_TRIES_OF_A_SETTING = 2
_MOST_STARTS = 3
_MOST_SIZES_IN_A_LIST = 8


@dataclass(frozen=True, eq=False)
class ParameterRow:
    test: str  # the id of the listed row
    op: str
    listed: Mapping[str, Any] = field(default_factory=dict)  # what is no plain value stands as a text
    groups: Sequence[Sequence[str]] = ()  # the names of each `parametrize`
    total: int = 0  # how many rows its test has, where not all were collected
    moved: Mapping[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.test}{_MOVED}{assignments(self.moved)}" if self.moved else self.test

    @property
    def function(self) -> str:
        return self.test.partition("[")[0]

    @cached_property
    def values(self) -> dict[str, Any]:
        return {**self.listed, **self.moved}

    @cached_property
    def sizes(self) -> dict[str, int]:
        """A shape has one for each axis, as `shape_0`, and a list of offsets one for each segment."""
        found = {}
        for name, value in self.values.items():
            if type(value) is int and value > 0 and not _NO_SIZE.fullmatch(name):
                found[name] = value
            elif not _NO_SIZE.fullmatch(name):
                found |= {f"{name}_{at}": each for at, each in enumerate(_lengths(value))}
        return found

    @property
    def longest(self) -> str:
        return max(self.sizes, key=self.sizes.__getitem__, default="")

    @cached_property
    def cost(self) -> int:
        totals = [value[-1] for value in self.values.values() if _is_offsets(value)]
        segments = [math.prod(_lengths(value)) for value in self.values.values() if _is_offsets(value)]
        return math.prod(self.sizes.values()) // math.prod(segments) * math.prod(totals)

    @cached_property
    def settings(self) -> frozenset[object]:
        """All but its sizes. The values of one `parametrize` may depend on each other, so they count as one."""

        def setting(name: str) -> object:
            value = self.listed[name]
            return name, None if name in self.sizes else len(value) if f"{name}_0" in self.sizes else value

        return frozenset(tuple(map(setting, group)) for group in self.groups)

    @property
    def flags(self) -> dict[str, bool]:
        return {name: each for name, each in self.values.items() if type(each) is bool and not _NO_SIZE.fullmatch(name)}

    @property
    def plain_settings(self) -> dict[str, Any]:
        """The numbers and words that are no sizes, and do not stand for a dtype or an object."""
        return {
            name: each
            for name, each in self.values.items()
            if not (name in self.sizes or isinstance(each, tuple) or str(each).startswith(("<", "torch.")))
            and not _NO_SIZE.fullmatch(name)
        }

    def at(self, changes: Mapping[str, Any]) -> "ParameterRow":
        """With other sizes or parameters. A length that a list of offsets ends at follows that list."""
        values = {name: changes.get(name, each) for name, each in {UPSTREAM: None, **self.values}.items()}
        for name, value in self.values.items():
            if name not in changes and f"{name}_0" in self.sizes:
                lengths = [changes.get(f"{name}_{at}", each) for at, each in enumerate(_lengths(value))]
                values[name] = (0, *accumulate(lengths)) if _is_offsets(value) else tuple(lengths)
                following = [own for own, each in self.values.items() if _is_offsets(value) and each == value[-1]]
                values |= dict.fromkeys(following, values[name][-1])
        return replace(self, moved={name: each for name, each in values.items() if each != self.listed.get(name)})


def _is_offsets(value: Any) -> bool:
    is_listed = isinstance(value, tuple) and len(value) > 1 and all(type(each) is int for each in value)
    return is_listed and value[0] == 0 and all(one < other for one, other in pairwise(value))


def _lengths(value: Any) -> Sequence[int]:
    if _is_offsets(value):
        return [other - one for one, other in pairwise(value)]
    is_short = isinstance(value, tuple) and len(value) <= _MOST_SIZES_IN_A_LIST
    return value if is_short and all(type(each) is int and each > 0 for each in value) else ()


def listed_and_moved(row_id: str) -> tuple[str, dict[str, Any]]:
    test, _, moved = row_id.partition(_MOVED)
    return test, assigned(moved)


def by_cost(rows: Sequence[ParameterRow]) -> list[ParameterRow]:
    """Among equals, those in full precision and with their flags off go first."""

    def halves(row: ParameterRow) -> int:
        return sum(isinstance(each, str) and each.endswith("float16") for each in row.values.values())

    return sorted(rows, key=lambda row: (row.cost, halves(row), sum(row.flags.values())))


def by_promise(rows: Sequence[ParameterRow]) -> list[ParameterRow]:
    """As an example, a row with a single axis says less than a dearer one."""
    return sorted(by_cost(rows), key=lambda row: sum(each > 1 for each in row.sizes.values()) < 2)


def is_small(row: ParameterRow) -> bool:
    return row.cost <= _SMALL and not any(_NARROW.fullmatch(str(each)) for each in row.values.values())


def shrunk(row: ParameterRow, most: int) -> ParameterRow:
    """Its longest sizes halved until it costs no more. Each keeps its low bits, and so its tail."""
    for least, longest in ((64, math.inf), (4, 16), (16, math.inf), *[(2, math.inf)] * (most <= _TINY)):
        while row.cost > most and (long := [each for each in row.sizes.values() if least < each <= longest]):
            length = max(long)
            shorter = length // 2 | length % 2 if length > 3 else 2
            smaller = row.at({name: shorter for name, each in row.sizes.items() if each == length})
            if smaller.cost >= row.cost:
                break
            row = smaller
    return row


def try_small(row: ParameterRow, run: Callable[[ParameterRow], RowOutcome], most: int = _SMALL) -> bool:
    """For an interpreter: the row at about the least size at which it is valid, in a dtype that can be interpreted."""
    row = row.at({name: "torch.float32" for name, each in row.values.items() if _NARROW.fullmatch(str(each))})
    for candidate in {each.id: each for each in (shrunk(row, each) for each in (most, 2**6 * _SMALL))}.values():
        if (outcome := run(candidate)) == "slow" and (tiny := shrunk(row, _TINY)).id != candidate.id:
            return run(tiny) == "valid"
        if outcome != "invalid":
            return outcome == "valid"
    return False


def covering(rows: Sequence[ParameterRow], is_valid: Callable[[ParameterRow], bool]) -> Iterator[ParameterRow]:
    """Tries cheap rows until each setting has been in a valid one. It pauses after each try."""
    kinds = list({row.settings: row for row in reversed(by_cost(rows))}.values())
    kinds, covered, failures = by_cost(kinds[::-1]), set[object](), Counter[object]()

    def novelty(row: ParameterRow) -> tuple[int, int]:
        # One new setting at a time, so that it is plain which made the row invalid.
        return sum(failures[each] for each in row.settings - covered), len(row.settings - covered)

    while kinds:
        row = min(kinds, key=novelty)
        if is_valid(row):
            covered |= row.settings
        elif covered:
            failures.update(row.settings - covered)
        else:
            failures.update(each for each in row.settings if not all(each in other.settings for other in kinds))
        given_up = {each for each, count in failures.items() if count >= _TRIES_OF_A_SETTING and covered} - covered
        kinds = [each for each in kinds if each is not row and each.settings - covered and not each.settings & given_up]
        yield row


class RowMoves:
    """A seeded sequence of rows near the valid ones. `note` tells it what became of each."""

    def __init__(
        self, starts: Sequence[ParameterRow], listed: Sequence[ParameterRow], numbers: Sequence[float], seed: int
    ) -> None:
        self._starts, self._numbers = starts, whole_numbers(list(dict.fromkeys(numbers)))
        self._rng = random.Random(f"{seed} {starts[0].function}")
        self._listed = {item for row in listed for item in row.sizes.items()}
        self._outcomes: dict[str, RowOutcome] = {each.id: "valid" for each in starts}
        self._valid: dict[str, set[int]] = {}  # the lengths of each size
        self.aimed: Mapping[str, bool] = {}  # flags that a size is moved with
        self._timed: dict[str, tuple[int, float]] = {}
        self.too_long: dict[str, int] = {}

    def seconds_for(self, row: ParameterRow) -> float:
        """A guess, from the last long row that had the same size as its longest. 0 where there was none."""
        name = row.longest
        length, seconds = self._timed.get(name, (1, 0.0))
        return seconds * row.sizes.get(name, 0) / length

    def note(self, row: ParameterRow, outcome: RowOutcome, seconds: float = 0) -> None:
        self._outcomes[row.id] = outcome
        if outcome == "valid" and row.sizes.get(row.longest, 0) >= PAST_A_TILE[-1]:
            self._timed[row.longest] = row.sizes[row.longest], seconds
        for name, length in row.sizes.items() if outcome == "valid" else ():
            self._valid.setdefault(name, set()).add(length)
        if outcome == "slow" and row.sizes:
            name = row.longest
            self.too_long[name] = min(row.sizes[name], self.too_long.get(name, 2**62))

    def rows(self, tries: int, words: Words | None = None) -> Iterator[tuple[ParameterRow, ParameterRow]]:
        """Each with the row that it was moved from. Single moves take turns, and every fourth turn goes to chance.

        With `words`, there are also the moves that a test may not be written for. Only a base can show that it is.
        """
        ranks = {tuple(each.sizes): each for each in reversed(self._starts)}
        starts = sorted(ranks.values(), key=self._starts.index)[:_MOST_STARTS]
        kinds = deque(kind for start in starts for kind in self._kinds(start))
        if words is not None:
            upstream = ((each, each.at(how)) for each in self._starts for how in (_UNEVEN, _STRIDED))
            kinds.extendleft([self._other_words(words), upstream])
        for turn in range(1, tries + 1):
            if not kinds or turn % 4 == 0:
                start, row = self._at_random()
            elif found := next(kinds[0], None):
                start, row = found
                kinds.rotate(-1)
            else:
                kinds.popleft()
                continue
            is_too_long = any(length >= self.too_long.get(name, math.inf) for name, length in row.sizes.items())
            if row.moved and row.id not in self._outcomes and not is_too_long:
                yield start, row

    def _other_words(self, words: Words) -> Iterator[tuple[ParameterRow, ParameterRow]]:
        """Where the code lists a parameter's value among others, as in `reduction in ("mean", "none")`."""
        listed = [item for start in self._starts for item in start.plain_settings.items()]
        for start in self._starts:
            for name, now in start.plain_settings.items():
                for word in dict.fromkeys(each for group in words if now in group for each in group):
                    if (name, word) not in listed:
                        yield from ((start, start.at({name: word, **more})) for more in (_UNEVEN, {}))

    def _kinds(self, start: ParameterRow) -> Iterator[Iterator[tuple[ParameterRow, ParameterRow]]]:
        yield ((start, start.at({name: not value})) for name, value in start.flags.items())
        for name in start.sizes:
            yield self._sizes(start, name)

    def _lengths(self, name: str, now: int) -> list[int]:
        own = [each + 1 for each in self._numbers]
        tiles = sorted({*PAST_A_TILE, *own})
        near = [1, now + 1, 2, *[each for each in tiles if now < each][:1], 2 * now, 3, now - 1, now // 2]
        near[2:2] = [length for each in long_numbers(self._numbers) for length in (PAST_A_TILE[-1], 2 * each + 1)]
        listed = sorted(length for axis, length in self._listed if axis == name and length <= PAST_A_TILE[-1])
        short = [each for each in tiles if each <= PAST_A_TILE[-1]]
        long = sorted({*LONG[1:3], *tiles} - {*short})
        return [each for each in dict.fromkeys([*near, *short[-1:], *long[:2], *short, *listed, *long]) if each > 0]

    def _sizes(self, start: ParameterRow, name: str) -> Iterator[tuple[ParameterRow, ParameterRow]]:
        now = start.sizes[name]
        equal = [other for other, each in start.sizes.items() if each == now > 1]
        for length in self._lengths(name, now):
            # A long size has the others at their least, so that it stays cheap. A length of 1 hides a wrong stride.
            least = {
                other: min({*self._valid.get(other, ()), each} - {1} or {1}) for other, each in start.sizes.items()
            }
            others = {other: min(least[other], each) for other, each in start.sizes.items()}
            is_long = length > max(PAST_A_TILE[-2], 2 * now)
            row = start.at({**self.aimed, **(others if is_long else {}), name: length})
            yield start, row
            if self._outcomes.get(row.id) == "invalid" and equal[1:] and equal[0] == name and not is_long:
                yield start, start.at(dict.fromkeys(equal, length))

    def _at_random(self) -> tuple[ParameterRow, ParameterRow]:
        """Any valid row's settings, with one to three things moved at once."""
        rng = self._rng
        start = rng.choice(self._starts)
        changes: dict[str, Any] = {name: not each for name, each in start.flags.items() if rng.random() < 0.25}
        for name in rng.sample(list(start.sizes), min(len(start.sizes), rng.choice((1, 2, 2, 3)))):
            now = start.sizes[name]
            lengths = sorted(self._valid.get(name, ())) if rng.random() < 0.5 else []
            lengths = lengths or self._lengths(name, now)
            changes[name] = rng.choice([each for each in lengths if each <= max(4 * now, 8)] or [now])
        return start, start.at(changes)
