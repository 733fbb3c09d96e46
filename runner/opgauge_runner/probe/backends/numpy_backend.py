"""NumPy, with SciPy for the special functions."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping
from importlib import import_module, metadata
from typing import Any, ClassVar

import numpy as np

from opgauge.calls.call import Call
from opgauge.calls.results import BITS, Tensor
from opgauge_runner.probe import system
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.backends.numpy_entries import ENTRIES
from opgauge_runner.probe.guards import Guards, NumpyGuards

_NARROW = ("float16", *BITS)
SCRIPT = """
def to_native(array, dtype):
    if dtype.startswith(("bfloat", "float8")):
        import ml_dtypes

        dtype = getattr(ml_dtypes, dtype)
    return array.astype(dtype)


def to_numpy(value):
    value = np.asarray(value)
    return value.astype(np.float32) if "float" in value.dtype.name and value.itemsize < 4 else value, value.dtype.name
"""
_IN_MODE = """

def in_mode(function, mode):
    return function
"""


class NumpyBackend(Backend):
    dtypes = ("float64", "float32", "float16", "complex64", "complex128",
              "int8", "int16", "int32", "int64", "uint8", "bool")  # fmt: skip
    imports: ClassVar = {
        "np": "import numpy as np",
        "special": "from scipy import special",
        "ml_dtypes": "import ml_dtypes",
    }
    entries = ENTRIES
    measures_peak = True
    planted_faults = {
        "unwritten": "shape = op(*inputs).shape\nreturn np.empty(shape, inputs[0].dtype)",
        # NumPy's allocations cannot be watched, so only its inputs and out= have guard bands.
        "past_the_end": """
            x = inputs[0]
            np.lib.stride_tricks.as_strided(x, (x.size + 1,), (x.itemsize,))[-1] = 1
            return op(*inputs)
        """,
    }

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        if device != "cpu":
            raise ValueError(f"NumPy has no device {device!r}")
        super().__init__(device, threads, options)

    def to_native(self, tensor: Tensor) -> Any:
        return tensor.as_array().copy()

    def to_numpy(self, value: Any) -> Tensor:
        return Tensor.of(value)

    def ruled_out(self) -> list[str]:
        return [] if system.can_poison() else ["an unwritten output may go unseen, as only glibc can poison new memory"]

    def guards(self, call: Call) -> Guards:
        return NumpyGuards()

    def repeated(self, value: Any, times: int) -> Any:
        return np.tile(value, (times, *[1] * (value.ndim - 1)))

    def preceded(self, value: Any, rows: int) -> Any:
        shape = (rows + len(value), *value.shape[1:])
        whole = np.frombuffer(system.untouched(math.prod(shape) * value.itemsize), value.dtype).reshape(shape)
        whole[rows:] = value
        return whole

    def script(self) -> str:
        return SCRIPT + _IN_MODE

    def software(self) -> dict[str, str]:
        return {
            package.name: package.version for package in list(metadata.distributions(name="scipy", path=sys.path))[:1]
        }

    def means_unsupported(self, error: BaseException) -> bool:
        no_loop = isinstance(error, TypeError) and any(
            sign in str(error) for sign in ("not supported for the input types", "is unsupported in linalg")
        )
        return no_loop or super().means_unsupported(error)

    def framework_call(self, call: Call, names: list[str]) -> tuple[list[str], str, str, dict[str, str]]:
        found = super().framework_call(call, names)
        # In place, a widened result is narrowed again, and so leaves no trace.
        ufunc = re.match(r"special\.(\w+)", found[1])
        if ufunc and call.form == "inplace" and call.dtype in _NARROW:
            zeros = [Tensor(call.dtype, np.zeros(1, BITS.get(call.dtype, "float16"))).as_array()] * len(names)
            self.check_native_result(call, [Tensor.of(getattr(import_module("scipy.special"), ufunc[1])(*zeros))])
        return found

    def check_native_result(self, call: Call, outputs: list[Tensor]) -> None:
        dtype = call.dtype
        if "dtype" in call.keywords or call.op == "astype" or not outputs:
            return
        # Where there is no loop for a narrow dtype, NumPy and SciPy widen it without a word.
        widened = (
            dtype in _NARROW and outputs[0].dtype in ("float16", "float32", "float64") and outputs[0].dtype != dtype
        )
        if widened and all(operand[0] == dtype or "int" in operand[0] for operand in call.operands):
            raise Unsupported(f"{call.op} has no {dtype} loop, and computes in {outputs[0].dtype}")
