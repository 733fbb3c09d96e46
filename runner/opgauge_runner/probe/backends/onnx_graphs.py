"""One-node ONNX graphs and their sessions. Reproducers hold this file's text, so it imports nothing of the probe."""

from __future__ import annotations

import ctypes
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FIRST_OPSET = 20
CPU = "CPUExecutionProvider"
# NumPy has no such dtypes, so the runtime takes and gives them only as bits.
NARROW_TYPES = {"bfloat16": 16, "float8_e4m3fn": 17, "float8_e5m2": 19}
NO_KERNEL = ("NOT_IMPLEMENTED", "Type Error", "is under development", "No Op registered", "has unsupported type",
             "is not supported", "Unsupported model IR version")  # fmt: skip


class Node(NamedTuple):
    op_type: str
    inputs: tuple[Any, ...]  # the call's own arrays, or reshapes of them; any other is a constant, and None is left out
    attributes: dict[str, Any]
    outputs: Sequence[bool]  # which of the node's outputs are results


def node(op_type: str, *inputs: Any, outputs: Sequence[bool] = (True,), **attributes: Any) -> Node:
    return Node(op_type, inputs, {name: value for name, value in attributes.items() if value is not None}, outputs)


def ints(values: Any) -> Any:
    return None if values is None else np.array(values, np.int64, ndmin=1)


def like(array: Any, value: Any) -> Any:
    return None if value is None else np.array(value, array.dtype)


def element_type(dtype: Any) -> int:
    return NARROW_TYPES.get(str(dtype)) or int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def as_fed(one: Node, arrays: Sequence[Any]) -> list[Any]:
    return [next((each for each in one.inputs if getattr(each, "base", None) is array), array) for array in arrays]


def graph_of(one: Node, arrays: Sequence[Any]) -> Any:
    names = {id(array): f"x{index}" for index, array in enumerate(arrays)}
    inputs = [helper.make_tensor_value_info(names[id(each)], element_type(each.dtype), each.shape) for each in arrays]
    constants: list[Any] = []
    for each in one.inputs:
        if each is not None and id(each) not in names:
            names[id(each)] = f"constant{len(constants)}"
            narrow = NARROW_TYPES.get(str(each.dtype))
            constants.append(numpy_helper.from_array(each.view(f"u{each.itemsize}") if narrow else each))
            constants[-1].name, constants[-1].data_type = names[id(each)], element_type(each.dtype)
    outputs = [f"y{index}" for index in range(len(one.outputs))]
    only = helper.make_node(one.op_type, [names.get(id(each), "") for each in one.inputs], outputs, **one.attributes)
    results = [helper.make_empty_tensor_value_info(y) for y, wanted in zip(outputs, one.outputs) if wanted]
    return helper.make_graph([only], one.op_type, inputs, results, constants)


@cache
def opsets_of(op_type: str) -> list[int]:
    schemas = [each for each in onnx.defs.get_all_schemas_with_history() if (each.name, each.domain) == (op_type, "")]
    return sorted({max(schema.since_version, FIRST_OPSET) for schema in schemas})


def models_of(one: Node, arrays: Sequence[Any], opset: int | None) -> Iterator[Any]:
    """In each version of the op that the installed onnx knows: a later one may be the first with the dtype."""
    for version in [opset] if opset else opsets_of(one.op_type):
        imports = [helper.make_opsetid("", version)]
        ir_version = helper.find_min_ir_version_for(imports)
        yield helper.make_model(graph_of(one, arrays), opset_imports=imports, ir_version=ir_version)


def load(model: Any, provider: str, threads: int, device_id: int) -> tuple[Any, str | None]:
    """A session, and what it runs instead if that is not the model's own nodes on this provider."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    encoded = model.SerializeToString()
    if provider != CPU:
        providers = [(provider, {"device_id": device_id} if device_id else {})]
        lenient = onnxruntime.InferenceSession(encoded, options, providers)
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        try:
            strict = onnxruntime.InferenceSession(encoded, options, providers, enable_fallback=False)
        except Exception:  # the same model has just loaded with the CPU's help
            return lenient, f"{provider} has no kernel for it; it ran on the CPU"
        return strict, None if provider in strict.get_providers() else f"{provider} did not start; it ran on the CPU"
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "loaded.onnx"))
        session = onnxruntime.InferenceSession(encoded, options, [CPU])
        loaded = [each.op_type for each in onnx.load(options.optimized_model_filepath).graph.node]
    asked = [each.op_type for each in model.graph.node]
    rewritten = len(loaded) > len(asked) or set(loaded) - set(asked)
    return session, f"no kernel for this dtype; it ran as {', '.join(loaded)}" if rewritten else None


def runner(session: Any) -> Callable[..., Any]:
    names = [each.name for each in session.get_inputs()]
    types = [each.type for each in (*session.get_inputs(), *session.get_outputs())]
    if not any("bfloat" in each or "float8" in each for each in types):
        return lambda *arrays: session.run(None, dict(zip(names, arrays)))

    def by_bits(*arrays: Any) -> list[Any]:
        packed = [np.array(array, order="C") for array in arrays]
        results = session.run_with_ort_values(None, dict(zip(names, map(ort_value, packed))))
        return [array_from(value) for value in results]

    return by_bits


def ort_value(array: Any) -> Any:
    if narrow := NARROW_TYPES.get(str(array.dtype)):
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"u{array.itemsize}"), narrow)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def array_from(value: Any) -> Any:
    name = next((name for name, number in NARROW_TYPES.items() if number == value.element_type()), None)
    if name is None:
        return value.numpy().copy()
    import ml_dtypes

    array = np.empty(value.shape(), getattr(ml_dtypes, name))
    ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def build(
    function: Callable[..., Any], arrays: Sequence[Any], opset: int | None, **settings: Any
) -> tuple[Callable[..., Any], str | None]:
    """A function may give a node or a model for these inputs, to be run here, or else run its own session."""
    trial = [each.copy() if isinstance(each, np.ndarray) else each for each in arrays]
    made = function(*trial)
    if not isinstance(made, (Node, onnx.ModelProto)):
        return function, None
    fed = as_fed(made, trial) if isinstance(made, Node) else trial
    reasons = []
    for model in models_of(made, fed, opset) if isinstance(made, Node) else [made]:
        try:
            session, fallback = load(model, **settings)
        except Exception as error:
            if not any(sign in str(error) for sign in NO_KERNEL):
                raise
            reasons.append(str(error).rpartition(" : ")[2])
        else:
            run = runner(session)
            if all(one is other for one, other in zip(fed, trial)):
                return run, fallback
            return lambda *given: run(*(x.reshape(y.shape) for x, y in zip(given, fed))), fallback  # noqa: B023
    raise NotImplementedError(reasons[0] if reasons else f"onnx {onnx.__version__} has no {made.op_type}")
