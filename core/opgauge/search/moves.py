"""The moves from one listed call: each kind in the order of its promise, and then chance pairs of them."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from opgauge import dtypes
from opgauge.calls.call import Keywords
from opgauge.cases import patterns
from opgauge.cases.axes import Axis, is_accepted
from opgauge.cases.case import Case, make_case
from opgauge.cases.indices import HIDDEN_TAILS, INDEX_MOVES, index_operands, moved_by
from opgauge.cases.input_classes import around, classes_for
from opgauge.cases.inputs import make_inputs
from opgauge.cases.variations import with_gradient, with_indices, with_settings, with_shapes, with_values
from opgauge.catalogue.definition import Setting
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import is_inexact, precision
from opgauge.numerics.sizes import relative_distance
from opgauge.search.sizing import STARTING_SIZE, Sizing
from opgauge.suite.op_plan import OpPlan

_BELOW_A_TILE = (1, 2, 3, 7)
PAST_A_TILE = (17, 33, 65, 129, 257)
LONG = (1025, 2049, 8193, 65537)
_FURTHER_CLASSES = ("unread", "equal", "cancelling", "one_nan")
_MOST_NUMBERS = 12
_MOST_VALUES = 6


def whole_numbers(numbers: Sequence[float]) -> list[int]:
    """Tile sizes and thresholds, and then the products of two, such as lanes times their width."""
    own = [int(each) for each in numbers if type(each) is int and 4 <= each <= 2**17][:_MOST_NUMBERS]
    products = [one * other for one, other in combinations(own[:4], 2) if one * other <= 2**13]
    return list(dict.fromkeys([*sorted(own, reverse=True), *products]))


def long_numbers(numbers: Sequence[int]) -> list[int]:
    """The first that no usual length passes, and that is cheap to pass twice. A quotient by it changes only there."""
    return [each for each in numbers if PAST_A_TILE[-1] < each < LONG[1]][:1]


class Moves:
    def __init__(self, plan: OpPlan, sizing: Sizing, *, gradients: bool, avoided: Collection[str]) -> None:
        """`avoided` are the input classes that the kernel is known to fail."""
        self.plan, self.sizing, self._gradients, self._avoided = plan, sizing, gradients, avoided
        self._op = plan.op
        self.numbers: list[float] = []  # of the code that has run

    def kinds(self) -> list[Iterator[Case | None]]:
        """They are to take turns. Each may go on after `numbers` has grown."""
        sizes = [self._sizes(axis) for axis in self.sizing.axes]
        return [self._flags(), self._indices(), *sizes, self._values(), self._ranks()]

    def directed(self, case: Case) -> Case:
        """A case of gradients has the outputs too."""
        return with_gradient(case) if self._gradients and case.op.has_gradient and case.dtype in dtypes.FLOATS else case

    def lengths(self, axis: Axis) -> Iterator[tuple[int, bool]]:
        """Each with whether the code names it."""
        now, step, seen = axis.value(self.sizing.small), self.sizing.step(axis), set()
        if step is None:
            return

        def around(length: int, *, past: int = 1) -> int:
            """In the axis's own steps, away from the length."""
            units = length // (step * axis.factor) + 1 if past > 0 else -(-length // (step * axis.factor)) - 1
            return max(units, 1) * step

        def pending() -> Iterator[tuple[int, bool]]:
            own = whole_numbers(self.numbers)
            yield from ((each, False) for each in (now + step, step, now - step))
            yield from ((around(2 * each), True) for each in long_numbers(own))
            yield from ((around(each), True) for each in own)
            yield from ((each * step, False) for each in _BELOW_A_TILE)
            yield from ((around(2 * each), True) for each in own)
            yield from ((around(each - 1), False) for each in PAST_A_TILE)
            yield from ((around(each - 1), True) for each in own)
            yield from ((around(each - 1), False) for each in LONG)
            yield from (
                (length, True)
                for each in own
                for length in (around(each, past=-1), around(2 * each - 1), around(3 * each, past=-1))
            )
            yield around(axis.value(self.sizing.start) * axis.factor), False

        while found := next(((length, own) for length, own in pending() if length not in seen), None):
            seen.add(found[0])
            yield found

    def _sizes(self, axis: Axis) -> Iterator[Case | None]:
        for length, is_own in islice(self.lengths(axis), 6 if axis.is_split else None):
            if self.sizing.is_affordable(axis, length, is_own_number=is_own):
                case = self.sizing.alone(axis, length)
                yield case and self.directed(case)

    def _flag_settings(self) -> list[Keywords]:
        flags = self._op.space.flags if self._op.space else {}
        return [{name: value} for name, values in flags.items() for value in values]

    def _flags(self) -> Iterator[Case | None]:
        """Alone, and then on a batch of two with odd lengths."""
        small = self.sizing.small
        for start in (small, self._odd()):
            for settings in self._flag_settings():
                yield self._set(start, settings)
        for keywords in self._op.variants:
            yield self.directed(replace(self._odd(), keywords={**small.keywords, **keywords}))
        for one, other in combinations(self._flag_settings(), 2):
            yield self._set(small, {**one, **other})

    def _set(self, case: Case, settings: Keywords) -> Case | None:
        try:
            return self.directed(with_settings(case, settings))
        except OpgaugeError:
            return None

    def _odd(self) -> Case:
        case = self.sizing.small
        for axis in (each for each in self.sizing.axes if not each.is_split):
            if step := self.sizing.step(axis):
                case = self.sizing.moved(case, axis, axis.value(self.sizing.small) + step) or case
        return case

    def _indices(self) -> Iterator[Case | None]:
        if moves := [each for each in (*INDEX_MOVES, HIDDEN_TAILS) if moved_by(self.sizing.small, each)]:
            for start in (self.sizing.small, self._odd()):
                yield from (self.directed(with_indices(start, move)) for move in moves)

    def classes(self) -> list[str]:
        case = self.sizing.small
        names = classes_for(self._op, case.dtype, (*_FURTHER_CLASSES, *classes_for(self._op, case.dtype, None)))
        if self._op.domain.classes is None and is_inexact(case.dtype):
            floats = [
                abs(each)
                for each in self.numbers
                if type(each) is float and 0 < abs(each) < precision(case.dtype).largest
            ]
            names = [*map(around, list(dict.fromkeys(floats))[:_MOST_VALUES]), *names]
        return [
            name
            for name in dict.fromkeys(names)
            if name not in self._avoided and patterns.applies(with_values(case, name))
        ]

    def _values(self) -> Iterator[Case | None]:
        """Those that were not planned: further classes, and the other classes in gradients."""
        small, seen = (
            self.sizing.small,
            set(classes_for(self._op, self.sizing.small.dtype, None) if not self._gradients else ()),
        )
        while name := next((each for each in self.classes() if each not in seen), None):
            seen.add(name)
            case = with_values(small, name)
            yield case if name in ("unread", "one_nan") else self.directed(case)
        if not self._gradients:  # a tail may lack the guard that whole tiles have
            yield from (
                with_values(self._odd(), name) for name in self.classes() if name in ("negative", "masked", "large")
            )

    def _ranks(self) -> Iterator[Case | None]:
        """A leading axis more or less; and one operand of another rank, where the oracle has a branch for that."""
        small = self.sizing.small
        shapes, rank = small.argument_shapes, max(map(len, small.argument_shapes))
        if self._op.space and self._op.space.axes and any(map(any, next(iter(self._op.space.axes.values())))):
            return  # the suite names the axes
        usual = self._op.oracle.path_of(small)
        for index, other in product(range(len(shapes)), dict.fromkeys(shapes)):
            case = with_shapes(small, (*shapes[:index], other, *shapes[index + 1 :]))
            if (
                usual
                and len(other) != len(shapes[index])
                and is_accepted(case)
                and case.op.oracle.path_of(case) != usual
            ):
                yield self.directed(case)
        leading = [index for index, shape in enumerate(shapes) if shape[:1] == shapes[0][:1] and len(shape) == rank]
        if rank > 1 and 0 in leading and _is_batch(small, leading):
            for change in (lambda shape: (2, *shape), lambda shape: shape[1:]):
                yield self.directed(
                    with_shapes(small, tuple(change(each) if at in leading else each for at, each in enumerate(shapes)))
                )

    def at_random(self, rng: random.Random, start: Case) -> Case | None:
        """Two or three things moved at once."""
        case: Case | None = replace(start, gradient=(), options={})
        assert case is not None
        if len(self.plan.dtypes) > 1 and rng.random() < 0.25:
            case = make_case(
                case.op, rng.choice(self.plan.dtypes), Setting(case.argument_shapes, case.keywords), "normal"
            )
        if self._op.variants and rng.random() < 0.5:
            case = replace(case, keywords={**self.sizing.small.keywords, **rng.choice(self._op.variants)})
        if (flags := self._flag_settings()) and rng.random() < 0.4:
            case = self._set(case, rng.choice(flags))
        axes = [
            each for each in self.sizing.axes if self.sizing.step(each) and (not each.is_split or rng.random() < 0.3)
        ]
        for axis in rng.sample(axes, min(len(axes), rng.choice((2, 2, 3)))):
            lengths = [
                length
                for length, _ in self.lengths(axis)
                if length * axis.factor <= 520 or length <= 2 * axis.value(self.sizing.small)
            ]
            step = self.sizing.step(axis) or 1
            length = (
                rng.choice(lengths)
                if rng.random() < 0.6
                else step * math.ceil(2 ** rng.uniform(0, math.log2(max(lengths) / step)))
            )
            moved = case and self.sizing.moved(case, axis, length)
            case = moved if moved and moved.size <= max(8 * STARTING_SIZE, 2 * self.sizing.small.size) else case
        if case and index_operands(case) and rng.random() < 0.5:
            case = with_indices(case, rng.choice(INDEX_MOVES))
        if case and (classes := self.classes()) and rng.random() < 0.3:
            case = with_values(case, rng.choice(classes))
        is_plain = case is not None and case.values not in ("unread", "one_nan")
        return case and (
            self.directed(replace(case, gradient=())) if is_plain and rng.random() < 0.7 else replace(case, gradient=())
        )


def _is_batch(case: Case, leading: Sequence[int]) -> bool:
    """Whether the oracle takes a further leading axis for a batch: then two calls side by side give their results."""
    forward = replace(case, gradient=(), draws=2)
    try:
        inputs = [each if at in leading else np.repeat(each[:1], 2, 0) for at, each in enumerate(make_inputs(forward))]
        apart = case.op.oracle.evaluate(forward, inputs)
        stacked = [each[None] if at in leading else each[:1] for at, each in enumerate(inputs)]
        together = case.op.oracle.evaluate(
            with_shapes(forward, tuple(each.shape[1:] for each in stacked[: len(case.op.arguments)])), stacked
        )
    except OpgaugeError:
        return False
    return bool(apart) and all(
        name in together and relative_distance(each[None], together[name]) < 1e-9 for name, each in apart.items()
    )
