"""From a tensor expression to a TVM kernel. Reproducers hold this file's text, so it imports nothing of the probe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
from tvm import te


class Into(NamedTuple):
    """A result that goes into the caller's buffer, which is the last input, unless that is None."""

    out: Any
    result: Any


def traced(function: Callable[..., Any], inputs: Sequence[Any], target: Any) -> tuple[Any, list[Any]]:
    """What is to be compiled, and the results that it wants buffers for after its inputs."""
    symbols = [
        te.placeholder(each.shape, str(each.dtype), f"x{index}") if isinstance(each, tvm.runtime.Tensor) else each
        for index, each in enumerate(inputs)
    ]
    made = function(*symbols)
    has_buffer = isinstance(made, Into) and made.out is not None
    if isinstance(made, Into):
        symbols, made = symbols[:-1], made.result
    placeholders = [each for each in symbols if isinstance(each, te.Tensor)]
    if isinstance(made, tvm.tirx.PrimFunc):  # scheduled already
        return made, [made.buffer_map[each] for each in made.params[len(placeholders) :]]
    results = list(made) if isinstance(made, (tuple, list, tvm.ir.Array)) else [made]
    if not all(isinstance(each, te.Tensor) for each in results):
        raise TypeError(f"the result is {type(made).__name__}, not a tensor expression")
    results = [tvm.topi.identity(each) if any(map(each.same_as, placeholders)) else each for each in results]
    module = tvm.IRModule({"main": te.create_prim_func([*placeholders, *results])})
    if "gpu" in target.keys:
        with target:
            module = tvm.s_tir.transform.DefaultGPUSchedule()(module)
    return module, [] if has_buffer else results


def on_tensors(function: Callable[..., Any], earlier: Exception) -> Callable[..., Any]:
    def run(*values: Any) -> Any:
        try:
            return function(*values)
        except Exception as error:
            raise RuntimeError(f"{error!r} on tensors, and {earlier!r} on tensor expressions") from error

    return run


def build(
    function: Callable[..., Any], inputs: Sequence[Any], target: Any, device: Any, is_topi: bool = False
) -> Callable[..., Any]:
    """A user's function that cannot take tensor expressions is called on the tensors themselves."""
    try:
        module, results = traced(function, inputs, target)
    except Exception as error:
        if is_topi:
            raise
        return on_tensors(function, error)
    kernel = tvm.compile(module, target).jit().main
    buffers = [(tuple(map(int, each.shape)), str(each.dtype)) for each in results]
    passed = [index for index, each in enumerate(inputs) if isinstance(each, tvm.runtime.Tensor)]

    def run(*values: Any) -> Any:
        outputs = [tvm.runtime.empty(shape, dtype, device) for shape, dtype in buffers]
        kernel(*[values[index] for index in passed], *outputs)
        return outputs or values[-1]

    return run
