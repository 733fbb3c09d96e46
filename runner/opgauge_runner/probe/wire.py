"""Messages between the runner and a probe: JSON and raw array bytes, never pickles."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Message = dict[str, Any]
_LENGTHS = struct.Struct("<QQ")
_ALIGNMENT = 16
# NumPy itself has no such dtypes, so they travel as their bits.
BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}
# A dtype's `name` is computed in Python on every use.
_NAMES = {dtype: dtype.name for dtype in map(np.dtype, "hHiIlLqQefdgFDG")}


class Tensor(NamedTuple):
    """An array and the name of its dtype. For those in BITS, `data` holds the bits."""

    dtype: str
    data: NDArray[Any]

    @classmethod
    def of(cls, value: Any) -> Tensor:
        """From whatever NumPy can take as an array, ml_dtypes' dtypes included."""
        array = np.asarray(value)
        name = array.dtype.name if array.dtype.kind == "V" or array.itemsize == 1 else _NAMES.get(array.dtype)
        if name is None or (array.dtype.kind == "V" and name not in BITS):
            raise TypeError(f"the result is {type(value).__name__}, not an array of numbers")
        return cls(name, array.view(BITS[name]) if name in BITS else array)

    def as_array(self) -> NDArray[Any]:
        """A view in the dtype itself, for which the narrow ones need ml_dtypes."""
        if self.dtype not in BITS:
            return self.data
        import ml_dtypes

        return np.asarray(self.data.view(getattr(ml_dtypes, self.dtype)))


def encode(message: Message, tensors: Sequence[Tensor] = ()) -> bytes:
    chunks: list[Any] = []
    layout = []
    size = 0
    for dtype, data in tensors:
        layout.append((dtype, data.shape, size))
        padding = -data.nbytes % _ALIGNMENT
        chunks += [np.ascontiguousarray(data).reshape(-1).view(np.uint8), bytes(padding)]
        size += data.nbytes + padding
    head = json.dumps([message, layout]).encode()
    head += b" " * (-len(head) % _ALIGNMENT)
    return b"".join([_LENGTHS.pack(len(head), size), head, *chunks])


def receive(channel: socket.socket, waiting: Callable[[], None] = lambda: None) -> tuple[Message, list[Tensor]]:
    """Raises EOFError once the other end is gone. `waiting` is called whenever the socket's timeout passes."""
    head_size, size = _LENGTHS.unpack(_read(channel, _LENGTHS.size, waiting).data)
    body = _read(channel, head_size + size, waiting)
    message, layout = json.loads(body[:head_size].tobytes())
    tensors = [
        Tensor(dtype, np.ndarray(shape, _numeric_dtype(dtype), body.data, head_size + offset))
        for dtype, shape, offset in layout
    ]
    return message, tensors


@cache
def _numeric_dtype(name: str) -> np.dtype[Any]:
    dtype = np.dtype(BITS.get(name, name))
    if dtype.kind not in "biufc":  # the bytes of objects would be taken for addresses
        raise ValueError(f"{name} is not a dtype of numbers")
    return dtype


def _read(channel: socket.socket, count: int, waiting: Callable[[], None]) -> NDArray[np.uint8]:
    buffer = np.empty(count, np.uint8)
    view = buffer.data
    while view:
        try:
            received = channel.recv_into(view)
        except TimeoutError:
            waiting()
            continue
        except ConnectionError:
            received = 0
        if not received:
            raise EOFError
        view = view[received:]
    return buffer
