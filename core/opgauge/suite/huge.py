"""`huge: true`: cases whose offsets pass 2³¹ elements.

Such a case is a small block of rows, and the number of rows to which the device repeats it. That takes an op whose
rows are independent, which its reference is asked to show.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.indices import index_operands
from opgauge.cases.inputs import make_inputs
from opgauge.cases.variations import with_shapes
from opgauge.errors import OpgaugeError

ELEMENTS = 2**31 + 2**24
TALL, WIDE = 64, 131072  # the lengths of rows, unless the kernel has shapes of its own
# Primes, so that an offset which wraps at a power of two lands on other values.
_BLOCK_ROWS = {False: (61, 59, 53, 47), True: (3, 5, 7, 11)}
_LONG_ROW = 4096
_MOST_TEMPLATES = 12
_NO_ROWS = "no huge case can be built: its output does not repeat with the rows of its input"


def is_huge(case: Case) -> bool:
    return "rows" in case.options


def repeated_operands(case: Case) -> list[int]:
    return [index for index, shape in enumerate(case.argument_shapes) if shape[:1] == case.shapes[0][:1]]


def bytes_needed(case: Case) -> int:
    """For its operands and its results. Pages that are never touched need no memory on the CPU."""
    if "last_of" in case.options:
        return 0
    sizes = [math.prod(case.shapes[index]) * _itemsize(case.operands[index].dtype) for index in repeated_operands(case)]
    sizes += [
        output.size * _itemsize(case.dtype) for output in case.op.oracle.evaluate(case, make_inputs(case)).values()
    ]
    return int(sum(sizes) * (2 if case.gradient else 1) * case.options["rows"] / case.shapes[0][0])


def huge_cases(plain: Sequence[Case], *, gradients: bool) -> Iterator[Case]:
    """From an op's plain cases on normal inputs. They take its narrowest float dtype, which needs the least memory."""
    dtype = min((case.dtype for case in plain), key=lambda name: (name not in dtypes.FLOATS, _itemsize(name)))
    templates = [case for case in plain if case.dtype == dtype and case.shapes[0] and all(case.shapes[0])]
    own_shapes = bool(plain[0].op.listed)
    by_row = sorted(templates, key=lambda case: math.prod(case.shapes[0][1:]))
    searches = [by_row, by_row[::-1]] if own_shapes else [_at_width(templates, width) for width in (TALL, WIDE)]
    found = [next(filter(None, map(_as_block, islice(each, _MOST_TEMPLATES))), None) for each in searches]
    if not own_shapes and found[0] is None:
        found[0] = next(filter(None, map(_as_block, templates[:_MOST_TEMPLATES])), None)
    cases = list(filter(None, found))
    cases += filter(None, map(_at_the_end, by_row[:1]))
    yield from cases or [replace(plain[0], options={"rows": 0}, unsupported=_NO_ROWS)]
    for case in [each for each in cases if "last_of" not in each.options][:1] if gradients else ():
        if wanted := tuple(each for each in repeated_operands(case) if case.operands[each].dtype in dtypes.FLOATS):
            yield replace(case, gradient=wanted)


def _at_the_end(case: Case) -> Case | None:
    """An operand that integers index, such as a cache, gets a long first axis, and they point at its end."""
    inputs = make_inputs(case)
    for index, table in product(index_operands(case), range(len(case.op.arguments))):
        shape = case.shapes[table]
        if (
            table == index
            or len(shape) < 2
            or not inputs[index].size
            or not 0 <= inputs[index].min() <= inputs[index].max() < shape[0]
        ):
            continue
        moved = list(inputs)
        moved[table] = np.concatenate([np.zeros_like(inputs[table]), inputs[table]], 1)
        moved[index] = inputs[index] + shape[0]
        longer = with_shapes(case, tuple(each.shape[1:] for each in moved))
        try:
            before, after = (case.op.oracle.evaluate(*each) for each in ((case, inputs), (longer, moved)))
        except OpgaugeError:
            continue
        name = case.op.inputs[table].name
        after = {own: each[:, shape[0] :] if own == name else each for own, each in after.items()}
        if all(np.array_equal(each, after.get(own, ()), equal_nan=True) for own, each in before.items()):
            rows = math.ceil(ELEMENTS / math.prod(shape[1:])) + shape[0]
            return replace(case, draws=1, options={"rows": rows, "last_of": table, "indexed_by": index})
    return None


def _at_width(templates: Sequence[Case], width: int) -> Iterator[Case]:
    for case in templates:
        family = case.op.family
        if len(case.shapes[0]) == 2 and family.fits((2, width)):
            shapes = family.expand((2, width))
            if len(shapes) == len(case.operands) and max(map(math.prod, shapes)) <= 64 * width:
                yield with_shapes(case, shapes)


def _as_block(template: Case) -> Case | None:
    first = template.shapes[0]
    leading = {shape[0] for shape in template.shapes if shape}
    rows = next(each for each in (*_BLOCK_ROWS[math.prod(first[1:]) > _LONG_ROW], 13) if each not in leading)
    # An operand as long as the first may hold a value for each row, or only happen to have that length.
    for least_rank in (1, len(first), math.inf):
        shapes = tuple(
            (rows, *shape[1:]) if shape[:1] == first[:1] and (index == 0 or len(shape) >= least_rank) else shape
            for index, shape in enumerate(template.argument_shapes)
        )
        block = replace(with_shapes(template, shapes), draws=1)
        if largest := _size_if_it_repeats(block):
            return replace(block, options={"rows": rows * math.ceil(ELEMENTS / largest)})
    return None


def _size_if_it_repeats(block: Case) -> int:
    """Of the block's largest repeated operand or output; 0 unless twice the rows give its outputs twice."""
    chosen = repeated_operands(block)
    try:
        inputs = make_inputs(block)
        doubled = [np.concatenate([each, each], 1) if at in chosen else each for at, each in enumerate(inputs)]
        once = list(block.op.oracle.evaluate(block, inputs).values())
        twice = list(
            block.op.oracle.evaluate(with_shapes(block, tuple(each.shape[1:] for each in doubled)), doubled).values()
        )
        for small, large in zip(once, twice, strict=True):
            expected = np.concatenate([small, small], 1).astype(complex)
            if small.shape[1] != block.shapes[0][0] or large.shape != expected.shape:
                return 0
            if not np.allclose(large.astype(complex), expected, 1e-9, 1e-12, equal_nan=True):
                return 0
    except (OpgaugeError, ValueError, IndexError):  # these shapes do not fit together
        return 0
    return max(each.size for each in (*once, *(inputs[index] for index in chosen)))


def _itemsize(dtype: str) -> int:
    return dtypes.numpy_dtype(dtype).itemsize
