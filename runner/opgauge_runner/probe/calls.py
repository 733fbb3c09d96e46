"""Making one case's calls and reading back what they did."""

from __future__ import annotations

from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from opgauge_runner.probe import layouts
from opgauge_runner.probe.after_calls import Kept, after_backward, changed_input
from opgauge_runner.probe.arguments import Argument, arguments_for, as_list, out_arrangement, upstream_arguments
from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.functions import Function, describe_error
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.huge import run_huge
from opgauge_runner.probe.untrusted import Shortcut
from opgauge_runner.probe.wire import Message, Tensor


def run_call(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor]
) -> tuple[Message, list[Tensor]]:
    reply: Message = {"unscored": function.unscored} if function.unscored else {}
    try:
        with backend.fallbacks(function.call) as fallbacks:
            draws = _Calls(backend, function, call, tensors, reply).draws()
    except Shortcut as shortcut:
        return {"mutation": str(shortcut)}, []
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


class _Calls:
    """Those of one case. What they do beside giving results goes into the reply."""

    def __init__(
        self, backend: Backend, function: Function, call: Message, tensors: list[Tensor], reply: Message
    ) -> None:
        self._backend, self._function, self._call, self._tensors, self._reply = backend, function, call, tensors, reply

    def draws(self) -> list[list[Tensor]]:
        backend, call = self._backend, self._call
        if "rows" in call["options"]:
            return [run_huge(backend, self._function.call, call, self._tensors)]
        # Guards cost more than a small call does, and each draw would meet them alike.
        first = self._draw(0, backend.guards(call, self._function.is_kernel))
        draws = [first.copies]
        for draw in range(1, call["draws"]):
            draws.append(self._draw(draw, None).copies)
            if draw == 1 and first.changed():
                self._fault("overwrites the output of an earlier call: the two share memory")
        return draws

    def _fault(self, fault: str | None) -> None:
        if fault:
            self._reply.setdefault("mutation", fault)

    def _draw(self, draw: int, given: Guards | None) -> Kept:
        backend, function, call, guards = self._backend, self._function, self._call, given or Guards()
        arguments = arguments_for(backend, call, self._tensors, draw, given)
        values = [argument.value for argument in arguments]
        written = arguments[0] if function.form == "inplace" and not call["gradient"] else None
        if call["gradient"]:
            results = self._gradients(values, draw, guards)
        else:
            if function.form == "out":
                written = _out_buffer(backend, function, call, self._tensors, draw, guards).dress(call["options"], 0)
                values.append(written.value)
            with guards.allocations():
                result = function.call(*values)
            backend.synchronize()
            results = Kept(backend, self._results(result, written))
        self._fault(changed_input(arguments, written))
        self._fault(guards.damage())
        return results

    def _results(self, result: Any, written: Argument | None) -> list[Any]:
        call = self._call
        if written is None:
            if isinstance(result, (tuple, list)) and len(result) == 1 and not call.get("signature"):
                self._reply["wrapped"] = True
            return as_list(result)
        # An augmented operator may rebind its name instead of writing, as Python allows.
        return [result if call["options"].get("reads_result") or call["form"] == "augmented" else written.value]

    def _gradients(self, values: list[Any], draw: int, guards: Guards) -> Kept:
        backend, call = self._backend, self._call
        with guards.allocations():
            outputs, backward = backend.differentiate(self._function.call, values, call["gradient"])
        backend.synchronize()
        forward = Kept(backend, outputs)
        upstream = upstream_arguments(backend, self._tensors[-1], draw, outputs, call["upstream_layout"])
        with guards.allocations():
            results = backward([each.value for each in upstream])
        backend.synchronize()
        gradients = Kept(backend, results)
        fault, unchecked = after_backward(backend, backward, upstream, forward, gradients)
        self._fault(fault)
        if unchecked:
            self._reply["unscored"] = {**self._function.unscored, "second backward": unchecked}
        return gradients


def _out_buffer(
    backend: Backend, function: Function, call: Message, tensors: list[Tensor], draw: int, guards: Guards
) -> Argument:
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
    return Argument(backend, start, layout, guard=partial(guards.around, name="out=") if shape == data.shape else None)
