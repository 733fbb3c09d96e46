"""From a wrong case to the smallest one, and to what its fault depends on."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from opgauge.cases.axes import Axis, Place, has_split_axes, place_name
from opgauge.cases.case import Case, make_case
from opgauge.cases.indices import index_operands
from opgauge.cases.variations import Variation, with_gradient, with_indices, with_values
from opgauge.catalogue.definition import Setting
from opgauge.search.ids import as_searched
from opgauge.search.observing import Observe
from opgauge.search.sizing import Sizing

_TRIES_FOR_EACH_AXIS = 24
_MOST_MODULUS = 4096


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
                elif found := self._condition(case, axis):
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

    def _shortest(self, case: Case, axis: Axis) -> Case:
        """Just past each power of two first, where a second tile begins; then by halving the rest."""
        step, now = self.sizing.step(axis) or 1, axis.value(case)
        tiles = [(2**power // (step * axis.factor) + 1) * step for power in range(2, 18)]
        lengths = sorted({each for each in (step, 2 * step, 3 * step, *tiles) if each < now})
        at = partial(self.sizing.moved, case, axis)
        high = next((each for each in lengths if self._is_wrong(at(each))), now)
        low = max((each for each in lengths if each < high), default=0)
        if high - low > step and self._is_wrong(at(high - step)):
            high -= step
            for _ in range(_TRIES_FOR_EACH_AXIS):
                if high - low <= step:
                    break
                middle = low + (high - low) // (2 * step) * step
                low, high = (low, middle) if self._is_wrong(at(middle)) else (middle, high)
        return at(high) or case

    def _condition(self, case: Case, axis: Axis) -> tuple[str, str] | None:
        """What the length must be for the fault to show, and the limit that says so. None if any will do."""
        step, now, factor = self.sizing.step(axis) or 1, axis.value(case), axis.factor
        listed = axis.value(self.sizing.small)

        def status(length: int) -> str:
            other = self.sizing.moved(case, axis, length)
            return self.observe(other).status if other else "invalid"

        def is_right(*lengths: int) -> bool:
            return all(status(each) != "wrong" for each in lengths) and any(status(each) == "right" for each in lengths)

        if not is_right(listed):  # a kernel may be wrong at the size that the search starts from
            listed = axis.value(self.sizing.start)
        if (
            not is_right(listed)
            and not (now < listed and is_right(listed + step))
            and not (now > step and is_right(step))
        ):
            return None
        moduli = (each for each in (step * 2**power for power in range(1, 13)) if each * factor <= _MOST_MODULUS)
        for modulus in moduli:
            above = (now // modulus + 1) * modulus
            is_due = now % modulus and axis.value(self.sizing.start) % modulus == 0
            if (
                is_due
                and is_right(above, above + modulus)
                and "wrong" in (status(above + now % modulus), status(above + step))
            ):
                return f"is no multiple of {modulus * factor}", f"multiple_of: {modulus * factor}"
        if now > axis.value(self.sizing.start) and not is_right(now + step):
            return f"is above {(now - step) * factor}", f"max: {(now - step) * factor}"
        if now < listed:
            least = next(
                (
                    each
                    for each in (now + step, *(step * 2**power for power in range(1, 18)), listed)
                    if now < each <= listed and is_right(each, each + step)
                ),
                None,
            )
            if least is not None:
                return (
                    f"is {now * factor}" if least == now + step and now == step else f"is below {least * factor}",
                    f"min: {least * factor}",
                )
        return f"is {now * factor}", ""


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
        }
        found.append(kinds.get(move) or f"its indices are {case.operands[index_operands(case)[0]].dtype}")
    return found + [f"its inputs are of the class {case.values}"] * (case.values != "normal")
