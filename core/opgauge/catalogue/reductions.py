"""Statistics, scans, searching and sorting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.catalogue import families, undefined
from opgauge.catalogue.definition import (
    ACCUMULATED,
    EXACT,
    ROUNDED,
    Bound,
    Definition,
    Family,
    Input,
    Reference,
    Setting,
    further,
)
from opgauge.catalogue.families import ROWS, TIMED_SHAPES, along_axis, reduction, shaped, single
from opgauge.catalogue.places import ANY
from opgauge.dtypes import BOOL, FLOATS, INEXACT, NUMBERS, REALS
from opgauge.numerics.formats import Array

# Factors near 1 in size, so that a product of many stays in range.
FACTOR = Input(fold=lambda x: np.copysign(np.exp((np.abs(x) - 0.8) / 4), x))
ORDERED_CLASSES = ("normal", "ties", "negative", "offset", "subnormal", "spread", "constant", "limits", "powers")


def _reduce(name: str, reference: Reference, bound: Bound, family: Family, **rest: Any) -> Definition:
    keywords = {"axis": None, "keepdims": False, **rest.pop("keywords", {})}
    return Definition(name, reference, family, bound, keywords=keywords, stacks=True, **rest)


def accurate_sum(x: Array, axis: Any = None, keepdims: bool = False) -> Any:
    """NumPy sums pairwise only along a contiguous last axis; elsewhere its error grows with the length."""
    if not isinstance(axis, int) or x.ndim < 2:
        return np.sum(x, axis=axis, keepdims=keepdims)
    total = np.ascontiguousarray(np.moveaxis(x, axis, -1)).sum(axis=-1)
    return np.expand_dims(total, axis) if keepdims else total


def _mean(x: Array, axis: Any, keepdims: bool) -> Any:
    return accurate_sum(x, axis, keepdims) / x.dtype.type(families.reduced_terms((x.shape,), {"axis": axis}))


def variance(x: Array, axis: Any, keepdims: bool, correction: float = 0) -> Any:
    deviations = x - _mean(x, axis, True)
    deviations = deviations - _mean(deviations, axis, True)  # what rounding the mean left behind
    count = families.reduced_terms((x.shape,), {"axis": axis})
    return accurate_sum(deviations**2, axis, keepdims) / x.dtype.type(max(count - correction, 0))


def split_logsumexp(x: Array, axis: Any) -> tuple[Array, Array]:
    """The largest term and log(1 + the others' share), apart, so that a dominant term costs no digits."""
    top = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    at_top = x == top
    others = accurate_sum(np.where(at_top, 0, np.exp(x - top)), axis, True)
    return top, np.log1p(others + (np.sum(at_top, axis=axis, keepdims=True) - 1))


def _logsumexp(x: Array, axis: Any, keepdims: bool) -> Any:
    top, rest = split_logsumexp(x, axis)
    total = np.where(np.isinf(top), top, top + rest)
    return total if keepdims else np.squeeze(total, axis)


def _vector_norm(x: Array, axis: Any, keepdims: bool, ord: float) -> Any:
    if ord == np.inf:
        return np.max(np.abs(x), axis=axis, keepdims=keepdims, initial=0)
    return accurate_sum(np.abs(x) ** ord, axis, keepdims) ** (1 / np.abs(x).dtype.type(ord))


def _scan(scan: Reference, start: int) -> Reference:
    def reference(x: Array, axis: int | None, include_initial: bool) -> Any:
        along = 0 if axis is None else axis
        result = scan(x, axis=along)
        return np.insert(result, 0, start, axis=along) if include_initial else result

    return reference


def _argsort(x: Array, axis: int, descending: bool) -> Any:
    if not descending:
        return np.argsort(x, axis=axis, kind="stable")
    # Reversing twice keeps equal values in their first order.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis=axis, kind="stable"), axis)


def _searchsorted(ordered: Array, values: Array, side: str) -> Any:
    before = ordered < values[..., None] if side == "left" else ordered <= values[..., None]
    return before.sum(axis=-1)


def _unique_counts(x: Array) -> tuple[Array, Array]:
    return np.unique(x, return_counts=True)


def _by_value(values: Array, *rest: Array) -> tuple[Array, ...]:
    order = np.argsort(values, kind="stable")
    return tuple(each[order] for each in (values, *rest))


def _ranks(x: Array) -> Array:
    """The same order without ties, among which any choice would be right."""
    return np.argsort(np.argsort(x, kind="stable")).astype(x.dtype)


def _argpartition(x: Array, kth: int) -> Array:
    """Each side in falling order, so that it is the answer for this `kth` alone."""
    return np.concatenate([part[..., ::-1] for part in np.split(np.argsort(x), [kth, kth + 1], -1)], -1)


def _each_side_sorted(indices: Array, kth: int) -> tuple[Array]:
    return (np.concatenate([np.sort(part) for part in np.split(indices, [kth, kth + 1], -1)], -1),)


def _accumulating(name: str, reference: Reference, family: Family, **rest: Any) -> Definition:
    """`dtype` widens the result, and with it what the terms are gathered in."""
    widened = Setting((ROWS,), {"axis": -1, "dtype": "float32"}, dtypes=("float16", "bfloat16"))
    return _reduce(name, lambda x, axis, keepdims, dtype: reference(x, axis=axis, keepdims=keepdims), ACCUMULATED,
                   replace(family, settings=[*family.settings, widened]), dtypes=NUMBERS, result=("total",),
                   keywords={"dtype": None}, **rest)  # fmt: skip


def indices_into(input_index: int, axis: int) -> Input:
    return Input(dtype="int64", draw=lambda rng, shape, shapes: rng.integers(0, shapes[input_index][axis], shape))


_INDEX_ON_ANY_AXIS = Input(dtype="int64", draw=lambda rng, shape, shapes: rng.integers(0, min(shapes[0]), shape))
_SUMS = reduction()
_EXTREMES = reduction(empty=False)
_POSITIONS = reduction(empty=False, several_axes=False)
_SORTS = along_axis({})
_SCANS = along_axis({"axis": -1})
_SCAN: Mapping[str, Any] = {
    "keywords": {"axis": None, "include_initial": False},
    "variants": [{"include_initial": True}],
    "result": ("total",),
}
_SPREAD: Mapping[str, Any] = {
    "keywords": {"correction": 0},
    "variants": [{"correction": 1}, {"correction": 2.5}],
    "undefined": undefined.deviations_may_overflow,
    "pointless": lambda case: case.terms <= case.all_keywords["correction"],
}
_SORT: Mapping[str, Any] = {
    "keywords": {"axis": -1, "descending": False},
    "variants": [{"descending": True}],
    "classes": ORDERED_CLASSES,  # the standard leaves the place of NaN open
    "depends_on_order": True,
    "stacks": True,
}
_WHOLE = shaped(single, families.GRID, (67,), (0, 3), (1,), timed=TIMED_SHAPES)
# The mean of nothing is NaN in some frameworks and an error in others.
_MOMENTS = replace(_EXTREMES, refused=_SUMS.refused)
_LOGITS = _MOMENTS.with_settings(
    further(((2, families.VOCABULARY),), {"axis": -1}, values=("masked",), dtypes=families.MODEL_DTYPES)
)
_SCORES = ("masked", "far_below")

OPS = [
    _accumulating("sum", accurate_sum, _SUMS, undefined=undefined.sum_may_overflow),
    _accumulating("prod", np.prod, reduction(long=False), inputs=(FACTOR,),
                  undefined=undefined.product_may_leave_range,
                  pointless=lambda case: case.values in ("large", "offset")),
    _reduce("mean", _mean, ACCUMULATED, _MOMENTS, dtypes=INEXACT, undefined=undefined.mean_may_overflow),
    _reduce("var", variance, ACCUMULATED, _MOMENTS, **_SPREAD),
    _reduce("std", lambda x, **keywords: np.sqrt(variance(x, **keywords)), ACCUMULATED, _MOMENTS, **_SPREAD),
    _reduce("logsumexp", _logsumexp, ACCUMULATED, _LOGITS, patterns=_SCORES),
    _reduce("vector_norm", _vector_norm, ACCUMULATED, _SUMS, dtypes=INEXACT, result=("real",), keywords={"ord": 2},
            variants=[{"ord": order} for order in (1, 3, np.inf)]),
    _reduce("max", np.max, EXACT, _EXTREMES, dtypes=REALS, patterns=_SCORES, wrong={"ignoring NaN": np.fmax.reduce}),
    _reduce("min", np.min, EXACT, _EXTREMES, dtypes=REALS, wrong={"ignoring NaN": np.fmin.reduce}),
    _reduce("argmax", np.argmax, EXACT, _POSITIONS, dtypes=REALS, result=("index",), depends_on_order=True,
            patterns=_SCORES),
    _reduce("argmin", np.argmin, EXACT, _POSITIONS, dtypes=REALS, result=("index",), depends_on_order=True),
    _reduce("all", lambda x, **keywords: np.all(x != 0, **keywords), EXACT, reduction(long=False),
            dtypes=REALS + BOOL, result=("bool",)),
    _reduce("any", lambda x, **keywords: np.any(x != 0, **keywords), EXACT, reduction(long=False),
            dtypes=REALS + BOOL, result=("bool",)),
    _reduce("count_nonzero", lambda x, **keywords: np.sum(x != 0, **keywords), EXACT, reduction(long=False),
            dtypes=REALS + BOOL, result=("index",)),
    Definition("cumulative_sum", _scan(np.cumsum, 0), _SCANS, ACCUMULATED, NUMBERS,
        undefined=undefined.sum_may_overflow, **_SCAN),
    Definition("cumulative_prod", _scan(np.cumprod, 1), replace(_SCANS, settings=_SCANS.settings[:-1]), ACCUMULATED,
        REALS, (FACTOR,), undefined=undefined.product_may_leave_range, **_SCAN),
    Definition("diff", np.diff, _SORTS, ROUNDED, NUMBERS, keywords={"axis": -1}, stacks=True),
    Definition("sort", lambda x, axis, descending: np.take_along_axis(x, _argsort(x, axis, descending), axis), _SORTS,
        EXACT, REALS, **_SORT),
    Definition("argsort", _argsort, _SORTS, EXACT, REALS, result=("index",), **_SORT),
    Definition("argpartition", _argpartition, shaped(single, ROWS, (4099,), timed=[(64,), (100_003,), (2000, 256)]),
        EXACT, ("float32", "float64", "int32", "int64"), (Input(repair=_ranks),), {"kth": 20},
        [{"kth": 0}, {"kth": 66}], ("index",), ("normal",), canonical=_each_side_sorted, depends_on_order=True),
    Definition("searchsorted", _searchsorted,
        shaped(lambda shape: ((131,), shape), families.GRID, (0,), timed=TIMED_SHAPES), EXACT, REALS,
        (Input(repair=lambda x: np.sort(x.astype(float) if x.dtype.kind == "V" else x).astype(x.dtype)), ANY),
        {"side": "left"}, [{"side": "right"}], ("index",), ORDERED_CLASSES),
    Definition("nonzero", lambda x: np.nonzero(x != 0), _WHOLE, EXACT, REALS + BOOL, result=("index",)),
    Definition("unique_values", np.unique, _WHOLE, EXACT, REALS, classes=ORDERED_CLASSES, canonical=_by_value,
        differentiable=False, depends_on_order=True),
    Definition("unique_counts", _unique_counts, _WHOLE, EXACT, REALS, result=("same", "index"), classes=ORDERED_CLASSES,
        canonical=_by_value, differentiable=False),
    Definition("take", lambda x, indices, axis: np.take(x, indices, axis),
       shaped(lambda shape: (shape, (37,)), ROWS, Setting((ROWS, (0,))), gradient=families.SMALL,
              timed=TIMED_SHAPES[1:]),
       EXACT, FLOATS, (ANY, _INDEX_ON_ANY_AXIS),
       {"axis": 0}, [{"axis": 1}]),
]  # fmt: skip
