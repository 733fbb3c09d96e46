"""Paddle's static programs. Reproducers hold this file's text, so it imports nothing of the probe."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper
from paddle.pir_utils import OldIrGuard

_guards = contextlib.ExitStack()


def switch(graph: str | None) -> None:
    """Puts the whole process into eager mode, or into static mode with the "pir" or the "legacy" graph."""
    _guards.close()
    if graph:
        paddle.enable_static()
        _guards.callback(paddle.disable_static)
    if graph == "legacy":
        _guards.enter_context(OldIrGuard())


def with_axis(op_type: str, x: Any, y: Any, axis: int) -> Any:
    """The legacy graph's op. The smaller operand comes with trailing 1s, for which `axis` stands here."""

    def stripped(operand: Any) -> Any:
        shape = list(operand.shape)
        while len(shape) > 1 and shape[-1] == 1:
            shape.pop()
        return operand if len(shape) == len(operand.shape) else paddle.reshape(operand, shape)

    if axis != -1:
        x, y = (stripped(x), y) if np.prod(x.shape) < np.prod(y.shape) else (x, stripped(y))
    builder = LayerHelper(op_type)
    result = builder.create_variable_for_type_inference(x.dtype)
    builder.append_op(type=op_type, inputs={"X": x, "Y": y}, outputs={"Out": result}, attrs={"axis": axis})
    return result


def listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def gradient_function(function: Callable[..., Any], count: int, wanted: Sequence[int]) -> Callable[..., Any]:
    """A function of the `count` inputs and then the upstream gradients, in either mode."""

    def gradients(*values: Any) -> Any:
        leaves = [values[index] for index in wanted]
        for leaf in leaves:
            leaf.stop_gradient = False
        pairs = zip(listed(function(*values[:count])), values[count:])
        tracked = [(y, g if g.dtype == y.dtype else g.astype(y.dtype)) for y, g in pairs if not y.stop_gradient]
        if not tracked:
            raise NotImplementedError("the result has no gradient")
        ends, seeds = map(list, zip(*tracked))
        return (paddle.grad if paddle.in_dynamic_mode() else paddle.static.gradients)(ends, leaves, seeds)

    return gradients


def build(function: Callable[..., Any], inputs: Sequence[Any], device: str) -> Callable[..., Any]:
    """Inputs and results are NumPy arrays, of uint16 for bfloat16."""
    fed = {index: f"x{index}" for index, each in enumerate(inputs) if isinstance(each, np.ndarray)}
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        variables = list(inputs)
        for index, name in fed.items():
            variables[index] = paddle.static.data(name, inputs[index].shape, inputs[index].dtype.name)
        results = listed(function(*variables))
    executor = paddle.static.Executor(paddle.IPUPlace() if device == "ipu" else device)
    executor.run(startup)
    fetched = results
    if device == "ipu":
        fetched = [result.name for result in results]
        halved = any(inputs[index].dtype == np.float16 for index in fed)
        program = for_ipu(program, list(fed.values()), fetched, halved)
    # The IPU has no 0-d tensors.
    scalars = [index for index, result in enumerate(results) if device == "ipu" and not result.shape]

    def run(*arrays: Any) -> Any:
        outputs = executor.run(program, {name: arrays[index] for index, name in fed.items()}, fetched)
        for index in scalars:
            outputs[index] = outputs[index].reshape(())
        return outputs

    return run


def for_ipu(program: Any, fed: list[str], fetched: list[str], halved: bool) -> Any:
    strategy = paddle.static.IpuStrategy()
    strategy.set_graph_config(is_training=False)
    if halved:  # its constants and parameters too
        strategy.set_precision_config(enable_fp16=True)
        amp = paddle.static.amp
        ops = amp.CustomOpLists()
        ops.unsupported_list = {"scale"}  # the default lists what a GPU has no float16 kernel for
        names = amp.cast_model_to_fp16(program, ops, use_fp16_guard=False)
        amp.cast_parameters_to_fp16(paddle.CPUPlace(), program, to_fp16_var_names=names)
    return paddle.static.IpuCompiledProgram(program, ipu_strategy=strategy).compile(fed, fetched)
