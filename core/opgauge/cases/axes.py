"""The sizes of a call that can move, found by asking the oracle which calls it takes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice
from typing import Any, NamedTuple

from opgauge.cases.case import Case
from opgauge.cases.indices import is_offsets
from opgauge.cases.inputs import make_inputs
from opgauge.cases.variations import with_settings, with_shapes
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import is_inexact

Place = tuple[int, int]  # an operand, and one of its axes
_SMALLEST_REPEATED = 4  # a smaller whole number equals an axis's length by chance
_MOST_SPLITS = 14


@dataclass(frozen=True, eq=False)
class Axis:
    """A whole number that some lengths follow: each is the number times a factor, plus a rest."""

    name: str  # its name in the suite, or else its first place, as in "x.1"
    places: Mapping[Place, tuple[int, int]] = field(default_factory=dict)  # none for a size of a builder of calls
    is_split: bool = False  # it is a part of the axes of one length, which the kernel may take for one

    @property
    def factor(self) -> int:
        """Of the length that has its name."""
        return next(iter(self.places.values()), (1, 0))[0]

    def value(self, case: Case) -> int:
        for (operand, axis), (factor, rest) in self.places.items():
            return (case.shapes[operand][axis] - rest) // factor
        assert case.op.space is not None
        return case.op.space.sizes[self.name]


def with_size(case: Case, axis: Axis, value: int) -> Case:
    """A variation. Whole numbers that repeat the axis's length, as a module's width does, follow it."""
    if not axis.places:
        return case if value == axis.value(case) else with_settings(case, {axis.name: value})
    shapes = [list(shape) for shape in case.argument_shapes]
    for (operand, index), (factor, rest) in axis.places.items():
        shapes[operand][index] = value * factor + rest
    if tuple(map(tuple, shapes)) == case.argument_shapes:
        return case
    lengths = {case.shapes[operand][index]: shapes[operand][index] for operand, index in axis.places}
    if case.op.space and not axis.is_split:
        followed = {name: _following(own, lengths) for name, own in case.op.space.lengths.items()}
        if changed := {name: own for name, own in followed.items() if own != case.op.space.lengths[name]}:
            case = with_settings(case, changed)
    return with_shapes(case, tuple(map(tuple, shapes)))


def _following(value: Any, lengths: Mapping[int, int]) -> Any:
    if isinstance(value, tuple):
        return tuple(lengths.get(each, each) for each in value)
    return lengths.get(value, value) if value >= _SMALLEST_REPEATED else value


def place_name(case: Case, place: Place) -> str:
    return f"{case.op.inputs[place[0]].name}.{place[1]}"


def is_within_limits(case: Case, start: Case) -> bool:
    """Of the lengths that differ from those of the listed call that it was moved from."""
    space = start.op.space
    if space is None or not space.limits:
        return True
    lengths = [*(case.op.space or space).sizes.items()]
    for operand, (shape, listed) in enumerate(zip(case.argument_shapes, start.argument_shapes, strict=False)):
        names = _names(start)[operand]
        for axis in range(-min(len(shape), len(listed)), 0):  # from the end, since a leading axis may come or go
            if shape[axis] != listed[axis]:
                lengths += [
                    (name, shape[axis]) for name in (names[axis], place_name(start, (operand, axis % len(listed))))
                ]
    return all(space.limits[name].admit(length) for name, length in lengths if name in space.limits)


def _names(case: Case) -> Sequence[Sequence[str]]:
    named = case.op.space.axes.get(case.argument_shapes) if case.op.space else None
    return [[name or "" for name in names] for names in named or [[None] * len(each) for each in case.argument_shapes]]


def is_accepted(case: Case) -> bool:
    """Whether the oracle takes the call."""
    forward = replace(case, values="normal", draws=1, gradient=())
    try:
        case.op.oracle.evaluate(forward, make_inputs(forward))
    except OpgaugeError:
        return False
    return True


def equal_axes(case: Case) -> list[Axis]:
    """Axes of one name, or else of one length, with the offsets that are one longer. Nothing is asked of the oracle."""
    shapes, names = case.argument_shapes, _names(case)
    groups: dict[object, dict[Place, tuple[int, int]]] = defaultdict(dict)
    for operand, shape in enumerate(shapes):
        example = case.op.inputs[operand].example
        rest = example is not None and is_offsets(example, case.op.listed[0]) and shape[0] - 1 in sum(shapes, ())
        for axis, length in enumerate(shape):
            # A length of 1 may be there to be broadcast, unless it is a batch that all like operands have.
            is_batch = axis == 0 and all(each[0] == 1 for each in shapes if len(each) == len(shape) > 1) and shape[1:]
            if names[operand][axis] or length > 1 or (length == 1 and is_batch):
                groups[names[operand][axis] or length - rest][operand, axis] = (1, int(rest))
    return [
        Axis(key if isinstance(key, str) else place_name(case, next(iter(places))), places)
        for key, places in groups.items()
    ]


def builder_axes(case: Case) -> list[Axis]:
    return [Axis(name) for name in case.op.space.sizes] if case.op.space else []


class Axes(NamedTuple):
    free: list[Axis]
    fixed: list[Axis]  # the oracle took no other length of them


def movable_axes(start: Case, small: Case) -> Axes:
    """Of a listed call. `small` is that call with fewer rows, on which the oracle answers sooner."""
    groups = equal_axes(start)

    def takes(axis: Axis, *values: int) -> bool:
        try:
            return all(is_accepted(with_size(small, axis, value)) for value in values)
        except OpgaugeError:
            return False

    found = Axes(builder_axes(start), [])
    for axis in groups:
        length = axis.value(small)
        tied = (each for each in _in_ratio(axis, groups, small) if takes(each, each.value(small) + 1))
        alone = takes(axis, length + 1)
        chosen = axis if alone else next(tied, None) or (axis if takes(axis, 2 * length) else None)
        # Both ways, since a baseline that loops over one operand takes a longer second one without a word.
        steps = (length + 1, length - 1 if length > 2 else length + 2) if alone else (2 * length, 4 * length)
        parts = [each for each in islice(_splits(axis, start), _MOST_SPLITS) if takes(each, *steps)]
        if chosen and not any(each.places.keys() == chosen.places.keys() for each in found.free):
            found.free.append(chosen)
        elif not chosen and not parts:
            found.fixed.append(axis)
        found.free.extend(parts)
    moving = {place for axis in found.free for place in axis.places}
    return found._replace(fixed=[axis for axis in found.fixed if not moving & axis.places.keys()])


def _in_ratio(axis: Axis, groups: Sequence[Axis], case: Case) -> Iterator[Axis]:
    """With each other axis whose length is a multiple or a part of its own, as K is of K/32; then with all those."""
    own = axis.value(case)
    others = [each for each in groups if each is not axis and min(own, each.value(case)) > 1]
    others = [each for each in others if max(own, each.value(case)) % min(own, each.value(case)) == 0]
    for partners in [[each] for each in others] + [others] * (len(others) > 1):
        members = sorted([axis, *partners], key=lambda each: -each.value(case))
        unit = math.gcd(*(each.value(case) for each in members))
        places = {at: (each.value(case) // unit, rest) for each in members for at, (_, rest) in each.places.items()}
        yield Axis(members[0].name, places)


def _splits(axis: Axis, case: Case) -> Iterator[Axis]:
    """Parts of an unnamed group, which may be equal by chance, as the three lengths of a square product are."""
    places = list(axis.places)
    if any(_names(case)[operand][index] for operand, index in places) or axis.value(case) < 2:
        return
    # A baseline that zips two lists of integers takes any lengths.
    integers = {
        place for place in places if not is_inexact(case.operands[place[0]].dtype) and len(case.shapes[place[0]]) == 1
    }
    by_position = [[each for each in places if each[1] == axis] for axis in {index for _, index in places}]
    last = [each for each in places if each[1] == len(case.shapes[each[0]]) - 1]
    subsets = [list(each) for count in (1, 2) for each in combinations(places, count)]
    for part in dict.fromkeys(map(tuple, [*by_position, last, *subsets])):
        if 0 < len(part) < len(places) and integers & set(part) in (set(), integers):
            yield Axis(place_name(case, part[0]), {place: axis.places[place] for place in part}, is_split=True)


def has_split_axes(case: Case) -> bool:
    """Whether axes that were equal in every listed call have come apart."""
    shapes = case.argument_shapes
    listed = [each for each in case.op.listed if list(map(len, each)) == list(map(len, shapes))]
    lengths: dict[tuple[int, ...], set[int]] = defaultdict(set)
    for *before, now in zip(*(sum(each, ()) for each in (*listed, shapes)), strict=True):
        lengths[tuple(before)].add(now)
    return any(len(now) > 1 and min(before, default=1) > 1 for before, now in lengths.items())


def with_fewer_rows(case: Case, most: int, *, asks_always: bool = False) -> Case:
    """The call with at most that many elements, as far as the oracle and the limits allow.

    The length of rows goes last, since it picks a kernel's path. Each length keeps its low bits, and so its tail.
    """
    start, axes = case, [*builder_axes(case), *([] if builder_axes(case) else equal_axes(case))]
    last = {(operand, len(shape) - 1) for operand, shape in enumerate(case.argument_shapes) if len(shape) > 1}
    for chosen, limit in (([each for each in axes if not last & each.places.keys()], most), (axes, 4 * most)):
        while chosen and case.size > limit:
            axis = max(chosen, key=lambda each: each.value(case))
            length = axis.value(case)
            shorter = length // 2 if length % 2 == 0 else length // 2 | 1
            try:
                smaller = with_size(case, axis, shorter) if length > 4 else case
            except OpgaugeError:
                smaller = case
            # The oracle is asked only once the call is cheap.
            is_dear = smaller.size > 16 * limit and not asks_always
            if smaller.size < case.size and is_within_limits(smaller, start) and (is_dear or is_accepted(smaller)):
                case = smaller
            else:
                chosen = [each for each in chosen if each is not axis]
    return case if case is start or asks_always or is_accepted(case) else with_fewer_rows(start, most, asks_always=True)
