"""What a call leaves behind, beside its result. Each fault is worded as "its kind: the particulars"."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe.arguments import Argument, same_bits
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.wire import Tensor

_EPS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "complex64": 2.0**-23}


class Kept:
    """Results, held as a caller would hold them, with a copy of what they were."""

    def __init__(self, backend: Backend, results: Sequence[Any]) -> None:
        self._backend, self._results = backend, results
        self.copies = [Tensor(dtype, data.copy()) for dtype, data in map(backend.to_numpy, results)]

    def changed(self) -> bool:
        now = map(self._backend.to_numpy, self._results)
        return not all(same_bits(tensor.data, copy.data) for tensor, copy in zip(now, self.copies))


def changed_input(arguments: Sequence[Argument], written: Argument | None) -> str | None:
    if written is not None and written.changed(only_gaps=True):
        return "memory between the output's elements was written"
    changed = [index for index, each in enumerate(arguments) if each is not written and each.changed()]
    return f"input {changed[-1]} was changed" if changed else None


def after_backward(
    backend: Backend,
    backward: Callable[[list[Any]], list[Any]],
    upstream: Sequence[Argument],
    outputs: Kept,
    first: Kept,
) -> tuple[str | None, str | None]:
    """A fault, and what could not be checked."""
    if any(each.changed() for each in upstream):
        return "changes its upstream gradient: autograd may hand the same tensor to other nodes", None
    if outputs.changed():
        return "changes its output in the backward pass: other nodes may have saved it", None
    try:
        second = [backend.to_numpy(each) for each in backward([each.value for each in upstream])]
    except Exception as error:
        if "modified by an inplace operation" in str(error):
            return "changes a saved tensor in the backward pass: a second backward pass raises", None
        return None, f"a second backward pass could not be checked, as it raises {type(error).__name__}"
    if any(differs(*pair) for pair in zip(first.copies, second)):
        return "gives another gradient on a second backward pass: the first has changed what it saved", None
    return None, None


def differs(one: Tensor, other: Tensor) -> bool:
    """By far more than the order of atomic additions explains."""
    if same_bits(one.data, other.data):
        return False
    if one.data.shape != other.data.shape:
        return True
    return distance(one, other) ** 2 > _EPS.get(one.dtype, 2.0**-52)


def distance(one: Tensor, other: Tensor) -> float:
    """Relative, over the whole; infinite where more than a few values are of another kind."""
    first, second = _numbers(one), _numbers(other)
    finite = np.isfinite(first) & np.isfinite(second)
    if 100 * np.count_nonzero(np.isfinite(first) != np.isfinite(second)) > first.size:
        return float("inf")
    size = np.abs(first[finite]).max(initial=0) or 1
    gap, whole = (np.linalg.norm(each[finite] / size) for each in (first - second, first))
    return float(gap / max(float(whole), 1))


def _numbers(tensor: Tensor) -> NDArray[Any]:
    data = (tensor.data.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "bfloat16" else tensor.data
    return np.asarray(data, complex if data.dtype.kind == "c" else float)
