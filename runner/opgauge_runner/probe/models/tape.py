"""The oracle's values and gradients, in a file: no process holds more than one of them at a time."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from opgauge_runner.probe.models.errors import Expected, expectation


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
        self.index: dict[str, dict[str, Any]] = {}

    def write(self, key: str, tensor: torch.Tensor, **facts: Any) -> None:
        expected = expectation(to_array(tensor), self._dtype, self._last_scale)
        self._last_scale = float(expected.scales.min()) if expected.scales.size else self._last_scale
        layout = {"shape": expected.values.shape, "dtype": expected.values.dtype.name, "rows": expected.scales.size}
        self.index[key] = {"offset": self._file.tell(), "is_mask": expected.is_mask, **layout, **facts}
        self._file.write(np.ascontiguousarray(expected.values).data)
        self._file.write(expected.scales.data)

    def close(self) -> None:
        self._file.close()
        self._path.with_suffix(".json").write_text(json.dumps(self.index))


class Tape:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.index: dict[str, dict[str, Any]] = json.loads(path.with_suffix(".json").read_text())

    def read(self, key: str) -> Expected:
        entry = self.index[key]
        values = np.empty(entry["shape"], entry["dtype"])
        scales = np.empty(entry["rows"], entry["dtype"])
        with self._path.open("rb") as file:
            file.seek(entry["offset"])
            for array in (values, scales):
                file.readinto(array.reshape(-1).view(np.uint8).data)
        return Expected(values, scales, entry["is_mask"])
