"""What a test hands to an assertion, as arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opgauge.numerics.formats import Array, is_inexact, widened


class ComparedValue(NamedTuple):
    values: Array  # float64 or complex128
    dtype: str


def is_tensor(value: Any) -> bool:
    return any(kind.__module__ == "torch" and kind.__name__ == "Tensor" for kind in type(value).__mro__)


def dense(tensor: Any) -> Any:
    tensor = tensor.detach()
    return (tensor.dequantize() if tensor.is_quantized else tensor).to_dense()


def operand(value: Any) -> ComparedValue | None:
    """None for what is no array of numbers."""
    if is_tensor(value):
        host = dense(value).cpu()
        wide = host.cdouble() if host.is_complex() else host.double()
        return ComparedValue(wide.resolve_conj().resolve_neg().numpy(), str(host.dtype).removeprefix("torch."))
    array = np.asarray(value)
    if array.dtype.kind in "biufc" or is_inexact(array.dtype.name):
        return ComparedValue(widened(array).copy(), array.dtype.name)
    return None


def operand_pairs(actual: Any, expected: Any) -> Iterator[tuple[ComparedValue, ComparedValue]]:
    """Sequences and mappings of arrays are taken apart."""
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        for key in (key for key in actual if key in expected):
            yield from operand_pairs(actual[key], expected[key])
    elif _holds_arrays(actual) and isinstance(expected, (list, tuple)):
        for pair in zip(actual, expected):
            yield from operand_pairs(*pair)
    elif (first := operand(actual)) and (second := operand(expected)):
        with contextlib.suppress(ValueError):  # the shapes differ, which the assertion itself will say
            one, other = np.broadcast_arrays(first.values, second.values)
            if np.ma.isMaskedArray(actual) or np.ma.isMaskedArray(expected):
                shown = ~(np.ma.getmaskarray(actual) | np.ma.getmaskarray(expected))
                one, other = one[shown], other[shown]
            yield ComparedValue(one, first.dtype), ComparedValue(other, second.dtype)


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and not all(isinstance(each, (int, float, np.generic)) for each in value)


def like(value: Any, values: Array) -> Any:
    """`values` in the type and dtype of `value`, and on its device; None where that is no plain array or number."""
    if is_tensor(value):
        return value.new_tensor(values if value.is_complex() else values.real)
    if isinstance(value, (np.ndarray, np.generic)):
        return values.astype(value.dtype)
    return type(value)(values) if isinstance(value, (float, complex)) else None
