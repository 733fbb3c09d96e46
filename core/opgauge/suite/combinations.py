"""Cases in which shapes, layouts, input classes and keywords meet in pairs.

The rows form a covering array of strength two: each value of one factor meets each value of every other. Three
choices shape it.

- A shape meets each layout and each set of keywords on normal inputs and with nothing else changed, so that a
  finding can name the cause. The other pairs share rows.
- Every pair without a keyword is covered by a row without one, since a kernel may lack that keyword.
- The rows of one shape, class or set of keywords do not depend on those that come after it, so that adding one to a
  suite leaves the ids of the others as they were.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from typing import TypeVar

from opgauge.calls.call import Keywords
from opgauge.calls.layouts import CONTIGUOUS, layouts_for
from opgauge.cases.case import Case
from opgauge.cases.variations import with_keywords, with_layout, with_upstream, with_values

T = TypeVar("T")

# In input elements. Past these a shape meets the three most telling layouts alone, and no further input class.
_SMALL = 2**15
_SMALL_GRADIENT = 256  # the reference is called several times for each element
_SMALL_OF_A_USER = 2**22
_MOST_WITH_KEYWORDS = 2**19
_ANY_UPSTREAM = ("step2", "broadcast_all")  # the second is what the backward pass of a sum hands on


@dataclass(frozen=True)
class Factors:
    plain: Sequence[Case]  # one for each shape, on normal inputs; either all gradients or none
    classes: Sequence[str]
    variants: Sequence[Keywords]
    in_place: bool  # the kernel may write to its first operand

    @property
    def own_shapes(self) -> bool:
        """The user chose them, so each is worth its cost."""
        return bool(self.plain and self.plain[0].op.listed)

    def pairs(self) -> Iterator[Case]:
        small = [case for case in self.plain if self._is_small(case)]
        for case in self.plain:
            if case in small or not case.gradient or not small:
                yield from self._in_each_layout(case)
                yield from (with_keywords(case, keywords) for keywords in self._keywords(case))
        hosts = small or self.plain[:1]
        for first, second in combinations(self.variants, 2):
            if not first.keys() & second.keys():
                yield from (with_keywords(case, {**first, **second}) for case in hosts[:1])
        if not small:
            return
        for turn, values in enumerate(self.classes):
            yield from self._of_class(small, values, turn)
        for turn, keywords in enumerate(self.variants):
            yield from self._of_keywords(small, keywords, turn)

    def each_layout_once(self) -> Iterator[Case]:
        """Where all pairs are not worth their cost."""
        # Lengths that fill whole vectors take a kernel's fast paths, which assume the most.
        small = sorted(filter(self._is_small, self.plain), key=lambda case: case.shapes[0][-1] % 8 > 0)
        for layout in self._all_layouts(small):
            yield with_layout(next(case for case in small if layout in self._layouts(case)), layout)
        for case in small[:1] if small and small[0].gradient else ():
            yield from (with_upstream(case, layout) for layout in _ANY_UPSTREAM)

    def each_shape_once(self) -> Iterator[Case]:
        for case in self.plain:
            yield with_layout(case, self._layouts(case)[0])
        for case in self.plain[:1]:
            yield from (replace(with_layout(case, "step2"), values=values) for values in self.classes)

    def _is_small(self, case: Case) -> bool:
        if self.own_shapes:
            return case.size <= _SMALL_OF_A_USER
        return case.size <= (_SMALL_GRADIENT if case.gradient and not case.op.family.elementwise else _SMALL)

    def _keywords(self, case: Case) -> list[Keywords]:
        if self.own_shapes or self._is_small(case):
            return [*self.variants, _together(self.variants)]
        one_value_each = {(*keywords,): keywords for keywords in reversed(self.variants)}
        return [*one_value_each.values()] if case.size <= _MOST_WITH_KEYWORDS else []

    def _layouts(self, case: Case) -> list[str]:
        layouts = layouts_for(max(map(len, case.argument_shapes)))
        return [layout for layout in layouts if not (self.in_place and layout == "broadcast")]

    def _in_each_layout(self, case: Case) -> Iterator[Case]:
        count = None if self._is_small(case) else 3 if self.own_shapes or not case.gradient else 1
        if count is None and len(case.op.arguments) > 1:
            # A kernel may take one operand's strides for another's.
            for index, shape in enumerate(case.argument_shapes):
                yield with_layout(case, "fused" if len(shape) > 1 else "step2", only=index)
        yield from (with_layout(case, layout) for layout in self._layouts(case)[:count])
        if case.gradient:
            # The output's rank is not known here. One that cannot have a layout is contiguous.
            upstream = dict.fromkeys([*_ANY_UPSTREAM, *layouts_for(len(case.shapes[0]))])
            upstream.pop("broadcast", None)
            yield from (with_upstream(case, layout) for layout in list(upstream)[:count])

    def _of_class(self, small: Sequence[Case], values: str, turn: int) -> Iterator[Case]:
        """Each layout and each shape once, sharing rows. A user's own shapes have met every class already."""
        unmet = [] if self.own_shapes else _turned(small, turn)
        for layout in self._all_layouts(small):
            host = next(case for case in [*unmet, *small] if layout in self._layouts(case))
            unmet = [case for case in unmet if case is not host]
            yield with_values(with_layout(host, layout), values)
        yield from (with_values(case, values) for case in unmet)

    def _of_keywords(self, small: Sequence[Case], keywords: Keywords, turn: int) -> Iterator[Case]:
        """Each layout and each class once, sharing rows."""
        layouts = self._layouts(small[0])
        of_later_shapes = [(layout, None) for layout in self._all_layouts(small) if layout not in layouts]
        for layout, values in [*zip_longest(_turned(layouts, turn), self.classes), *of_later_shapes]:
            host = next((case for case in small if layout in self._layouts(case)), None)
            case = with_layout(host, layout) if host else small[0]
            upstream = "step2" if case.gradient and values is None else CONTIGUOUS
            yield replace(with_keywords(case, keywords), values=values or "normal", upstream_layout=upstream)

    def _all_layouts(self, cases: Sequence[Case]) -> list[str]:
        return list(dict.fromkeys(layout for case in cases for layout in self._layouts(case)))


def _turned(items: Sequence[T], turn: int) -> list[T]:
    return [items[(turn + index) % len(items)] for index in range(len(items))]


def _together(variants: Sequence[Keywords]) -> Keywords:
    """Every keyword at once, each with the first value that it is tried with."""
    return {name: value for keywords in reversed(variants) for name, value in keywords.items()}
