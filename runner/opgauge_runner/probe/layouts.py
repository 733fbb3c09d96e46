"""Arrays as kernels meet them: views into a larger buffer, whose gaps hold poison."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe.wire import Tensor

_NAN_BITS = {"bfloat16": 0x7FC0, "float8_e4m3fn": 0x7F, "float8_e5m2": 0x7F}


def poison(dtype: str, like: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.full(shape, _NAN_BITS.get(dtype, np.nan if like.dtype.kind in "fc" else 0x55), like.dtype)


def view_source(layout: str) -> str:
    """What follows a buffer's name to give the view, in any framework."""
    if layout == "transposed":
        return ".swapaxes(-1, -2)"
    if layout == "offset":
        return "[1:-1]"
    if layout.startswith("swap"):
        return f".swapaxes{_numbers(layout)}"
    if layout.startswith("margin"):
        return f"[{', '.join(f':{-unused or str()}' for unused in _numbers(layout))}]"
    return f"[..., 1::{layout.removeprefix('step')}]" if layout.startswith("step") else ""


def _numbers(layout: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", layout)))


def view(buffer: Any, layout: str) -> Any:
    return _viewer(layout)(buffer)


@cache
def _viewer(layout: str) -> Any:
    return eval(f"lambda buffer: buffer{view_source(layout)}")


def buffer_for(tensor: Tensor, layout: str) -> NDArray[Any]:
    """A contiguous array whose `view` holds the tensor's values."""
    data = tensor.data
    if layout == "transposed" or layout.startswith("swap"):
        return np.ascontiguousarray(view(data, layout))
    if layout == "offset":
        shape = (data.shape[0] + 2, *data.shape[1:])
    elif layout.startswith("margin"):
        shape = tuple(length + unused for length, unused in zip(data.shape, _numbers(layout)))
    elif layout.startswith("step"):
        shape = (*data.shape[:-1], data.shape[-1] * int(layout.removeprefix("step")))
    else:
        return data
    buffer = poison(tensor.dtype, data, shape)
    view(buffer, layout)[...] = data
    return buffer
