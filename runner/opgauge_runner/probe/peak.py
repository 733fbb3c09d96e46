"""The most that this device was seen to move and to multiply, to set a kernel's speed against."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge.calls.results import BITS, Tensor
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.backends.numpy_backend import NumpyBackend

_TRIES = 5
_ONE = {"bfloat16": 0x3F80}


def measure_peak(backend: Backend, dtypes: Sequence[str]) -> dict[str, Any]:
    """Bytes a second by the size of the working set, since caches are faster; FLOP a second by dtype."""
    on_device = backend.accelerator() is not None
    if not backend.measures_peak:
        # The peak is the machine's, so on the CPU NumPy can show it.
        wide = [dtype for dtype in dtypes if dtype in ("float32", "float64")]
        return {} if on_device else measure_peak(NumpyBackend("cpu", backend.threads), wide)
    bandwidth = []
    for size in (1 << shift for shift in range(15, 31 if on_device else 27, 2)):
        # An odd length, since buffers a power of two apart evict each other.
        length = size // 8 + 1031
        source, target = (backend.to_native(Tensor("float32", np.ones(length, np.float32))) for _ in range(2))
        # A copy streams two arrays and a sum three; which is faster depends on the device and the library.
        streams = {2: partial(backend.assign, target, source), 3: partial(operator.iadd, target, source)}
        calls = max(1, 2**22 // size)
        bandwidth.append(
            (size, max(count * 4 * length / _best(backend, call, calls) for count, call in streams.items()))
        )
    side = 4096 if on_device else 384
    flops = {}
    for dtype in dtypes:
        matrix = backend.to_native(Tensor(dtype, np.full((side, side), _ONE.get(dtype, 1), BITS.get(dtype, dtype))))
        flops[dtype] = 2 * side**3 / _best(backend, partial(matrix.__matmul__, matrix), 1)
    return {"bandwidth": bandwidth, "flops": flops}


def _best(backend: Backend, call: Any, calls: int) -> float:
    clock = backend.clock(call, None, "warm")
    return min(clock.seconds(calls) for _ in range(_TRIES)) / calls
