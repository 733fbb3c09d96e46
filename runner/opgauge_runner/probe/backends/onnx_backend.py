"""ONNX Runtime: each op as a graph of one node, on a chosen execution provider."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import onnx
import onnxruntime

from opgauge.calls.call import Call
from opgauge.calls.results import Tensor
from opgauge_runner.probe import devices
from opgauge_runner.probe.backends import numpy_backend, onnx_graphs
from opgauge_runner.probe.backends.base import BadOption, Unsupported
from opgauge_runner.probe.backends.onnx_entries import ENTRIES
from opgauge_runner.probe.backends.staging import Built, Runnable, StagingBackend, source_of

_SUFFIX = "ExecutionProvider"
_TAKE_OTHER_DTYPES = ("where", "take", "embedding", "cross_entropy", "masked_attention")
_IN_MODE = """

def in_mode(function, mode):
    return lambda *arrays: build(function, arrays, **{settings})[0](*arrays)
"""


class OnnxBackend(StagingBackend):
    dtypes = ("float32", "float64", "float16", "bfloat16", "int8", "int16", "int32", "int64", "uint8", "bool")
    has_operators = False
    has_views = False  # a session packs what it is given
    default_options: ClassVar = {"provider": None, "opset": None}
    imports: ClassVar = {"np": "import numpy as np"}
    helpers: ClassVar = {name: getattr(onnx_graphs, name) for name in ("node", "ints", "like", "element_type")}
    entries = ENTRIES

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(device, threads, options)
        kind, _, index = device.partition(":")
        installed = {name.removesuffix(_SUFFIX).lower(): name for name in onnxruntime.get_available_providers()}
        wanted = str(self.options["provider"] or kind)
        provider = installed.get(wanted.lower().removesuffix(_SUFFIX.lower()))
        if provider is None:
            problem = f"this onnxruntime has no provider {wanted}, only {', '.join(installed.values())}"
            raise BadOption(problem) if self.options["provider"] else RuntimeError(problem)
        opset = self.options["opset"] and self.chosen("opset", *range(18, onnx.defs.onnx_opset_version() + 1))
        self._settings = {"opset": opset, "provider": provider, "threads": threads, "device_id": int(index or 0)}

    def to_native(self, tensor: Tensor) -> Any:
        return tensor.as_array().copy()

    def to_numpy(self, value: Any) -> Tensor:
        return Tensor.of(value)

    def build(self, function: Runnable, inputs: Sequence[Any]) -> Built:
        return onnx_graphs.build(function, inputs, **self._settings)

    def script(self) -> str:
        return f"{source_of(onnx_graphs)}\n{numpy_backend.SCRIPT}{_IN_MODE.format(settings=self._settings)}"

    def software(self) -> dict[str, str]:
        versions = {"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__}
        return versions | {f"onnx {name}": str(self._settings[name]) for name in self.options if self._settings[name]}

    def accelerator(self) -> str | None:
        provider, index = str(self._settings["provider"]).removesuffix(_SUFFIX), int(str(self._settings["device_id"]))
        if provider in ("CUDA", "Tensorrt") and index < len(models := devices.nvidia_models()):
            return f"{models[index]} ({provider})"
        return None if self.device == "cpu" else provider

    def framework_call(self, call: Call, names: list[str]) -> tuple[list[str], str, str, dict[str, str]]:
        found = super().framework_call(call, names)
        if len({each.dtype for each in call.operands}) > 1 and call.op not in _TAKE_OTHER_DTYPES:
            raise Unsupported("ONNX does not promote dtypes")
        return found
