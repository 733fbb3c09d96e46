"""PaddlePaddle, eager and static, and on Graphcore's IPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import paddle

from opgauge.calls.call import Call
from opgauge.calls.results import BITS, Tensor
from opgauge_runner.probe.backends import paddle_programs
from opgauge_runner.probe.backends.base import Unsupported
from opgauge_runner.probe.backends.paddle_entries import ENTRIES, LEGACY_OPS
from opgauge_runner.probe.backends.staging import Built, Runnable, StagingBackend, source_of

_UNSUPPORTED = ("is not registered", "The data type of", "Check data type error", "Unsupported dtype",
                "unsupported data type", "Type promotion only support", "does not have kernel", "(Unimplemented)",
                "has no grad op", "Leaf Var", "The type of data we are trying to retrieve")  # fmt: skip
_IPU_DTYPES = ("float32", "float16", "int32", "bool")
_WRITING_FORMS = ("out", "inplace", "augmented")
_FALLBACK_FLAG = "FLAGS_enable_api_kernel_fallback"
_SCRIPT = """

def to_native(array, dtype):
    bits = (array.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16) if dtype == "bfloat16" else None
    array = np.array(array.astype(dtype) if bits is None else bits)
    return paddle.to_tensor(array) if paddle.in_dynamic_mode() else array


def to_numpy(value):
    array = value.numpy() if isinstance(value, paddle.Tensor) else value
    if array.dtype == np.uint16:
        return np.array(array.astype(np.uint32) << 16).view(np.float32), "bfloat16"
    return array, array.dtype.name


def in_mode(function, mode):
    if mode == "eager":
        return function
    switch("legacy" if "with_axis" in function.__code__.co_names else "{graph}")
    static = lambda *inputs: build(function, inputs, "{device}")(*inputs)
    static.function = function
    return static


def gradients(function, inputs, wanted, upstream):
    seeds = [upstream(index, output.shape) for index, output in enumerate(listed(function(*inputs)))]
    backward = gradient_function(getattr(function, "function", function), len(inputs), wanted)
    values = [*inputs, *seeds]
    return (backward if paddle.in_dynamic_mode() else build(backward, values, "{device}"))(*values)


