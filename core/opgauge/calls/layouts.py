"""Arrays as kernels meet them: views into a larger buffer, whose gaps hold poison."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np

from opgauge.calls.results import Tensor
from opgauge.numerics.formats import Array

_NAN_BITS = {"bfloat16": 0x7FC0, "float8_e4m3fn": 0x7F, "float8_e5m2": 0x7F}
CONTIGUOUS = "contiguous"
_LEAST_RANK = {CONTIGUOUS: 0, "transposed": 2, "fortran": 2, "channels_last": 3}
# Those that cases are given, with the least rank at which each differs from those before it. The most telling first.
_GENERATED = {
    "transposed": 2, "fused": 2, "step2": 1, "unaligned": 1, "swap0-1": 3, "fortran": 3, "swap1-2": 4,
    "channels_last": 4, "broadcast": 2,
}  # fmt: skip
_DESCRIPTIONS = {
    "transposed": "a transposed view",
    "fused": "a slice of a fused buffer",
    "step": "a strided view",
    "unaligned": "a view with an unaligned start",
    "broadcast": "a broadcast view",
    "swap": "a view with swapped axes",
    "fortran": "an array in Fortran order",
    "channels_last": "a channels-last array",
    "offset": "an offset view",
    "margin": "a corner of a larger buffer",
}
# Source, since a reproducer needs it too. NumPy's own broadcast is read-only, which compiled kernels may refuse.
BROADCAST = """
def broadcast(buffer, shape):
    if not isinstance(buffer, np.ndarray):
        return buffer.expand(shape)
    return np.lib.stride_tricks.as_strided(buffer, shape, np.broadcast_to(buffer, shape).strides)
"""


def poison(dtype: str, like: Array, shape: tuple[int, ...]) -> Array:
    return np.full(shape, _NAN_BITS.get(dtype, np.nan if like.dtype.kind in "fc" else 0x55), like.dtype)


def fits(layout: str, rank: int) -> bool:
    """Whether an array with this many axes can have the layout."""
    if layout.startswith("swap"):
        return max(_numbers(layout)) < rank
    return len(_numbers(layout)) == rank if layout.startswith("margin") else rank >= _LEAST_RANK.get(layout, 1)


def layouts_for(rank: int) -> list[str]:
    return [layout for layout, least in _GENERATED.items() if rank >= least]


def describe_layout(layout: str) -> str:
    return next(text for name, text in _DESCRIPTIONS.items() if layout.startswith(name))


def fitted(layout: str, shape: tuple[int, ...]) -> str:
    """For an output, whose shape is not known until the kernel has run."""
    return layout if fits(layout, len(shape)) else CONTIGUOUS


def view_source(buffer: str, layout: str, shape: tuple[int, ...]) -> str:
    """The expression, in any framework, for the view of that shape into the named buffer."""
    if swaps := _swaps(layout, len(shape)):
        return buffer + "".join(f".swapaxes{pair}" for pair in swaps)
    if layout.startswith("broadcast"):
        return f"broadcast({buffer}, {shape})"
    if layout.startswith("margin"):
        return f"{buffer}[{', '.join(f':{-unused or str()}' for unused in _numbers(layout))}]"
    if layout.startswith("step"):
        return f"{buffer}[..., 1::{_numbers(layout)[0]}]"
    return buffer + {"offset": "[1:-1]", "fused": "[..., 1, :]", "unaligned": f"[1:-1].reshape({shape})"}.get(
        layout, ""
    )


def _swaps(layout: str, rank: int) -> list[tuple[int, ...]]:
    """The exchanges of axes that lead from the buffer to the view."""
    if layout == "fortran":
        return [(axis, rank - 1 - axis) for axis in range(rank // 2)]
    if layout == "channels_last":
        return [(axis - 1, axis) for axis in range(rank - 1, 1, -1)]
    return [(-1, -2)] if layout == "transposed" else [_numbers(layout)] if layout.startswith("swap") else []


def _numbers(layout: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", layout)))


def view(buffer: Any, layout: str, shape: tuple[int, ...]) -> Any:
    return buffer if layout == CONTIGUOUS else _viewer(layout, tuple(shape))(buffer)


@lru_cache(maxsize=1024)
def _viewer(layout: str, shape: tuple[int, ...]) -> Any:
    namespace: dict[str, Any] = {"np": np}
    exec(BROADCAST, namespace)
    return eval(f"lambda buffer: {view_source('buffer', layout, shape)}", namespace)


def buffer_for(tensor: Tensor, layout: str) -> Array:
    """A contiguous array whose `view` holds the tensor's values. To be broadcast, they must repeat already."""
    data = tensor.data
    if swaps := _swaps(layout, data.ndim):
        for pair in reversed(swaps):
            data = data.swapaxes(*pair)
        return np.ascontiguousarray(data)
    if layout.startswith("broadcast"):
        return np.ascontiguousarray(data[(slice(1),) * (data.ndim if layout == "broadcast_all" else 1)])
    if layout == "offset":
        shape = (data.shape[0] + 2, *data.shape[1:])
    elif layout == "fused":
        shape = (*data.shape[:-1], 3, data.shape[-1])
    elif layout == "unaligned":
        shape = (data.size + 2,)
    elif layout.startswith("margin"):
        shape = tuple(np.add(data.shape, _numbers(layout)))
    elif layout.startswith("step"):
        shape = (*data.shape[:-1], data.shape[-1] * _numbers(layout)[0])
    else:
        return data
    buffer = poison(tensor.dtype, data, shape)
    view(buffer, layout, data.shape)[...] = data
    return buffer
