"""The oracle's values and gradients, in a file: no process holds more than one of them at a time."""

from __future__ import annotations

import json
import math
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from opgauge_runner.probe.models.errors import Expected, are_equal, expectation, stored

_ALIGNMENT = 64
_LARGE_BYTES = 16 << 20


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """On the host, in a dtype of NumPy's, with a complex number as two real ones."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


class TapeWriter:
    def __init__(self, path: Path, dtype: str) -> None:
        self._path, self._dtype = path, dtype
        self._file = path.open("wb")
        self._last_scale = 1.0
        # One layer's output is usually the next one's input, and is written once.
        self._recent: deque[tuple[NDArray[Any], dict[str, Any]]] = deque(maxlen=4)
        self.index: dict[str, dict[str, Any]] = {}

    def write(self, key: str, tensor: torch.Tensor, **facts: Any) -> None:
        exact = to_array(tensor)
        values = stored(exact, self._dtype)
        place = next((place for earlier, place in self._recent if are_equal(values, earlier)), None)
        if place is None:
            expected = expectation(exact, self._dtype, self._last_scale, values)
            self._last_scale = float(expected.scales.min()) if expected.scales.size else self._last_scale
            place = {"offset": self._file.tell(), "shape": values.shape, "dtype": expected.values.dtype.name}
            place |= {"rows": expected.scales.size, "is_mask": expected.is_mask}
            for array in (expected.values, expected.scales):
                self._file.write(np.ascontiguousarray(array).data)
                self._file.write(bytes(-array.nbytes % _ALIGNMENT))
            if values.nbytes < _LARGE_BYTES:
                self._recent.appendleft((values, place))
        self.index[key] = place | facts

    def close(self) -> None:
        self._file.close()
        self._path.with_suffix(".json").write_text(json.dumps(self.index))


class Tape:
    def __init__(self, path: Path) -> None:
        self._path, self.version = path, path.stat().st_mtime_ns
        self.index: dict[str, dict[str, Any]] = json.loads(path.with_suffix(".json").read_text())

    def read(self, key: str) -> Expected:
        entry = self.index[key]
        values = self._array(entry["offset"], tuple(entry["shape"]), entry["dtype"])
        after = entry["offset"] + values.nbytes + -values.nbytes % _ALIGNMENT
        return Expected(values, self._array(after, (entry["rows"],), entry["dtype"]), entry["is_mask"])

    def _array(self, offset: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        count = math.prod(shape)
        if count * np.dtype(dtype).itemsize >= _LARGE_BYTES:  # fresh pages to copy it into would cost more
            return np.asarray(np.memmap(self._path, dtype, "c", offset, shape))
        return np.fromfile(self._path, dtype, count, offset=offset).reshape(shape)
