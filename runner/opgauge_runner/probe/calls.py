"""Making one case's calls and reading back what they did."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opgauge_runner.probe import layouts
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.functions import Function
from opgauge_runner.probe.wire import Message, Tensor

_COPIED_BELOW = 1 << 15  # bytes; small arrays compare fastest as copies


class Argument:
    """An operand on the device, and the means to see what a kernel did to it."""

    def __init__(self, backend: Backend, tensor: Tensor, layout: str, scalar: bool = False) -> None:
        self._backend, self._layout, self._scalar = backend, layout, scalar
        if scalar:
            self.value = tensor.data.item()
            return
        self._before = Tensor(tensor.dtype, layouts.buffer_for(tensor, layout))
        self._buffer = backend.to_native(self._before)
        self.value = layouts.view(self._buffer, layout)

    def changed(self, *, only_gaps: bool = False) -> bool:
        if self._scalar or (only_gaps and not layouts.view_source(self._layout)):
            return False
        now = self._backend.to_numpy(self._buffer).data
        if only_gaps:
            now = now.copy()
            layouts.view(now, self._layout)[...] = layouts.view(self._before.data, self._layout)
        return not _same_bits(now, self._before.data)


def _same_bits(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape != other.shape or one.nbytes < _COPIED_BELOW:
        return one.shape == other.shape and one.tobytes() == other.tobytes()
    bits = f"u{min(one.itemsize, 8)}"
    return np.array_equal(np.ascontiguousarray(one).view(bits), other.view(bits))


def arguments_for(backend: Backend, call: Message, tensors: list[Tensor], draw: int) -> list[Argument]:
    return [
        Argument(backend, Tensor(tensor.dtype, tensor.data[draw, ...]), layout, scalar)
        for (_, layout, scalar), tensor in zip(call["operands"], tensors, strict=False)
    ]


def as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def upstream_for(backend: Backend, pool: Tensor, draw: int, outputs: list[Any]) -> list[Any]:
    """The pool's values, repeated to fill each output; each output starts one further on."""
    return [
        backend.to_native(Tensor(pool.dtype, np.resize(np.roll(pool.data[draw], -index), tuple(output.shape))))
        for index, output in enumerate(outputs)
    ]


def run_call(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor]
) -> tuple[Message, list[Tensor]]:
    reply: Message = {"unscored": function.unscored} if function.unscored else {}
    try:
        draws = [_one_draw(backend, function, call, tensors, draw, reply) for draw in range(call["draws"])]
    except TypeError as error:
        # Compiled extensions have no signature to ask.
        if function.is_kernel and call["keywords"] and any(sign in str(error) for sign in _NO_SUCH_KEYWORD):
            raise Unsupported(f"the kernel does not take {', '.join(call['keywords'])}") from None
        raise
    outputs = [Tensor(each[0].dtype, _stacked([one.data for one in each])) for each in zip(*draws, strict=True)]
    if not function.is_kernel:
        backend.check_native_result(call, outputs)
    return reply, outputs


_NO_SUCH_KEYWORD = ("takes no keyword", "unexpected keyword", "invalid keyword", "incompatible function arguments")


def _stacked(arrays: list[Any]) -> Any:
    return np.array(arrays) if len(arrays) > 1 else arrays[0][None]


def _one_draw(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor], draw: int, reply: Message
) -> list[Tensor]:
    arguments = arguments_for(backend, call, tensors, draw)
    values = [argument.value for argument in arguments]
    written = None
    if call["gradient"]:
        outputs, backward = backend.differentiate(function.call, values, call["gradient"])
        results = backward(upstream_for(backend, tensors[-1], draw, outputs))
    elif function.form == "out":
        written = _poisoned_buffer(backend, function, call, tensors, draw)
        function.call(*values, written.value)
        results = [written.value]
    elif function.form == "inplace":
        written = arguments[0]
        result = function.call(*values)
        # An augmented operator may rebind its name instead of writing, as Python allows.
        results = [result if call["form"] == "augmented" else written.value]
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


def _poisoned_buffer(backend: Backend, function: Function, call: Message, tensors: list[Tensor], draw: int) -> Argument:
    values = [argument.value for argument in arguments_for(backend, call, tensors, draw)]
    dtype, data = backend.to_numpy(as_list(function.call(*values, None))[0])
    layout = call["out_layout"]
    if layout == "resized":
        if function.is_kernel or not backend.resizes_out:
            raise Unsupported("out= is not resized here")
        return Argument(backend, Tensor(dtype, np.empty(0, data.dtype)), "contiguous")
    if data.ndim < (2 if layout == "transposed" else 1):
        layout = "contiguous"
    poisoned = np.asarray(~data) if dtype == "bool" else layouts.poison(dtype, data, data.shape)
    return Argument(backend, Tensor(dtype, poisoned), layout)