paddle.set_device("{device}")
"""


class PaddleBackend(StagingBackend):
    dtypes = ("float32", "float64", "float16", "bfloat16", "complex64", "complex128",
              "int8", "int16", "int32", "int64", "uint8", "bool")  # fmt: skip
    modes = ("eager", "static")
    has_gradients = True
    default_options: ClassVar = {"graph": "pir"}
    imports: ClassVar = {"paddle": "import paddle", "F": "import paddle\nimport paddle.nn.functional as F"}
    helpers: ClassVar = {"with_axis": paddle_programs.with_axis}
    entries = ENTRIES

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(device, threads, options)
        self._place = device.replace("cuda", "gpu")
        self._on_ipu = device == "ipu"
        if self._on_ipu and not paddle.is_compiled_with_ipu():
            raise RuntimeError(f"paddle {paddle.__version__} was built without IPU support (WITH_IPU=ON)")
        self.holds_one_build = self._on_ipu  # Paddle runs the graph compiled last, whichever is asked for
        self._static_graph = "legacy" if self._on_ipu else self.chosen("graph", "pir", "legacy")
        self._graph: str | None = None  # of the present case
        self._fell_back = False
        paddle.set_device(self._place)
        paddle.base.core.set_num_threads(threads)

    @classmethod
    def survives_fork(cls, device: str) -> bool:
        return device.partition(":")[0] not in ("gpu", "cuda")  # importing Paddle has initialised CUDA

    def lacks(self, mode: str) -> list[str]:
        return ["strides", *_WRITING_FORMS] if mode == "static" else []

    def begin(self, call: Call) -> None:
        static = call.mode == "static"
        if self._on_ipu and not static:
            raise Unsupported("the IPU runs only static graphs; give the suite 'modes: [static]'")
        if self._on_ipu and (call.gradient or call.dtype not in _IPU_DTYPES):
            raise Unsupported(f"the IPU has no {'gradient of one op' if call.gradient else call.dtype}")
        if static and (call.form in _WRITING_FORMS or "host_operand" in call.options):
            raise Unsupported("a static graph only takes tensors and returns new ones")
        if any(dtype in BITS and dtype != "bfloat16" for dtype in (call.dtype, call.keywords.get("dtype"))):
            raise Unsupported("Paddle's float8 tensors cannot be read back")
        graph = ("legacy" if "legacy_axis" in call.options else self._static_graph) if static else None
        if graph != self._graph:
            paddle_programs.switch(graph)
        self._graph, self.has_views = graph, not static

    def framework_call(self, call: Call, names: list[str]) -> tuple[list[str], str, str, dict[str, str]]:
        tensors_only = not any(each.scalar for each in call.operands)
        if self._graph == "legacy" and call.op in LEGACY_OPS and call.form == "plain" and tensors_only:
            axis = call.options.get("legacy_axis", -1)
            return [], f"with_axis('elementwise_{LEGACY_OPS[call.op]}', x, y, {axis})", "plain", {}
        return super().framework_call(call, names)

    def to_native(self, tensor: Tensor) -> Any:
        # Paddle takes uint16 for bfloat16, which is how it travels anyway.
        return tensor.data.copy() if self._graph else paddle.to_tensor(tensor.data)

    def to_numpy(self, value: Any) -> Tensor:
        if not isinstance(value, np.ndarray if self._graph else paddle.Tensor):
            raise TypeError(f"the result is {type(value).__name__}, not a tensor")
        array = value if isinstance(value, np.ndarray) else value.numpy()
        return Tensor("bfloat16", array) if array.dtype == np.uint16 else Tensor.of(array)

    def build(self, function: Runnable, inputs: Sequence[Any]) -> Built:
        return paddle_programs.build(function, inputs, self._place), None

    def in_mode(self, function: Runnable, mode: str) -> Runnable:
        if mode == "static":
            return super().in_mode(function, mode)
        return function if self.device == "cpu" else self._noticing_fallbacks(function)

    def _noticing_fallbacks(self, function: Runnable) -> Runnable:
        """Paddle runs a missing kernel on the CPU without a word, unless a flag makes that an error."""
        paddle.set_flags({_FALLBACK_FLAG: False})
        self._fell_back = False

        def call(*inputs: Any) -> Any:
            try:
                return function(*inputs)
            except RuntimeError as error:
                if self._fell_back or "NotFound" not in str(error):
                    raise
            paddle.set_flags({_FALLBACK_FLAG: True})
            self._fell_back = True
            return function(*inputs)

        return call

    @contextlib.contextmanager
    def fallbacks(self, function: Runnable) -> Iterator[list[str]]:
        found: list[str] = []
        yield found
        if self._fell_back and not self._graph:
            found.append(f"{self.device} has no kernel for it; it ran on the CPU")

    def differentiate(self, function: Any, inputs: list[Any], wanted: list[int]) -> tuple[list[Any], Runnable]:
        if self._graph:
            backward = self.in_mode(paddle_programs.gradient_function(function.function, len(inputs), wanted), "static")
            return function(*inputs), lambda upstream: backward(*inputs, *upstream)
        leaves = [inputs[index] for index in wanted]
        for leaf in leaves:
            leaf.stop_gradient = False
        outputs = paddle_programs.listed(function(*inputs))
        tracked = [index for index, output in enumerate(outputs) if not output.stop_gradient]
        if not tracked:
            raise Unsupported("the result has no gradient")

        def eager_backward(upstream: list[Any]) -> list[Any]:
            seeds = [upstream[index].astype(outputs[index].dtype) for index in tracked]
            found = paddle.grad([outputs[i] for i in tracked], leaves, seeds, retain_graph=True, allow_unused=True)
            return [paddle.zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found)]

        return outputs, eager_backward

    def synchronize(self) -> None:
        if self.device != "cpu" and not self._graph:  # an executor returns host arrays
            paddle.device.synchronize()

    def script(self) -> str:
        return source_of(paddle_programs) + _SCRIPT.format(device=self._place, graph=self._static_graph)

    def software(self) -> dict[str, str]:
        return {"paddle": paddle.__version__, "paddle static graph": self._static_graph}

    def accelerator(self) -> str | None:
        if self._place.startswith("gpu"):
            return str(paddle.device.cuda.get_device_name())
        return None if self.device == "cpu" else self.device.partition(":")[0]

    def means_unsupported(self, error: BaseException) -> bool:
        return any(sign in str(error) for sign in _UNSUPPORTED) or super().means_unsupported(error)
