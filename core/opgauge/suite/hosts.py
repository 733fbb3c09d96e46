"""The few small sizes at which a kernel's values and layouts are varied. A listed size itself runs only once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from opgauge.calls.call import Shapes
from opgauge.cases.axes import with_fewer_rows
from opgauge.cases.case import Case, make_case
from opgauge.cases.inputs import make_inputs
from opgauge.cases.op import Op
from opgauge.catalogue import families
from opgauge.catalogue.definition import Setting
from opgauge.errors import OpgaugeError
from opgauge.oracles.directions import MOST_GRADIENT_ELEMENTS
from opgauge.thresholds import THRESHOLDS

HOST_SIZE = 2**16  # elements of all operands
_MOST_HOSTS = 4
_MOST_DRAWS, _MOST_POOLED_INPUTS = 64, 2**20
# With autograd a gradient costs little more than a call.
_GRADIENT_CLASSES = (
    *families.GRADIENT_CLASSES, "positive", "negative", "tiny", "offset", "constant", "sparse", "equal", "masked",
    "confident",
)  # fmt: skip


def listed_case(op: Op, dtype: str, shapes: Shapes) -> Case:
    return make_case(op, dtype, Setting(shapes), "normal")


@lru_cache(maxsize=1024)
def small_shapes(op: Op, dtype: str, shapes: Shapes, most: int = HOST_SIZE) -> Shapes:
    """Those of a call like the listed one with fewer rows, where opgauge may resize it."""
    if op.space is None:
        return shapes
    # Without what would make it another op: the sizes of a builder, or of a module.
    fixed = replace(op, space=op.space._replace(sizes={}, lengths={}))
    return with_fewer_rows(listed_case(fixed, dtype, shapes), most).argument_shapes


def hosts_of(op: Op, dtype: str, *, resizes: bool = True) -> list[Shapes]:
    """One for each length of rows, since that is what picks a kernel's path."""
    by_size = sorted(op.listed, key=_size)
    if len(by_size) <= _MOST_HOSTS and all(_size(each) <= HOST_SIZE for each in by_size):
        return list(op.listed)
    groups: dict[object, list[Shapes]] = defaultdict(list)
    for shapes in by_size:
        groups[tuple((len(shape), shape[-1:]) for shape in shapes)].append(shapes)
    # The first that has rows enough for the input classes.
    chosen = [next((each for each in group if 8 * _size(each) >= HOST_SIZE), group[-1]) for group in groups.values()]
    if len(chosen) > _MOST_HOSTS:
        between = sorted(chosen[1:-1], key=lambda shapes: math.prod(shapes[0][-1:]) % 8 == 0)  # tails first
        chosen = [chosen[0], *between[: _MOST_HOSTS - 2], chosen[-1]]
    return list(dict.fromkeys(small_shapes(op, dtype, each) if resizes else each for each in chosen))


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def hosted(op: Op, hosts: Sequence[Shapes], dtype: str) -> Op:
    """With those shapes in the place of its own."""
    settings = [Setting(shapes, values=None, draws=pooled_draws(op, dtype, shapes)) for shapes in hosts]
    if op.oracle.has_autograd:
        gradients = [Setting(shapes, values=_GRADIENT_CLASSES) for shapes in hosts]
    else:
        least = small_shapes(op, dtype, min(hosts, key=_size), MOST_GRADIENT_ELEMENTS // 4)
        gradients = [
            Setting(each, values=(*families.GRADIENT_CLASSES, "equal")) for each in dict.fromkeys([least, *hosts])
        ]
    return replace(op, family=replace(op.family, settings=settings, gradients=gradients, refused=()))


@lru_cache(maxsize=1024)
def pooled_draws(op: Op, dtype: str, shapes: Shapes) -> int:
    """How many calls give enough outputs for statistics."""
    case = listed_case(op, dtype, shapes)
    if 2 * case.size > _MOST_POOLED_INPUTS or not op.oracle.has_values:
        return 1
    try:  # two draws, since the shape of an output may follow the values, as that of `nonzero` does
        several = replace(case, draws=2 + 2 * (case.size < HOST_SIZE))
        outputs = sum(each[0].size for each in op.oracle.evaluate(several, make_inputs(several)).values())
    except OpgaugeError:
        return 1
    wanted = math.ceil(THRESHOLDS.statistical_outputs / max(outputs, 1))
    return max(1, min(wanted, _MOST_DRAWS, _MOST_POOLED_INPUTS // max(case.size, 1)))
