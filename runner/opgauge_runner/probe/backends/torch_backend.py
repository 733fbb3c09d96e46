"""PyTorch, eager and compiled, on any device that it knows."""

from __future__ import annotations

import contextlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch

from opgauge.calls.call import Call
from opgauge.calls.results import BITS, Tensor
from opgauge_runner.probe import system
from opgauge_runner.probe.arguments import as_list
from opgauge_runner.probe.backends import ascend, torch_profiling, triton_interpreter, triton_tuning
from opgauge_runner.probe.backends.base import Backend, BadOption, KernelRefused, Unsupported
from opgauge_runner.probe.backends.cuda import CudaClock, cuda_peak_memory, cuda_settings, cuda_uuid, uses_tf32
from opgauge_runner.probe.backends.event_clock import plugin_clock
from opgauge_runner.probe.backends.torch_compiling import COMPILER_IMPORTS, Compiler, lift_recompile_limit
from opgauge_runner.probe.backends.torch_devices import open_device, ops_on_the_cpu, planted_faults
from opgauge_runner.probe.backends.torch_entries import ENTRIES
from opgauge_runner.probe.backends.torch_graphs import replayed
from opgauge_runner.probe.backends.torch_guards import TorchGuards
from opgauge_runner.probe.backends.torch_opcheck import OpcheckGuards
from opgauge_runner.probe.clocks import Clock, Thunk
from opgauge_runner.probe.guards import Guards
from opgauge_runner.probe.profiling import OpTime

_SIGNED_BITS = {"uint16": (np.int16, torch.int16), "uint8": (np.int8, torch.int8)}
_MOST_CACHED_BYTES = 1 << 28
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
{plugin}

def to_native(array, dtype):
    tensor = torch.from_numpy(array).to(getattr(torch, dtype)).to("{device}", copy=True)
    return {stored}


def to_numpy(value):
    value = value.detach().cpu()
    narrow = value.is_floating_point() and value.element_size() < 4
    return (value.float() if narrow else value).numpy(force=True), str(value.dtype).removeprefix("torch.")


