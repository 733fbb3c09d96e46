"""PyTorch, eager and compiled, on any device that it knows."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch

from opgauge_runner.probe.backends.base import Backend, Unsupported
from opgauge_runner.probe.backends.cuda import CudaClock, cuda_peak_memory, cuda_settings
from opgauge_runner.probe.backends.torch_entries import ENTRIES
from opgauge_runner.probe.calls import as_list
from opgauge_runner.probe.clocks import Call, Clock
from opgauge_runner.probe.wire import BITS, Tensor

_SIGNED_BITS = {"uint16": (np.int16, torch.int16), "uint8": (np.int8, torch.int8)}
_UNSUPPORTED = (
    "not implemented for",
    "is not implemented",
    "is not yet implemented",
    "Unsupported datatype",
    "doesn't support",
    "not supported for",
    "Can't call numpy() on Tensor that requires grad",
    "don't support automatic differentiation",
    "leaf Variable that requires grad",
)
_SCRIPT = """import torch


def to_native(array, dtype):
    return torch.from_numpy(array).to(device="{device}", dtype=getattr(torch, dtype), copy=True)


def to_numpy(value):
    narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if narrow else value).numpy(force=True), str(value.dtype).removeprefix("torch.")


def in_mode(function, mode):
    return torch.compile(function, dynamic=False) if mode == "compiled" else function


def gradients(function, inputs, wanted, upstream):
    leaves = [inputs[index].requires_grad_() for index in wanted]
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
    pairs = [(output, upstream(index, output.shape)) for index, output in enumerate(outputs) if output.requires_grad]
    return torch.autograd.grad([y for y, _ in pairs], leaves, [g.to(y.dtype) for y, g in pairs], materialize_grads=True)


torch.set_num_threads({threads})
"""


@cache
def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class TorchBackend(Backend):
    dtypes = ("float64", "float32", "float16", "bfloat16", "complex64", "complex128", "int8", "int16", "int32",
              "int64", "uint8", "bool", "float8_e4m3fn", "float8_e5m2")  # fmt: skip
    modes = ("eager", "compiled")
    has_gradients = True
    gradient_imports = ("torch.fx.experimental.symbolic_shapes",)
    resizes_out = True
    measures_peak = True
    imports: ClassVar = {"torch": "import torch", "F": "import torch\nimport torch.nn.functional as F"}
    entries = ENTRIES

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(device, threads, options)
        torch.set_num_threads(threads)
        self._device = torch.device(device)
        self._on_host = self._device.type == "cpu"
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise RuntimeError(f"torch {torch.__version__} finds no CUDA device on this machine")
            torch.cuda.set_device(self._device.index or 0)
        self._module: Any = None if self._on_host else getattr(torch, self._device.type)

    def to_native(self, tensor: Tensor) -> Any:
        if tensor.dtype in BITS:
            bits = torch.from_numpy(tensor.data.view(_SIGNED_BITS[BITS[tensor.dtype]][0]))
            return bits.view(getattr(torch, tensor.dtype)).to(self._device, copy=True)
        shared = torch.from_numpy(tensor.data)
        return shared.clone() if self._on_host else shared.to(self._device)

    def to_numpy(self, value: Any) -> Tensor:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"the result is {type(value).__name__}, not a tensor")
        name = _dtype_name(value.dtype)
        if name in BITS:
            bits = value.detach().cpu().resolve_neg().view(_SIGNED_BITS[BITS[name]][1])
            return Tensor(name, bits.numpy().view(BITS[name]))
        return Tensor(name, value.numpy(force=True))

    def script(self) -> str:
        return _SCRIPT.format(device=self.device, threads=self.threads)

    def software(self) -> dict[str, str]:
        versions = {"torch": str(torch.__version__), "torch cpu capability": torch.backends.cpu.get_cpu_capability()}
        return versions | (cuda_settings() if self._device.type == "cuda" else {})

    def accelerator(self) -> str | None:
        if self._on_host:
            return None
        name = getattr(self._module, "get_device_name", None)
        return str(name(self._device.index or 0)) if name else self._device.type

    def in_mode(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        if mode == "eager":
            return function
        # After eight shapes of one function, torch would go back to eager without a word.
        torch.compiler.reset()
        return torch.compile(function, dynamic=False)

    def differentiate(
        self, function: Callable[..., Any], inputs: list[Any], wanted: list[int]
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        leaves = [inputs[index].requires_grad_() for index in wanted]
        outputs = as_list(function(*inputs))
        tracked = [index for index, output in enumerate(outputs) if output.requires_grad]
        if not tracked:
            raise Unsupported("the result has no gradient")

        def backward(upstream: list[Any]) -> list[Any]:
            ends = [outputs[index] for index in tracked]
            seeds = [upstream[index].to(outputs[index].dtype) for index in tracked]
            return list(torch.autograd.grad(ends, leaves, seeds, retain_graph=True, materialize_grads=True))

        return outputs, backward

    def synchronize(self) -> None:
        if hasattr(self._module, "synchronize"):
            self._module.synchronize()

    def assign(self, target: Any, source: Any) -> None:
        target.detach().copy_(source)

    def clock(self, call: Call, restore: Call | None, cache: str) -> Clock:
        return CudaClock(call, restore, cache) if self._device.type == "cuda" else super().clock(call, restore, cache)

    def peak_memory(self, call: Call) -> int | None:
        return cuda_peak_memory(call) if self._device.type == "cuda" else super().peak_memory(call)

    def means_unsupported(self, error: BaseException) -> bool:
        said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _UNSUPPORTED)
        return said or super().means_unsupported(error)
