"""TVM: topi's ops, and users' tensor expressions, compiled for a target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import tvm
import tvm.topi

from opgauge.calls.call import Call
from opgauge.calls.results import Tensor
from opgauge_runner.probe.backends import tvm_kernels
from opgauge_runner.probe.backends.base import BadOption, Unsupported
from opgauge_runner.probe.backends.staging import Built, Runnable, StagingBackend, source_of
from opgauge_runner.probe.backends.tvm_entries import ENTRIES
from opgauge_runner.probe.functions import describe_error

_UNSUPPORTED = ("Unsupported input dtype", "only support float", "not supported for", "unknown intrinsic",
                "IsFloatType", "datatype should be float", "cannot make uint from negative",
                "Cannot reduce a 0 dim Tensor")  # fmt: skip
_SCRIPT = """

def to_native(array, dtype):
    import ml_dtypes

    return tvm.runtime.tensor(array.astype(getattr(ml_dtypes, dtype, dtype)), tvm.device("{device}"))


def to_numpy(value):
    value = value.numpy() if isinstance(value, tvm.runtime.Tensor) else np.asarray(value)
    return value.astype(np.float32) if "float" in value.dtype.name and value.itemsize < 4 else value, value.dtype.name


def in_mode(function, mode):
    target = tvm.target.Target({target!r})
    return lambda *inputs: build(function, inputs, target, tvm.device("{device}"))(*inputs)
"""


class TvmBackend(StagingBackend):
    dtypes = ("float32", "float64", "float16", "bfloat16", "int8", "int16", "int32", "int64", "uint8", "bool")
    modes = ("eager", "compiled")  # both compile: there is nothing else
    has_operators = False
    has_views = False
    narrow_indices = True
    default_options: ClassVar = {"target": None, "mcpu": None}
    imports: ClassVar = {"topi": "from tvm import topi"}
    helpers: ClassVar = {"Into": tvm_kernels.Into}
    entries = ENTRIES

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(device, threads, options)
        self._device, self._is_topi = tvm.device(device), False
        if not self._device.exist:
            raise RuntimeError(f"tvm {tvm.__version__} finds no such device on this machine")
        try:
            self._target = _target(self.options["target"], self.options["mcpu"], self._device)
        except Exception as error:
            raise BadOption(f"TVM refuses the target: {describe_error(error)}") from None
        if self._target.get_target_device_type() != self._device.dlpack_device_type():
            raise BadOption(f"the target {self._target.kind.name} does not run on the device {device}")

    def begin(self, call: Call) -> None:
        if "complex" in call.dtype:
            raise Unsupported("TVM has no complex numbers")
        self._is_topi = False

    def framework_call(self, call: Call, names: list[str]) -> tuple[list[str], str, str, dict[str, str]]:
        self._is_topi = True
        # Every kernel writes into its caller's buffer, so a plain call can say what that starts as.
        fills = "out_fill" in call.options and call.form == "plain" and not call.gradient
        return super().framework_call(replace(call, form="out") if fills else call, names)

    def to_native(self, tensor: Tensor) -> Any:
        return tvm.runtime.tensor(tensor.as_array(), self._device)

    def to_numpy(self, value: Any) -> Tensor:
        return Tensor.of(value.numpy() if isinstance(value, tvm.runtime.Tensor) else value)

    def build(self, function: Runnable, inputs: Sequence[Any]) -> Built:
        return tvm_kernels.build(function, inputs, self._target, self._device, self._is_topi), None

    def synchronize(self) -> None:
        if self.device != "cpu":
            self._device.sync()

    def assign(self, target: Any, source: Any) -> None:
        target.copyfrom(source)

    def script(self) -> str:
        return source_of(tvm_kernels) + _SCRIPT.format(device=self.device, target=str(self._target))

    def software(self) -> dict[str, str]:
        return {"tvm": tvm.__version__, "tvm target": str(self._target)}

    def accelerator(self) -> str | None:
        return None if self.device == "cpu" else str(self._device.device_name)

    def means_unsupported(self, error: BaseException) -> bool:
        return any(sign in str(error) for sign in _UNSUPPORTED) or super().means_unsupported(error)


def _target(name: str | None, mcpu: str | None, device: Any) -> Any:
    if name is None:
        name = "llvm" if device.dlpack_device_type() == tvm.cpu().dlpack_device_type() else None
    target = tvm.target.Target(name) if name else tvm.target.Target.from_device(device)
    if mcpu is None:
        return target
    cpu = tvm.target.codegen.llvm_get_system_cpu() if mcpu == "native" else mcpu
    return tvm.target.Target({**target.export(), "mcpu": cpu})
