"""From a wrong case to the smallest one, and to what its fault depends on."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from opgauge.cases.axes import Axis, Place, has_split_axes, place_name
from opgauge.cases.case import Case, make_case
from opgauge.cases.indices import index_operands
from opgauge.cases.variations import Variation, with_gradient, with_indices, with_values
from opgauge.catalogue.definition import Setting
from opgauge.search.ids import as_searched
from opgauge.search.lengths import AxisTrials
from opgauge.search.observing import Observe
from opgauge.search.sizing import Sizing


class Explanation(NamedTuple):
    smallest: Case
    depends_on: str  # as in "wrong where width is no multiple of 128; smallest: 1x129"
    limit: str  # the line of the suite that would rule such calls out, if one would


@dataclass
class Explainer:
    sizing: Sizing
    observe: Observe

    def _is_wrong(self, case: Case | None) -> bool:
        return case is not None and self.observe(case).status == "wrong"

    def explain(self, wrong: Case) -> Explanation:
        case = self._plainest(wrong)
        start, axes = self.sizing.start, [each for each in self.sizing.axes if self.sizing.step(each)]
        conditions, limits = _circumstances(case, start), dict[str, str]()
        if list(map(len, case.argument_shapes)) == list(map(len, start.argument_shapes)):
            whole = [each for each in axes if not each.is_split]
            case = reduce(self._rejoined, whole, case)
            for axis in [each for each in axes if each.is_split] if has_split_axes(case) else ():
                case = self._shortest(case, axis)
            for axis in (each for each in whole if len(_lengths(case, each)) <= 1):
                case = self._shortest(case, axis)
            for axis in whole:
                if len(lengths := _lengths(case, axis)) > 1:
                    one, other, *_ = (place_name(case, place) for place in lengths.values())
                    conditions.append(f"{other} differs from {one}")
                elif found := self._along(case, axis).condition():
                    conditions.append(f"{axis.name} {found[0]}")
                    limits |= {axis.name: found[1]} if found[1] else {}
        else:
            conditions.append("its operands have another number of axes")
        shapes = ",".join(dict.fromkeys("x".join(map(str, shape)) or "0d" for shape in case.argument_shapes))
        where = f"wrong where {' and '.join(conditions)}" if conditions else "wrong at every size that was tried"
        line = ", ".join(f"{name}: {{{self._with_values(name, limit)}}}" for name, limit in list(limits.items())[:1])
        return Explanation(as_searched(case), f"{where}; smallest: {shapes}", f"sizes: {{{line}}}" if line else "")

    def _with_values(self, name: str, limit: str) -> str:
        """A named axis keeps the lengths that the suite lists for it."""
        space = self.sizing.start.op.space
        assert space is not None
        pairs = (
            pair for shapes, names in space.axes.items() for pair in zip(sum(shapes, ()), sum(names, ()), strict=True)
        )
        values = list(dict.fromkeys(length for length, own in pairs if own == name))
        return f"values: {values}, {limit}" if values else limit

    def _plainest(self, case: Case) -> Case:
        start = self.sizing.start

        def in_first_dtype(case: Case) -> Case:
            other = make_case(case.op, start.dtype, Setting(case.argument_shapes, case.keywords), case.values)
            other = with_indices(other, case.options["indices"]) if case.options else other
            return with_gradient(other) if case.gradient else other

        def without_indices(case: Case) -> Case:
            plain = make_case(case.op, case.dtype, Setting(case.argument_shapes, case.keywords), case.values)
            return with_gradient(plain) if case.gradient else plain

        def without_flags(case: Case) -> Case:
            is_alike = (
                start.op.space
                and case.op.settings.keys() <= start.op.space.flags.keys()
                and case.op.listed == start.op.listed
            )
            return replace(case, op=start.op) if is_alike else case

        simpler: list[Variation] = [
            lambda case: replace(case, gradient=()),
            lambda case: with_values(case, "normal"),
            without_indices,
            lambda case: replace(case, keywords=start.keywords),
            without_flags,
            in_first_dtype,
        ]
        for variation in simpler:
            case = other if self._is_wrong(other := variation(case)) else case
        return case

    def _rejoined(self, case: Case, axis: Axis) -> Case:
        lengths = _lengths(case, axis)
        joined = (self.sizing.moved(case, axis, length) for length in (sorted(lengths) if len(lengths) > 1 else ()))
        return next((each for each in joined if each and self._is_wrong(each)), case)

    def _along(self, case: Case, axis: Axis) -> AxisTrials:
        def status(length: int) -> str:
            other = self.sizing.moved(case, axis, length)
            return self.observe(other).status if other else "invalid"

        small, start = axis.value(self.sizing.small), axis.value(self.sizing.start)
        return AxisTrials(status, axis.value(case), small, start, self.sizing.step(axis) or 1, axis.factor)

    def _shortest(self, case: Case, axis: Axis) -> Case:
        return self.sizing.moved(case, axis, self._along(case, axis).shortest()) or case


def _lengths(case: Case, axis: Axis) -> dict[int, Place]:
    """Each value that the axis has in the case, with its first place. There are several where it was split."""
    found: dict[int, Place] = {}
    for (operand, index), (factor, rest) in axis.places.items():
        found.setdefault((case.shapes[operand][index] - rest) // factor, (operand, index))
    return found


def _circumstances(case: Case, start: Case) -> list[str]:
    flags = start.op.space.flags if start.op.space else {}
    found = [f"{name}={value}" for name, value in case.op.settings.items() if name in flags]
    found += [f"{name}={value}" for name, value in case.keywords.items() if start.keywords.get(name, ...) != value]
    if move := case.options.get("indices"):
        kinds = {
            "shuffled": "its indices are in another order",
            "uneven": "its lengths are uneven",
            "at_the_ends": "an index is at the end of its range",
            "hidden_tails": "its mask hides something",
        }
        found.append(kinds.get(move) or f"its indices are {case.operands[index_operands(case)[0]].dtype}")
    return found + [f"its inputs are of the class {case.values}"] * (case.values != "normal")
