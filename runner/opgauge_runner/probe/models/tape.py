"""The oracle's values and gradients, in a file: no process holds more than one of them at a time."""

from __future__ import annotations

import math
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opgauge.numerics.formats import Array
from opgauge_runner.probe import wire

_ALIGNMENT = 64
_LARGE_BYTES = 16 << 20


@wire.sendable
class TapeEntry(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: str
    label: str = ""  # what the oracle's layer calls it
    tracked: bool = False  # by autograd
    layers: tuple[str, ...] = ()  # of an edge's gradient: the layer and its caller
    fingerprint: str = ""  # of the weight whose gradient it is


def gradient_key(key: str) -> str:
    return f"gradient {key}"


def are_equal(one: Array, other: Array) -> bool:
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    return np.array_equal(one.flat[:16], other.flat[:16]) and np.array_equal(one, other)


def stored(exact: Array, dtype: str) -> Array:
    """A copy that is precise enough to judge the dtype by."""
    if exact.dtype.kind != "f" or dtype == "float64":
        return exact.copy()
    try:
        with np.errstate(over="raise"):
            return exact.astype(np.float32, order="C")
    except FloatingPointError:  # the lowest float64 stands for the lowest of any dtype, as in masked scores
        largest = float(np.finfo(np.float32).max)
        return np.where(np.isinf(exact), exact, exact.clip(-largest, largest)).astype(np.float32, order="C")


class TapeWriter:
    def __init__(self, path: Path, dtype: str) -> None:
        self._path, self._dtype = path, dtype
        self._file = path.open("wb")
        # One layer's output is usually the next one's input, and is written once.
        self._recent: deque[tuple[Array, int]] = deque(maxlen=4)
        self.index: dict[str, TapeEntry] = {}

    def write(self, key: str, exact: Array, **facts: Any) -> None:
        values = stored(exact, self._dtype)
        offset = next((offset for earlier, offset in self._recent if are_equal(values, earlier)), None)
        if offset is None:
            offset = self._file.tell()
            self._file.write(values.reshape(-1).data)
            self._file.write(bytes(-values.nbytes % _ALIGNMENT))
            if values.nbytes < _LARGE_BYTES:
                self._recent.appendleft((values, offset))
        self.index[key] = TapeEntry(offset, values.shape, values.dtype.name, **facts)

    def close(self) -> None:
        self._file.close()
        self._path.with_suffix(".index").write_bytes(b"".join(wire.encode(self.index)))


class Tape:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.index: dict[str, TapeEntry] = wire.decode(path.with_suffix(".index").read_bytes())  # in the order written

    def read(self, key: str) -> Array:
        offset, shape, dtype, *_ = self.index[key]
        count = math.prod(shape)
        if count * np.dtype(dtype).itemsize >= _LARGE_BYTES:  # fresh pages to copy it into would cost more
            return np.asarray(np.memmap(self._path, dtype, "c", offset, shape))
        return np.fromfile(self._path, dtype, count, offset=offset).reshape(shape)
