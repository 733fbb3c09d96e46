"""The few unlisted calls at which a kernel's speed is most likely to fall off."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from opgauge.calls.results import Trace
from opgauge.cases.axes import Axis, with_fewer_rows
from opgauge.cases.case import Case
from opgauge.cases.variations import is_strided, ordinary, with_layout
from opgauge.search.ids import TIMED_LAYOUTS
from opgauge.search.observing import path_of
from opgauge.search.sizing import Sizing

_HOST_SIZE = 2**18  # elements: enough for the work to outweigh the cost of the call itself
_MOST_SIZE = 2**22
_MOST_AXES, _THRESHOLDS_OF_AN_AXIS = 4, 3
_RUNG = 4
_SLOW_SECONDS = 0.2  # no longer length is tried after a call of this long, since its cost may be quadratic
_NEW_LENGTHS = 5

# A call's trace on one side, and its seconds. None where that side does not take it.
Tracing = Callable[[Case], tuple[Trace, float] | None]


class Candidate(NamedTuple):
    case: Case
    why: str  # as in "an odd width"


def start_among(cases: Sequence[Case]) -> Case | None:
    """Of one kernel's listed calls, the plain one in its first dtype that is nearest to the size that is wanted."""
    plain = [
        case
        for case in cases
        if case.op.space and case.size and case.mode == "eager" and not (case.gradient or case.origin == "searched")
    ]
    return min(
        (case for case in plain if case.dtype == plain[0].dtype),
        key=lambda case: (is_strided(case), len(case.keywords), _distance(case.size)),
        default=None,
    )


def _distance(size: int) -> float:
    """A larger call can be shrunk."""
    return math.log(size / _HOST_SIZE) / 4 if size > _HOST_SIZE else math.log(_HOST_SIZE / size)


def untimed(case: Case) -> Case:
    return replace(ordinary(case), timed=False)


def moving_axes(sizing: Sizing) -> list[tuple[Axis, int]]:
    """With the step of each. A builder's come first; then the last, since a row's length picks a kernel's path."""
    whole = [axis for axis in sizing.axes if not axis.is_split]
    ordered = [*(each for each in whole if not each.places), *(each for each in reversed(whole) if each.places)]
    return [(axis, step) for axis in ordered[:_MOST_AXES] if (step := sizing.step(axis))]


class Cliffs:
    def __init__(self, sizing: Sizing) -> None:
        self._sizing, self._axes = sizing, moving_axes(sizing)
        self._host = with_fewer_rows(sizing.start, _HOST_SIZE)

    def usual(self) -> Iterator[Candidate]:
        """Those that need no look at the code."""
        sizing, host, smallest = self._sizing, self._host, self._host
        for axis, step in self._axes:
            steps = axis.value(host) // step
            nearby = (sizing.moved(host, axis, step * each) for each in (steps + 1 + steps % 2, steps - 1 - steps % 2))
            if case := next(filter(None, nearby), None):
                yield Candidate(
                    case, f"an odd {axis.name}" if step == 1 else f"an odd multiple of {step} for {axis.name}"
                )
            least = (sizing.moved(smallest, axis, each) for each in (step, sizing.least(axis)))
            smallest = next(filter(None, least), smallest)
        yield Candidate(smallest, "the smallest size")
        for layout in TIMED_LAYOUTS:
            if is_strided(case := with_layout(host, layout, only=0)):
                yield Candidate(case, "a strided input")

    def at_thresholds(self, tracing: Tracing, whose: str) -> Iterator[Candidate]:
        for axis, step in self._axes:
            for low, high in _Ladder(self._sizing, self._host, axis, step, tracing).thresholds():
                for length in (low, high):
                    if case := self._sizing.moved(self._host, axis, length):
                        change = f"between {low * axis.factor:,} and {high * axis.factor:,} for {axis.name}"
                        yield Candidate(case, f"the {whose} changes its path {change}")


class _Ladder:
    """The paths that one side takes along one axis."""

    def __init__(self, sizing: Sizing, host: Case, axis: Axis, step: int, tracing: Tracing) -> None:
        self._sizing, self._host, self._axis, self._step, self._tracing = sizing, host, axis, step, tracing
        self._paths: dict[int, frozenset[object]] = {}
        self._numbers: set[int] = set()  # of the code, as lengths
        self._seconds = 0.0

    def thresholds(self) -> list[tuple[int, int]]:
        rungs, length, own = [], 2 * self._step, self._axis.value(self._host)
        while self._host.size * length <= max(_MOST_SIZE, self._host.size) * own:
            rungs += [length] * bool(self._path(length))
            if self._seconds > _SLOW_SECONDS:  # it may have compiled, or been interrupted
                del self._paths[length]
                self._path(length)
            if self._seconds > _SLOW_SECONDS:
                break
            length *= _RUNG
        differing = [(low, high) for low, high in pairwise(rungs) if self._paths[low] != self._paths[high]]
        return [self._narrowed(*each) for each in differing[-_THRESHOLDS_OF_AN_AXIS:]]

    def _path(self, length: int) -> frozenset[object]:
        if length not in self._paths:
            case = self._sizing.moved(self._host, self._axis, length)
            trace, self._seconds = (case and self._tracing(case)) or (None, 0.0)
            self._paths[length] = path_of(trace)
            self._numbers |= {int(each) // self._axis.factor for each in (trace.numbers if trace else ())}
        return self._paths[length]

    def _narrowed(self, low: int, high: int) -> tuple[int, int]:
        """Only the branches on which the ends differ count, since an odd length between may take others."""
        step, lower, differing = self._step, self._paths[low], self._paths[low] ^ self._paths[high]
        while high - low > step:
            named = (each // step * step + shift for shift in (0, step, -step) for each in sorted(self._numbers))
            middle = next((each for each in named if low < each < high), low + (high - low) // (2 * step) * step)
            is_as_lower = self._path(middle) & differing == lower & differing
            low, high = (middle, high) if is_as_lower else (low, middle)
        return low, high


def new_lengths(sizing: Sizing, axis: Axis, step: int) -> list[Case]:
    """Calls that differ in one length, or none where it has too few.

    The lengths lie between the same powers of two, and are equally divisible, so that a kernel which is compiled for
    each class of lengths is compiled once.
    """
    for first in (max(64 // step, 16), 16):
        lengths = [step * (first + 1 + 2 * each) for each in range(_NEW_LENGTHS)]
        cases = [case for length in lengths if (case := sizing.moved(sizing.small, axis, length))]
        if len(cases) == _NEW_LENGTHS:
            return cases
    return []
