"""Which elements of an operand the oracle does not read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.indices import INDEX_DTYPES
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array

_MOST_TRIES = 24
_FAR = 1e4


def unread_elements(case: Case, arrays: Sequence[Array], index: int) -> Array:
    """As a mask. The call's integers and masks suggest them, and the oracle must give the same whatever they hold."""
    forward = replace(case, gradient=())
    usual = case.op.oracle.evaluate(forward, arrays)
    own = case.op.inputs[index].name

    def is_unread(mask: Array) -> bool:
        for filler in (np.nan, _FAR, -_FAR):
            inputs = [np.where(mask, filler, each) if at == index else each for at, each in enumerate(arrays)]
            try:
                found = case.op.oracle.evaluate(forward, inputs)
            except OpgaugeError:
                return False
            if own in found:  # it is written, and keeps what is not
                found[own] = np.where(mask, usual[own], found[own])
            if not all(np.array_equal(found.get(name, ()), each, equal_nan=True) for name, each in usual.items()):
                return False
        return True

    unread = np.zeros(arrays[index].shape, bool)
    for mask in islice(_suggested(case, arrays, index), _MOST_TRIES):
        mask = np.broadcast_to(mask, unread.shape)
        if (mask & ~unread).any() and not mask.all() and is_unread(unread | mask):
            unread |= mask
    return unread


def _suggested(case: Case, arrays: Sequence[Array], index: int) -> Iterator[Array]:
    shape = arrays[index].shape
    if case.op.oracle.has_autograd and case.op.has_gradient and case.dtype in dtypes.FLOATS:
        with suppress(OpgaugeError):
            upstream = np.random.default_rng(0).uniform(1, 2, (case.draws, 61))
            found = case.op.oracle.evaluate(replace(case, gradient=(index,)), [*arrays, upstream])
            yield found[f"grad {case.op.inputs[index].name}"] == 0
    for other in arrays[: len(case.op.arguments)]:
        if other.dtype == bool:
            for padded in (other.reshape(other.shape + (1,) * (len(shape) - other.ndim)), other):
                if padded.ndim == len(shape) and all(a in (1, b) for a, b in zip(padded.shape, shape, strict=True)):
                    yield from (~padded, padded)
        elif other.dtype.name in INDEX_DTYPES and other.size:
            for axis in (axis for axis in range(1, len(shape)) if other.max() <= shape[axis]):
                places = np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - axis - 1))
                yield ~np.isin(places, other)  # slots that no index names
                if other.shape == shape[:2] and axis > 1:  # past each sequence's length
                    yield places >= other.reshape(*other.shape, *[1] * (len(shape) - 2))
