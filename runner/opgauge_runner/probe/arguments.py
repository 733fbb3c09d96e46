"""A case's operands on the device, laid out as the case says."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge.calls import layouts
from opgauge.calls.call import Call, Keywords
from opgauge.calls.results import Tensor
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.guards import Guards

Guard = Callable[[Any], Any]
_COPIED_BELOW = 1 << 15  # bytes; small arrays compare fastest as copies


class Placed:
    """An operand on the device, and the means to see what a kernel did to it."""

    def __init__(
        self, backend: Backend, tensor: Tensor, layout: str, on_host: bool = False, guard: Guard | None = None
    ) -> None:
        """An operand `on_host` is a Python number, or with several elements a NumPy array."""
        self._backend, self._layout, self._on_host = backend, layout, on_host
        self._shape = tensor.data.shape
        if on_host:
            self.value = tensor.as_array().copy() if tensor.data.ndim else tensor.data.item()
            return
        if layout != "contiguous" and not backend.has_views:
            raise Unsupported("this framework has no strided arrays")
        self._before = Tensor(tensor.dtype, layouts.buffer_for(tensor, layout))
        self._buffer = guard(backend.to_native(self._before)) if guard else backend.to_native(self._before)
        self.value = layouts.view(self._buffer, layout, self._shape)
        self._version = getattr(self.value, "_version", 0)

    def dress(self, options: Keywords, position: int) -> Placed:
        if not self._on_host and ("format" in options or options.get("named")):
            storage_format = storage_format_of(options, position)
            dressed = self._backend.dressed(self.value, storage_format=storage_format, named=bool(options.get("named")))
            if self.value is self._buffer:
                self._buffer = dressed
            self.value = dressed
        return self

    def was_written(self) -> bool:
        """As far as the framework counts writes, whether or not they changed anything."""
        return not self._on_host and getattr(self.value, "_version", 0) != self._version

    def changed(self, *, only_gaps: bool = False) -> bool:
        if self._on_host or (only_gaps and self._layout == "contiguous"):
            return False
        dtype, now = self._backend.to_numpy(self._buffer)
        if dtype != self._before.dtype:  # a device may hold indices in fewer bits
            now = now.astype(self._before.data.dtype)
        if only_gaps:
            now = now.copy()
            before = layouts.view(self._before.data, self._layout, self._shape)
            layouts.view(now, self._layout, self._shape)[...] = before
        return not same_bits(now, self._before.data)


def storage_format_of(options: Mapping[str, Any], position: int) -> int | None:
    formats = options.get("format")
    return formats[position] if isinstance(formats, (list, tuple)) else formats


def same_bits(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape or one.nbytes < _COPIED_BELOW:
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    bits = f"u{min(one.itemsize, 8)}"
    return np.array_equal(np.ascontiguousarray(one).view(bits), np.ascontiguousarray(other).view(bits))


def arguments_for(
    backend: Backend, call: Call, tensors: Sequence[Tensor], draw: int, guards: Guards | None = None
) -> list[Placed]:
    options = call.options
    arguments = []
    for position, ((_, _, layout, scalar), tensor) in enumerate(zip(call.operands, tensors)):
        on_host = scalar or position == options.get("host_operand")
        guard = partial(guards.around, name=call.names[position]) if guards else None
        argument = Placed(backend, Tensor(tensor.dtype, tensor.data[draw, ...]), layout, on_host, guard)
        arguments.append(argument.dress(options, position))
    return arguments


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def upstream_arguments(backend: Backend, pool: Tensor, draw: int, outputs: list[Any], layout: str) -> list[Placed]:
    """The pool's values, repeated to fill each output; each output starts one further on."""
    arrays = [np.resize(np.roll(pool.data[draw], -index), tuple(output.shape)) for index, output in enumerate(outputs)]
    return [Placed(backend, Tensor(pool.dtype, each), layouts.fitted(layout, each.shape)) for each in arrays]


def upstream_for(
    backend: Backend, pool: Tensor, draw: int, outputs: list[Any], layout: str = "contiguous"
) -> list[Any]:
    return [each.value for each in upstream_arguments(backend, pool, draw, outputs, layout)]


def out_arrangement(options: Mapping[str, Any], layout: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
    """The shape and the layout that an out= buffer starts with, for a result of that shape."""
    if layout == "resized" or "out_shape" in options:
        return tuple(options.get("out_shape", (0,))), "contiguous"
    return shape, layouts.fitted(layout, shape)
