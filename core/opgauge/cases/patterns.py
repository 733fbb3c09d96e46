"""Input classes that arrange a case's inputs against each other, starting from normal values.

They go by shapes and dtypes alone, so that they suit a user's own op as they do one of the catalogue.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.unread import unread_elements
from opgauge.numerics.formats import Array, is_narrow, precision

# Further apart than a rounding of bfloat16 moves them, so that the order of scores is never in doubt.
_LEVEL = 1.25


def arranged(case: Case, arrays: Sequence[Array], rng: np.random.Generator) -> list[Array]:
    if case.values not in PATTERNS or not _NEEDS.get(case.values, _free)(case):
        return list(arrays)
    wide = [
        array.astype(float) if each.dtype in dtypes.FLOATS + dtypes.FLOAT8 else array.copy()
        for array, each in zip(arrays, case.operands, strict=True)
    ]
    PATTERNS[case.values](case, wide, rng)
    return [dtypes.rounded(array, each.dtype) for array, each in zip(wide, case.operands, strict=True)]


def applies(case: Case) -> bool:
    """Whether the case has the operands that its class needs."""
    has_labels = case.values in ("masked", "confident") and _labels_position(case) is not None
    if has_labels and case.operands[_scores(case)[0]].layout == "broadcast":
        return False  # the rows would be alike, and their labels not
    if case.values == "confident":
        return has_labels
    return case.values not in PATTERNS or bool(_NEEDS.get(case.values, _scores)(case))


def least_unit(case: Case, inputs: Sequence[Array]) -> float:
    """A confident loss is a small difference of large logits, and no kernel owes more than their rounding."""
    if case.values != "confident" or not applies(case):
        return 0
    accumulator = "float32" if is_narrow(case.dtype) else case.dtype
    return precision(accumulator).eps / 4 * float(np.abs(inputs[_scores(case)[0]].astype(float)).max())


def _free(case: Case) -> list[int]:
    """The operands whose values are ours to choose."""
    arranged_otherwise = [role.draw or role.repair or role.form for role in case.op.inputs]
    return [index for index, shape in enumerate(case.shapes) if math.prod(shape) > 1 and not arranged_otherwise[index]]


def _floats(case: Case) -> list[int]:
    """Those that could be a cache, whatever form their values keep."""
    pairs = enumerate(zip(case.operands, case.op.inputs, strict=True))
    return [
        at for at, (each, role) in pairs if each.dtype in dtypes.FLOATS + dtypes.FLOAT8 and each.shape and not role.draw
    ]


def _alike(case: Case) -> list[int]:
    """The first two floating operands that could hold the same values."""
    kinds = {
        index: (each.shape, each.layout == "broadcast", role.form)
        for index, (each, role) in enumerate(zip(case.operands, case.op.inputs, strict=True))
        if each.dtype in dtypes.FLOATS and each.shape and not (role.draw or role.repair or role.values)
    }
    return next((list(pair) for pair in combinations(kinds, 2) if kinds[pair[0]] == kinds[pair[1]]), [])


def _scores(case: Case) -> list[int]:
    return [
        index
        for index in _free(case)
        if case.operands[index].dtype in dtypes.FLOATS and not case.op.inputs[index].values
    ]


def _labels_position(case: Case) -> int | None:
    """Of an integer operand with one element for each row of scores."""
    rows = [case.shapes[index][:-1] for index in _scores(case)[:1]]
    found = (index for index, each in enumerate(case.operands) if each.dtype in dtypes.INTEGERS and each.shape in rows)
    return next(found, None)


def _rows(case: Case, array: Array) -> Array:
    """A view whose last axis is the one that the op works along."""
    axis = case.all_keywords.get("axis", -1)
    if isinstance(axis, int):
        return np.moveaxis(array, axis % (array.ndim - 1) + 1, -1)
    return array.reshape(len(array), -1) if axis is None else array


def _row_numbers(rows: Array) -> Array:
    return np.arange(math.prod(rows.shape[:-1])).reshape(*rows.shape[:-1], 1)


def _masked(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """Whole blocks are hidden: by a boolean operand where there is one, and otherwise by scores of -inf."""
    masks = [index for index in _free(case) if case.operands[index].dtype == "bool"]
    for index in masks:
        _hide_blocks(arrays[index])
    if masks or not _scores(case):
        return
    rows = _rows(case, arrays[_scores(case)[0]])
    length, style = rows.shape[-1], _row_numbers(rows) % 4
    places = np.arange(length)
    kept = np.where(style == 0, length - 1 - rng.integers(0, 1 + length // 8, style.shape), rng.integers(0, length))
    position = _labels_position(case)
    if position is not None and arrays[position].shape == rows.shape[:-1]:
        labels = arrays[position][..., None]
        counted = (labels >= 0) & (labels < length) & (labels != case.all_keywords.get("ignore_index"))
        if case.op.domain.is_known:  # what a user's labels must be is not ours to know
            labels[counted] = kept[counted]
        kept = np.where(counted, labels, kept)
    middle = (places >= length // 4) & (places < 3 * length // 4)
    hidden = np.select([style == 0, style == 1, style == 2], [places < kept, places > kept, middle], True)
    is_spared = _row_numbers(rows) % 8 == 7  # where -inf is outside an op's domain, it must stay in its own rows
    rows[hidden & (places != kept) & ~is_spared] = -np.inf


def _hide_blocks(mask: Array) -> None:
    """Neighbouring rows are alike, as padding makes them. Both polarities occur, since either may mean hidden."""
    rows = mask.reshape(-1, mask.shape[-1])
    quarter, most = -(-len(rows) // 4), 3 * rows.shape[-1] // 4
    rows[: 2 * quarter, :most] = False
    rows[2 * quarter : 3 * quarter, -most:] = False
    rows[3 * quarter :, :most] = True
    rows[6::7] = False


def _far_below(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """Rows of scores lie wholly below what kernels take for -inf: -1e4, -1e9, -1e30.

    Where a second operand could hold keys, it is the products of the two that do.
    """
    if not (scores := _scores(case)):
        return
    first, *others = (arrays[index] for index in scores)
    range_bits = math.log2(precision(case.dtype).largest)
    top = range_bits - 20 if range_bits > 20 else range_bits - 1  # room for sums, which float16 takes in float32
    if not case.op.domain.is_known and others:
        top = max(range_bits / 4, 7)  # nothing says which of the inputs are multiplied together
    if others and others[0].ndim > 2 and others[0].shape[-1] == first.shape[-1]:
        levels = rng.integers(1, 4, (*others[0].shape[:-1], 1))
        levels[..., 0, :] = 0  # a causal mask shows the first key to every query
        others[0][...] = -(2.0**7) * _LEVEL**levels
        first[...] = _scales(first, min(top, range_bits - 2) - 7 * (top > 32)) * rng.uniform(0.5, 1, first.shape)
        return
    rows = _rows(case, first)
    levels = rng.integers(1, 4, rows.shape)
    np.put_along_axis(levels, rng.integers(0, rows.shape[-1], (*rows.shape[:-1], 1)), 0, -1)
    rows[...] = -_scales(rows, top) * _LEVEL**levels


def _scales(rows: Array, top: float) -> Array:
    """One for each row, from 2**top down to where scores are merely large."""
    numbers = _row_numbers(rows)
    return np.asarray(np.exp2(top - (top - min(top, 10)) * numbers / numbers.size))


def _confident(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """The labelled class has all but 2**-11 to 2**-13 of the probability, which 16 bits round to 1."""
    position = _labels_position(case)
    if position is None:
        return
    logits = arrays[_scores(case)[0]]
    total = np.log(np.exp(logits).sum(axis=-1, keepdims=True))
    labels = np.clip(arrays[position], 0, logits.shape[-1] - 1)[..., None]
    np.put_along_axis(logits, labels, total + math.log(2) * rng.uniform(11, 13, labels.shape), -1)


def _zero_blocks(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """What a quantiser takes one scale for is all zero: a block of any size, a row, and in a last draw everything."""
    first, *others = (arrays[index] for index in _free(case))
    for array in (first, *(each for each in others if each.ndim > 2)):
        array[..., : 1 << (array.shape[-1] - 1).bit_length() >> 1] = 0
        array.reshape(-1, array.shape[-1])[3::4] = 0
    first[1:][-1:] = 0


def _equal(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """One operand equals another in every second row, as a prediction does its target."""
    first, second = (arrays[index] for index in _alike(case))
    second[:, ::2] = first[:, ::2]


def _cancelling(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """Neighbours along a row are opposite in the first operand and equal in the others, so their products cancel."""
    for order, index in enumerate(_scores(case)):
        rows = _rows(case, arrays[index])
        rows[..., 1::2] = rows[..., :-1:2] * (1 if order else -1)


def _unread(case: Case, arrays: list[Array], rng: np.random.Generator) -> None:
    """NaN lies where the oracle does not look, such as in a cache's unused slots."""
    for index in _floats(case):
        arrays[index][unread_elements(case, arrays, index)] = np.nan


_NEEDS = {"zero_blocks": _free, "equal": _alike, "unread": _floats}
PATTERNS: dict[str, Callable[[Case, list[Array], np.random.Generator], None]] = {
    "masked": _masked,
    "far_below": _far_below,
    "confident": _confident,
    "zero_blocks": _zero_blocks,
    "equal": _equal,
    "cancelling": _cancelling,
    "unread": _unread,
}
