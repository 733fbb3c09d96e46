"""Resizing one listed call: which axes move, in which steps, and how far before a case gets too dear."""

import math
from collections import defaultdict

from opgauge.cases.axes import Axis, is_within_limits, movable_axes, with_size
from opgauge.cases.case import Case
from opgauge.cases.variations import with_shapes
from opgauge.errors import OpgaugeError
from opgauge.search.observing import Observe
from opgauge.suite.hosts import small_shapes

STARTING_SIZE = 2**13  # elements of the call that the search starts from
_MOST_ELEMENTS = 2**19
_MOST_BUILT = 4 * _MOST_ELEMENTS
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_SURELY_CHEAP = 257  # no length up to this, or up to the listed one, is ever left out
_LADDER = 4
_SECONDS, _SECONDS_FOR_OWN_NUMBERS = 0.5, 8.0


class Sizing:
    def __init__(self, start: Case, observe: Observe) -> None:
        """`start` is the listed call on normal values."""
        self.start, self._observe = start, observe
        self.small = self._smallest_taken()
        self.axes, self.fixed = movable_axes(start, self.small)
        self._steps: dict[Axis, int | None] = {}
        self._least: dict[Axis, int] = {}
        self._costs: dict[Axis, dict[int, float]] = defaultdict(dict)  # seconds by length, the others at their least
        self.too_dear: dict[Axis, int] = {}  # lengths that the code names, and that would take too long

    def _smallest_taken(self) -> Case:
        op, dtype, listed = self.start.op, self.start.dtype, self.start.argument_shapes
        for most in (STARTING_SIZE, 8 * STARTING_SIZE, 64 * STARTING_SIZE):
            case = with_shapes(self.start, small_shapes(op, dtype, listed, most))
            if case.shapes == self.start.shapes or self._observe(case).was_taken:
                return case
        return self.start

    def moved(self, case: Case, axis: Axis, value: int) -> Case | None:
        """None where that is no call, or is outside the suite's limits."""
        try:
            # A builder makes its arrays at once, so a length that may take gigabytes is never given to it.
            now = value if axis.places else max(axis.value(case), 1)
            is_too_large = value > 2 * now and case.size * value > _MOST_BUILT * now
            found = with_size(case, axis, value) if value >= 1 and not is_too_large else None
        except (OpgaugeError, IndexError):  # the latter where another move has changed a rank
            return None
        return found if found and is_within_limits(found, self.start) else None

    def step(self, axis: Axis) -> int | None:
        """The least by which it can move, if it can: the kernel, its oracle or the suite may ask for multiples."""
        if axis not in self._steps:
            now = axis.value(self.small)
            steps = [each for each in dict.fromkeys([*_STEPS, *self._stated_steps(axis), now]) if now % each == 0]
            nearby = (
                (step, self.moved(self.small, axis, now + step) or self.moved(self.small, axis, now - step))
                for step in steps
            )
            self._steps[axis] = next((step for step, case in nearby if case and self._observe(case).was_taken), None)
        return self._steps[axis]

    def _stated_steps(self, axis: Axis) -> list[int]:
        limits = self.start.op.space.limits.values() if self.start.op.space else ()
        return sorted(max(each.multiple_of // axis.factor, 1) for each in limits)

    def least(self, axis: Axis) -> int:
        """2 if it can be, since a length of 1 hides a wrong stride."""
        if axis not in self._least:
            now, step = axis.value(self.small), self.step(axis)
            lengths = [each for each in (max(step, 2), 4 * step, 16 * step) if each < now] if step else []
            cases = ((length, self.moved(self.small, axis, length)) for length in lengths)
            self._least[axis] = next((length for length, case in cases if case and self._observe(case).was_taken), now)
        return self._least[axis]

    def alone(self, axis: Axis, value: int) -> Case | None:
        """With that length. Where it is long, the other axes are at their least, so that it stays cheap."""
        case = self.moved(self.small, axis, value)
        is_cheap = value <= max(_SURELY_CHEAP, 2 * axis.value(self.small)) and case and case.size <= 8 * STARTING_SIZE
        if is_cheap or (case is None and axis.places):
            return case
        least = case or self.small
        for other in self.axes:
            if not (other is axis or other.is_split or other.places.keys() & axis.places.keys()):
                least = self.moved(least, other, self.least(other)) or least
        case = least if case else self.moved(least, axis, value)
        return case if case and case.size <= max(_MOST_ELEMENTS, self.small.size) else None

    def is_affordable(self, axis: Axis, value: int, *, is_own_number: bool = False) -> bool:
        """Lengths are climbed in rungs, since a baseline may take the square of one, or loop over it in Python."""
        if value * axis.factor <= max(_SURELY_CHEAP, 2 * axis.value(self.small) * axis.factor):
            return True
        costs, step = self._costs[axis], self.step(axis) or 1
        rung = -(-max(_SURELY_CHEAP // axis.factor, 2) // step) * step
        while True:
            if rung not in costs:
                case = self.alone(axis, rung)
                costs[rung] = self._observe(case).seconds if case else math.inf
            target = min(value, _LADDER * rung - _LADDER + 1 if step == 1 else _LADDER * rung)
            before = max((each for each in costs if each < rung), default=0)
            power = (
                min(max(math.log(costs[rung] / costs[before], rung / before), 1), 2)
                if before and 0 < costs[before] < costs[rung] < math.inf
                else 1.5
            )
            if costs[rung] * (target / rung) ** power > (_SECONDS_FOR_OWN_NUMBERS if is_own_number else _SECONDS):
                if is_own_number and costs[rung] < math.inf:
                    self.too_dear.setdefault(axis, value * axis.factor)
                return False
            if target == value:
                return True
            rung = target