def in_mode(function, mode):
    return {graph}torch.compile(function, **{compiling})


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
    modes = ("eager", "compiled", "graph")
    slow_modes = ("compiled", "graph")
    least_versions: ClassVar = {"torch": (2, 5)}
    has_gradients = has_autograd = True
    gradient_imports = ("torch.fx.experimental.symbolic_shapes",)
    mode_imports: ClassVar = {"compiled": COMPILER_IMPORTS}
    default_options: ClassVar = {"plugin": None, "format": None, "compile_backend": "inductor", "compile_mode": None}
    resizes_out = True
    measures_peak = True
    imports: ClassVar = {"torch": "import torch", "F": "import torch\nimport torch.nn.functional as F"}
    entries = ENTRIES

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        if triton_interpreter.is_on() and device.startswith("cuda") and not torch.cuda.is_available():
            device = "cpu"  # so that one suite serves both a GPU and a CI job without one
        super().__init__(device, threads, options)
        torch.set_num_threads(threads)
        self._on_ascend = device.partition(":")[0] == "npu"
        self._format = self.chosen("format", None, *ascend.FORMATS)
        if self._format and not self._on_ascend:
            raise BadOption(f"storage format {self._format} exists only on an Ascend device ('device: npu')")
        self._plugin = (
            None if device == "cpu" else self.options["plugin"] or (ascend.PLUGIN if self._on_ascend else None)
        )
        self._device, self._module = open_device(device, self._plugin)
        self._on_host = self._device.type == "cpu"
        self._compiler = Compiler({"backend": self.options["compile_backend"], "mode": self.options["compile_mode"]})
        self.planted_faults = planted_faults(has_views=self.has_views)
        self._signature: object = None  # of the present case: all but its values
        self._is_timed = False
        if self._on_ascend and not self.allows_tf32:
            ascend.keep_float32()

    @property
    def _has_graphs(self) -> bool:
        return hasattr(self._module, "CUDAGraph")

    def keep_float32(self) -> None:
        """By torch's switches, so that a kernel which sets them is run as it will be in use."""
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False

    def tf32_in_use(self) -> str:
        parts = [part for part, is_on in uses_tf32().items() if is_on] if self._device.type == "cuda" else []
        return f"by torch's switch for {parts[0]}" if parts else ""

    def ruled_out(self) -> list[str]:
        return (
            [] if self.has_views else ["stores outside an array go unseen, as the device has no views for guard bands"]
        )

    def release_memory(self) -> None:
        if hasattr(self._module, "memory_reserved") and self._module.memory_reserved() > _MOST_CACHED_BYTES:
            self._module.empty_cache()

    def lacks(self, mode: str) -> list[str]:
        return super().lacks(mode) + ["gradients"] * (mode == "graph")

    def interpreter(self) -> str | None:
        return triton_interpreter.NAME if triton_interpreter.is_on() else None

    def begin(self, call: Call) -> None:
        if triton_interpreter.is_on():
            triton_interpreter.begin(call)
        if self._on_ascend:
            ascend.check_dtype(call.dtype)
            ascend.check_dtype(call.keywords.get("dtype", ""))
        triton_tuning.pin(call.options.get("config"))
        self._is_timed = call.timed
        if call.mode == "graph" and not self._has_graphs:
            raise Unsupported("only a CUDA device has graphs")
        if call.mode == "compiled":
            self._signature = [call.operands, call.out_layout, call.gradient, call.options]
        elif "torch._dynamo" in sys.modules:  # a kernel may be compiled by its own decorator
            lift_recompile_limit()

    def to_native(self, tensor: Tensor) -> Any:
        copy = self._copy(tensor)
        stored = self._on_ascend and self._format is not None and copy.is_floating_point()
        return ascend.in_format(copy, self._format) if stored else copy

    def dressed(self, value: Any, *, storage_format: int | None, named: bool) -> Any:
        if self._on_ascend and storage_format is not None:
            value, storage_format = ascend.in_format(value, storage_format), None
        if named and not hasattr(value, "refine_names"):
            raise Unsupported(f"torch {torch.__version__} has no named tensors")
        value = super().dressed(value, storage_format=storage_format, named=False)
        return value.refine_names(*"NCHWDEFG"[: value.ndim]) if named else value

    def _copy(self, tensor: Tensor) -> Any:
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
        text = _SCRIPT.format(
            plugin=f"import {self._plugin}\n" if self._plugin else "",
            device=self.device,
            stored=f"torch_npu.npu_format_cast(tensor, {self._format})" if self._format else "tensor",
            compiling=self._compiler.settings,
            threads=self.threads,
            graph='replayed(function, torch.cuda) if mode == "graph" else ' * self._has_graphs,
        )
        text += "" if self.allows_tf32 or self._on_host else "torch.backends.cudnn.allow_tf32 = False\n"
        text += f"\n\n{inspect.getsource(replayed)}" * self._has_graphs
        return text + ascend.SCRIPT * self._on_ascend + triton_interpreter.script()

    def before_imports(self) -> list[str]:
        return triton_interpreter.before_imports()

    def software(self) -> dict[str, str]:
        versions = {"torch": str(torch.__version__), "torch cpu capability": torch.backends.cpu.get_cpu_capability()}
        versions |= {name: str(value) for name, value in self.options.items() if value != self.default_options[name]}
        versions |= triton_interpreter.software()
        if self._on_ascend:
            return versions | ascend.settings()
        return versions | (cuda_settings() if self._device.type == "cuda" else {})

    def accelerator(self) -> str | None:
        if self._on_host:
            return None
        name = getattr(self._module, "get_device_name", None)
        return str(name(self._device.index or 0)) if name else self._device.type

    def device_id(self) -> str:
        return cuda_uuid() if self._device.type == "cuda" else super().device_id()

    @classmethod
    def survives_fork(cls, device: str) -> bool:
        return device.partition(":")[0] != "mps"  # Metal is not safe to use after a fork

    def in_mode(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        if mode == "eager":
            return function
        if mode == "graph":
            return replayed(function, self._module, self._is_timed)
        signature, self._signature = self._signature, None
        return self._compiler.compiled(function, signature)

    @contextlib.contextmanager
    def fallbacks(self, function: Callable[..., Any]) -> Iterator[list[str]]:
        found: list[str] = []
        with ops_on_the_cpu(self._device) as ops:
            yield found
        if ops:
            found.append(f"{', '.join(ops)} ran on the CPU")
        if eagerly := self._compiler.fallback(function):
            found.append(eagerly)

    def guards(self, call: Call) -> Guards:
        if "opcheck" in call.options:
            return OpcheckGuards(autograd=call.options["opcheck"] == "all")
        # A compiled graph plans its own memory, and a storage format its own bytes.
        if call.mode != "eager" or self._format or {"format", "named"} & set(call.options):
            return Guards()
        return TorchGuards(self.has_views, watches=call.signature is not None)

    def repeated(self, value: Any, times: int) -> Any:
        return value.repeat(times, *[1] * (value.ndim - 1))

    def preceded(self, value: Any, rows: int) -> Any:
        shape = (rows + len(value), *value.shape[1:])
        if self._on_host:
            whole = torch.frombuffer(system.untouched(math.prod(shape) * value.element_size()), dtype=value.dtype).view(
                shape
            )
        else:
            whole = value.new_empty(shape)
        whole[rows:] = value
        return whole

    def fed(self, target: Any, leaf: Any) -> Any:
        return target.copy_(leaf)

    def history(self, value: Any) -> object:
        return (value if value._base is None else value._base).grad_fn

    def has_own_backward(self, outputs: list[Any]) -> bool:
        pending, seen = [each.grad_fn for each in outputs], {None}
        while pending:
            if (node := pending.pop()) not in seen:
                if isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name():
                    return True
                seen.add(node)
                pending += [each for each, _ in node.next_functions]
        return False

    def differentiate(
        self, function: Callable[..., Any], inputs: list[Any], wanted: list[int]
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        leaves = [inputs[index].requires_grad_() for index in wanted]
        outputs = as_list(function(*inputs))
        tracked = [index for index, output in enumerate(outputs) if output.requires_grad]
        if not tracked:
            raise KernelRefused("the result has no gradient")

        def backward(upstream: list[Any]) -> list[Any]:
            ends = [outputs[index] for index in tracked]
            seeds = [upstream[index].to(outputs[index].dtype) for index in tracked]
            # What `torch.autograd.grad` calls once it has imported SymPy to compare shapes, which takes half a second.
            found = torch.autograd.graph._engine_run_backward(
                tuple(ends), tuple(seeds), True, False, tuple(leaves), allow_unreachable=True, accumulate_grad=False
            )
            return [torch.zeros_like(leaf) if each is None else each for leaf, each in zip(leaves, found)]

        return outputs, backward

    def synchronize(self) -> None:
        if hasattr(self._module, "synchronize"):
            self._module.synchronize()

    def assign(self, target: Any, source: Any) -> None:
        target.detach().copy_(source)

    def clock(self, call: Thunk, restore: Thunk | None, cache: str) -> Clock:
        if self._device.type == "cuda":
            return CudaClock(call, restore, cache)
        # Metal stamps its events in callbacks on the host, which may come out of order.
        has_events = hasattr(self._module, "Event") and self._device.type != "mps" and cache == "warm"
        own = plugin_clock(self._module, self._device, call, restore) if has_events else None
        return own or super().clock(call, restore, cache)

    def profile_ops(self, call: Thunk, restore: Thunk | None, calls: int) -> tuple[list[OpTime], float]:
        return torch_profiling.profile_ops(call, restore, self.finish, calls, self._device.type)

    def peak_memory(self, call: Thunk) -> int | None:
        return cuda_peak_memory(call) if self._device.type == "cuda" else super().peak_memory(call)

    def means_unsupported(self, error: BaseException) -> bool:
        said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _UNSUPPORTED)
        no_float64 = isinstance(error, TypeError) and "MPS framework doesn't support" in str(error)
        return said or no_float64 or triton_interpreter.lacks(error) or super().means_unsupported(error)
