"""JAX, op by op and under jax.jit."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.scipy.special
import jaxlib.version
import numpy as np

from opgauge.calls.call import Call
from opgauge.calls.results import Tensor
from opgauge_runner.probe.arguments import as_list
from opgauge_runner.probe.backends import jax_profiling
from opgauge_runner.probe.backends.base import Backend, KernelRefused, Unsupported
from opgauge_runner.probe.backends.jax_entries import ENTRIES
from opgauge_runner.probe.clocks import Clock, HostClock, Thunk
from opgauge_runner.probe.profiling import OpTime

_NARROW = ("float32", "float16", "bfloat16", "complex64", "int8", "int16", "int32", "uint8", "bool")
_WIDE = ("float64", "complex128", "int64")
_UNSUPPORTED = ("does not accept dtype", "Unsupported dtype", "see docstring for supported types", "UNIMPLEMENTED")
# Each compiled function holds memory mappings, of which Linux gives a process 65,530.
_CASES_BETWEEN_CLEARINGS = 500
_SCRIPT = """import jax

jax.config.update("jax_enable_x64", {x64})
jax.config.update("jax_default_matmul_precision", {precision!r})


def to_native(array, dtype):
    return jax.device_put(array.astype(getattr(jax.numpy, dtype)), jax.devices("{platform}")[{index}])


def to_numpy(value):
    value = np.asarray(value)
    return value.astype(np.float32) if "float" in value.dtype.name and value.itemsize < 4 else value, value.dtype.name


def in_mode(function, mode):
    return jax.jit(function)


def gradients(function, inputs, wanted, upstream):
    def of_wanted(*leaves):
        outputs = function(*(leaves[wanted.index(at)] if at in wanted else each for at, each in enumerate(inputs)))
        return list(outputs) if isinstance(outputs, (tuple, list)) else [outputs]

    outputs, pull = jax.vjp(of_wanted, *(inputs[index] for index in wanted))
    seeds = [upstream(index, y.shape).astype(y.dtype) for index, y in enumerate(outputs)]
    seeds = [np.zeros(g.shape, jax.dtypes.float0) if g.dtype.kind in "biu" else g.conj() for g in seeds]
    return [each.conj() for each in pull(seeds)]
"""


class JaxBackend(Backend):
    dtypes = (*_NARROW, *_WIDE, "float8_e4m3fn", "float8_e5m2")
    modes = ("eager", "compiled")
    has_gradients = has_autograd = True
    has_views = False
    narrow_indices = True
    default_options: ClassVar = {"x64": True}
    imports: ClassVar = {
        "jax": "import jax",
        "jnp": "import jax.numpy as jnp",
        "lax": "from jax import lax",
        "special": "from jax.scipy import special",
    }
    entries = ENTRIES
    least_versions: ClassVar = {"jax": (0, 4, 30)}

    def __init__(self, device: str, threads: int, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(device, threads, options)
        self._x64 = bool(self.chosen("x64", True, False))
        jax.config.update("jax_enable_x64", self._x64)
        # Handing each call to another thread would only add noise to its time.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        # Most ops compile in less than the second below which JAX would not keep them.
        jax.config.update("jax_compilation_cache_dir", os.environ.get("JAX_COMPILATION_CACHE_DIR"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        self._platform, _, index = device.partition(":")
        if self._platform == "cpu":  # or JAX would open every accelerator, and reserve most of its memory
            jax.config.update("jax_platforms", "cpu")
        # Both sides of a comparison are on the device at once, and each would take three quarters of its memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._index = int(index or 0)
        self._device = jax.devices(self._platform)[self._index]
        jax.config.update("jax_default_device", self._device)
        self._cases = 0

    def keep_float32(self) -> None:
        jax.config.update("jax_default_matmul_precision", "highest")

    def to_native(self, tensor: Tensor) -> Any:
        return jax.device_put(tensor.as_array().copy(), self._device)

    def to_numpy(self, value: Any) -> Tensor:
        return Tensor.of(value)

    def script(self) -> str:
        return _SCRIPT.format(
            x64=self._x64, precision=None if self.allows_tf32 else "highest", platform=self._platform, index=self._index
        )

    def software(self) -> dict[str, str]:
        return {"jax": jax.__version__, "jaxlib": jaxlib.version.__version__, "jax x64": str(self._x64)}

    def accelerator(self) -> str | None:
        return None if self._platform == "cpu" else str(self._device.device_kind)

    def interpreter(self) -> str | None:
        on_cpu = self._platform == "cpu"  # where Pallas has nothing else
        return "Pallas's interpreter" if on_cpu and "jax.experimental.pallas" in sys.modules else None

    def begin(self, call: Call) -> None:
        self._cases += 1
        if self._cases % _CASES_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()
        widens = ("total" in call.result and "int" in call.dtype) or call.keywords.get("dtype") in _WIDE
        if not self._x64 and (call.dtype in _WIDE or widens):
            raise Unsupported("JAX has no 64-bit types without the option x64")

    def in_mode(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        return function if mode == "eager" else jax.jit(function)

    def differentiate(
        self, function: Callable[..., Any], inputs: list[Any], wanted: list[int]
    ) -> tuple[list[Any], Callable[[list[Any]], list[Any]]]:
        def of_wanted(*leaves: Any) -> list[Any]:
            replaced = dict(zip(wanted, leaves))
            return as_list(function(*(replaced.get(index, each) for index, each in enumerate(inputs))))

        try:
            outputs, pull = jax.vjp(of_wanted, *(inputs[index] for index in wanted))
        except jax.errors.TracerArrayConversionError:
            raise KernelRefused("the kernel leaves JAX, so it has no gradient") from None

        def backward(upstream: list[Any]) -> list[Any]:
            found = pull([_cotangent(*pair) for pair in zip(upstream, outputs)])
            return [_conjugated(each) for each in found]

        return outputs, backward

    def finish(self, result: Any) -> None:
        jax.block_until_ready(result)

    def clock(self, call: Thunk, restore: Thunk | None, cache: str) -> Clock:
        # Even with one thread, XLA may run a kernel on a thread of its own while this one waits for the core.
        return HostClock(call, restore, cache, self.finish, serial=False)

    def profile_ops(self, call: Thunk, restore: Thunk | None, calls: int) -> tuple[list[OpTime], float]:
        return jax_profiling.profile_ops(call, self.finish, calls)

    def means_unsupported(self, error: BaseException) -> bool:
        said = any(sign in str(error) for sign in _UNSUPPORTED)
        needs_values = isinstance(error, jax.errors.ConcretizationTypeError)
        return said or needs_values or super().means_unsupported(error)


def _cotangent(upstream: Any, output: Any) -> Any:
    if output.dtype.kind in "biu":
        return np.zeros(output.shape, jax.dtypes.float0)
    return _conjugated(upstream if upstream.dtype == output.dtype else upstream.astype(output.dtype))


def _conjugated(gradient: Any) -> Any:
    """JAX's complex gradients are the conjugates of torch's and Paddle's, which the references follow."""
    return gradient.conj() if gradient.dtype.kind == "c" else gradient
