"""Arrays as kernels meet them: views into a larger buffer, whose gaps hold poison."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe.wire import Tensor

_NAN_BITS = {"bfloat16": 0x7FC0, "float8_e4m3fn": 0x7F, "float8_e5m2": 0x7F}
_LEAST_RANK = {"contiguous": 0, "transposed": 2, "fortran": 2, "channels_last": 3}
# Source, since a reproducer needs it too. NumPy's own broadcast is read-only, which compiled kernels may refuse.
BROADCAST = """
def broadcast(buffer, shape):
    if not isinstance(buffer, np.ndarray):
        return buffer.expand(shape)
    return np.lib.stride_tricks.as_strided(buffer, shape, np.broadcast_to(buffer, shape).strides)
"""


def poison(dtype: str, like: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.full(shape, _NAN_BITS.get(dtype, np.nan if like.dtype.kind in "fc" else 0x55), like.dtype)


def fits(layout: str, rank: int) -> bool:
    """Whether an array with this many axes can have the layout."""
    if layout.startswith("swap"):
        return max(_numbers(layout)) < rank
    return len(_numbers(layout)) == rank if layout.startswith("margin") else rank >= _LEAST_RANK.get(layout, 1)


def fitted(layout: str, shape: tuple[int, ...]) -> str:
    """For an output, whose shape is not known until the kernel has run."""
    return layout if fits(layout, len(shape)) else "contiguous"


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
    return buffer if layout == "contiguous" else _viewer(layout, tuple(shape))(buffer)


@lru_cache(maxsize=1024)
def _viewer(layout: str, shape: tuple[int, ...]) -> Any:
    namespace: dict[str, Any] = {"np": np}
    exec(BROADCAST, namespace)
    return eval(f"lambda buffer: {view_source('buffer', layout, shape)}", namespace)


def buffer_for(tensor: Tensor, layout: str) -> NDArray[Any]:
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
