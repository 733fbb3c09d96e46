"""Messages between the runner and a probe: JSON and raw array bytes, never pickles."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from opgauge.calls.call import Argument, Call, ModuleSetup, Operand, Signature
from opgauge.calls.results import BITS, Failure, Results, Tensor, Trace

T = TypeVar("T", bound=type)
Encoded = list[Any]  # buffers, to be sent in this order

_LENGTHS = struct.Struct("<QQ")
_ALIGNMENT = 16
_JOINED_BELOW = 1 << 20  # bytes; larger arrays are sent from where they lie
_KIND = "$"
_PLAIN = (str, int, float, bool, type(None))
_classes: dict[str, type] = {}


def sendable(cls: T) -> T:
    """Lets a dataclass or a named tuple cross the wire. No other class is ever built from what arrives."""
    _classes[cls.__name__] = cls
    return cls


for _each in (Argument, Call, Failure, ModuleSetup, Operand, Results, Signature, Trace):
    sendable(_each)


def encode(message: object) -> Encoded:
    chunks: Encoded = []
    ends = [0]
    head, size = json.dumps([_plain(message, chunks, ends)]).encode(), ends[-1]
    head += b" " * (-len(head) % _ALIGNMENT)
    chunks = [_LENGTHS.pack(len(head), size), head, *chunks]
    return [b"".join(chunks)] if size < _JOINED_BELOW else chunks


def _plain(value: Any, chunks: Encoded, ends: list[int]) -> Any:
    """No closure, whose cycle would keep the arrays until the next collection."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is Tensor:
        padding = -value.data.nbytes % _ALIGNMENT
        chunks.extend([np.ascontiguousarray(value.data).reshape(-1).view(np.uint8).data, bytes(padding)])
        ends.append(ends[-1] + value.data.nbytes + padding)
        return {_KIND: "Tensor", "of": [value.dtype, value.data.shape, ends[-2]]}
    if _classes.get(kind.__name__) is kind:
        own = value if isinstance(value, tuple) else [getattr(value, name) for name in value.__dataclass_fields__]
        return {_KIND: kind.__name__, "of": _plain(tuple(own), chunks, ends)}
    if isinstance(value, (list, tuple)):
        own = [each if type(each) in _PLAIN else _plain(each, chunks, ends) for each in value]
        return own if isinstance(value, tuple) else {_KIND: "list", "of": own}
    if isinstance(value, Mapping):
        return {_KIND: "dict", "of": [[key, _plain(each, chunks, ends)] for key, each in value.items()]}
    return value


def send(channel: socket.socket, message: object) -> None:
    for chunk in encode(message):
        channel.sendall(chunk)


def receive(channel: socket.socket, waiting: Callable[[], None] = lambda: None) -> Any:
    """Raises EOFError once the other end is gone. `waiting` is called whenever the socket's timeout passes."""
    head_size, size = _LENGTHS.unpack(_read(channel, _LENGTHS.size, waiting).data)
    return _decoded(_read(channel, head_size + size, waiting), head_size)


def decode(message: bytes) -> Any:
    return _decoded(np.frombuffer(message, np.uint8, offset=_LENGTHS.size), _LENGTHS.unpack_from(message)[0])


def _decoded(body: NDArray[np.uint8], head_size: int) -> Any:
    try:
        return _built(json.loads(body[:head_size].tobytes())[0], body[head_size:])
    except (LookupError, TypeError) as error:
        raise ValueError("the message is damaged") from error


def _built(value: Any, arrays: NDArray[np.uint8]) -> Any:
    if type(value) is list:
        return tuple([each if type(each) in _PLAIN else _built(each, arrays) for each in value])
    if type(value) is not dict:
        return value
    kind, own = value[_KIND], value["of"]
    if kind == "Tensor":
        return Tensor(own[0], np.ndarray(own[1], _numeric_dtype(own[0]), arrays.data, own[2]))
    if kind == "dict":
        return {key: _built(each, arrays) for key, each in own}
    return list(_built(own, arrays)) if kind == "list" else _classes[kind](*_built(own, arrays))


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
        except socket.timeout:
            waiting()
            continue
        except ConnectionError:
            received = 0
        if not received:
            raise EOFError
        view = view[received:]
    return buffer
