"""Making one case's calls and reading back what they did."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe import layouts
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.functions import Function, describe_error
from opgauge_runner.probe.wire import Message, Tensor

_COPIED_BELOW = 1 << 15  # bytes; small arrays compare fastest as copies


class Argument:
    """An operand on the device, and the means to see what a kernel did to it."""

    def __init__(self, backend: Backend, tensor: Tensor, layout: str, on_host: bool = False) -> None:
        """An operand `on_host` is a Python number, or with several elements a NumPy array."""
        self._backend, self._layout, self._on_host = backend, layout, on_host
        self._shape = tensor.data.shape
        if on_host:
            self.value = tensor.as_array().copy() if tensor.data.ndim else tensor.data.item()
            return
        if layout != "contiguous" and not backend.has_views:
            raise Unsupported("this framework has no strided arrays")
        self._before = Tensor(tensor.dtype, layouts.buffer_for(tensor, layout))
        self._buffer = backend.to_native(self._before)
        self.value = layouts.view(self._buffer, layout, self._shape)

    def dress(self, options: Message, position: int) -> Argument:
        if not self._on_host and ("format" in options or options.get("named")):
            storage_format = storage_format_of(options, position)
            dressed = self._backend.dressed(self.value, storage_format=storage_format, named=bool(options.get("named")))
            if self.value is self._buffer:
                self._buffer = dressed
            self.value = dressed
        return self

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
    return np.array_equal(np.ascontiguousarray(one).view(bits), other.view(bits))


def arguments_for(backend: Backend, call: Message, tensors: list[Tensor], draw: int) -> list[Argument]:
    options = call.get("options", {})
    arguments = []
    for position, ((_, layout, scalar), tensor) in enumerate(zip(call["operands"], tensors)):
        on_host = scalar or position == options.get("host_operand")
        argument = Argument(backend, Tensor(tensor.dtype, tensor.data[draw, ...]), layout, on_host)
        arguments.append(argument.dress(options, position))
    return arguments


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def upstream_for(
    backend: Backend, pool: Tensor, draw: int, outputs: list[Any], layout: str = "contiguous"
) -> list[Any]:
    """The pool's values, repeated to fill each output; each output starts one further on."""
    arrays = [np.resize(np.roll(pool.data[draw], -index), tuple(output.shape)) for index, output in enumerate(outputs)]
    return [Argument(backend, Tensor(pool.dtype, each), layouts.fitted(layout, each.shape)).value for each in arrays]


def run_call(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor]
) -> tuple[Message, list[Tensor]]:
    reply: Message = {"unscored": function.unscored} if function.unscored else {}
    try:
        with backend.fallbacks(function.call) as fallbacks:
            draws = [_one_draw(backend, function, call, tensors, draw, reply) for draw in range(call["draws"])]
    except AttributeError as error:
        if not function.is_kernel and str(error).startswith(("module ", "type object ")):
            raise Unsupported(f"not in this release: {error}") from None
        raise
    except TypeError as error:
        if not function.is_kernel and "keyword argument 'out'" in str(error):
            raise Unsupported(f"{call['op']} has no out form here") from None
        # Compiled extensions have no signature to ask.
        if function.is_kernel and call["keywords"] and any(sign in str(error) for sign in _NO_SUCH_KEYWORD):
            raise Unsupported(f"the kernel does not take {', '.join(call['keywords'])}") from None
        if "host_operand" in call["options"]:
            raise Unsupported(f"a NumPy array is not taken as an operand: {describe_error(error)}") from None
        raise
    outputs = [Tensor(each[0].dtype, _stacked([one.data for one in each])) for each in zip(*draws)]
    if not function.is_kernel:
        backend.check_native_result(call, outputs)
    reply |= {"fallback": "; ".join(dict.fromkeys(fallbacks))} if fallbacks else {}
    return reply, with_wide_indices(backend, call, outputs)


def with_wide_indices(backend: Backend, call: Message, outputs: list[Tensor]) -> list[Tensor]:
    if not backend.narrow_indices or call["gradient"]:
        return outputs
    kinds = chain(call["result"], repeat(call["result"][-1]))
    return [_as_index(output) if kind == "index" else output for output, kind in zip(outputs, kinds)]


def _as_index(output: Tensor) -> Tensor:
    return Tensor("int64", output.data.astype(np.int64)) if output.dtype == "int32" else output


_NO_SUCH_KEYWORD = ("takes no keyword", "unexpected keyword", "invalid keyword", "incompatible function arguments")


def _stacked(arrays: list[Any]) -> Any:
    return np.array(arrays) if len(arrays) > 1 else arrays[0][None]


def _one_draw(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor], draw: int, reply: Message
) -> list[Tensor]:
    arguments = arguments_for(backend, call, tensors, draw)
    values = [argument.value for argument in arguments]
    written, reads_result = None, call["options"].get("reads_result")
    if call["gradient"]:
        outputs, backward = backend.differentiate(function.call, values, call["gradient"])
        results = backward(upstream_for(backend, tensors[-1], draw, outputs, call["upstream_layout"]))
    elif function.form == "out":
        written = _out_buffer(backend, function, call, tensors, draw).dress(call["options"], 0)
        result = function.call(*values, written.value)
        results = [result if reads_result else written.value]
    elif function.form == "inplace":
        written = arguments[0]
        result = function.call(*values)
        # An augmented operator may rebind its name instead of writing, as Python allows.
        results = [result if reads_result or call["form"] == "augmented" else written.value]
    else:
        results = as_list(function.call(*values))
    backend.synchronize()
    for index, argument in enumerate(arguments):
        if argument is not written and argument.changed():
            reply["mutation"] = f"input {index} was changed"
    if written is not None and written.changed(only_gaps=True):
        reply["mutation"] = "memory between the output's elements was written"
    # A kernel may hand out the same buffer on every call.
    return [Tensor(dtype, data.copy() if call["draws"] > 1 else data) for dtype, data in map(backend.to_numpy, results)]


def _out_buffer(backend: Backend, function: Function, call: Message, tensors: list[Tensor], draw: int) -> Argument:
    values = [argument.value for argument in arguments_for(backend, call, tensors, draw)]
    dtype, data = backend.to_numpy(as_list(function.call(*values, None))[0])
    shape, layout = out_arrangement(call["options"], call["out_layout"], data.shape)
    if (shape != data.shape or call["out_layout"] == "resized") and (function.is_kernel or not backend.resizes_out):
        raise Unsupported("out= is not resized here")
    if "out_fill" in call["options"]:
        start = Tensor(dtype, np.empty(shape, data.dtype))
        start.as_array()[...] = call["options"]["out_fill"]
    elif dtype == "bool" and shape == data.shape:
        start = Tensor(dtype, np.asarray(~data))
    else:
        start = Tensor(dtype, layouts.poison(dtype, data, shape))
    return Argument(backend, start, layout)


def out_arrangement(options: Mapping[str, Any], layout: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
    """The shape and the layout that an out= buffer starts with, for a result of that shape."""
    if layout == "resized" or "out_shape" in options:
        return tuple(options.get("out_shape", (0,))), "contiguous"
    return shape, layouts.fitted(layout, shape)
