"""Running plain framework code wholly in float64, whatever casts it holds.

An RMS norm with `.to(float32)` inside is right to 5e-7 on float64 inputs, and to 4e-16 once that cast is lifted.
Casts to float8 and to integers are left alone: they say what the op computes, not how precisely.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

WIDER = {"float16": "float64", "bfloat16": "float64", "float32": "float64", "complex64": "complex128"}


@contextlib.contextmanager
def torch_in_float64() -> Iterator[None]:
    """Inside, each narrower `dtype=` means float64, and each narrower operand is widened. Backward passes too."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    wider = {getattr(torch, narrow): getattr(torch, wide) for narrow, wide in WIDER.items()}

    def widened(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(wider[value.dtype]) if value.dtype in wider else value
        if isinstance(value, (list, tuple)):
            return [widened(each) for each in value]
        return wider.get(value, value) if isinstance(value, torch.dtype) else value

    class Float64(TorchDispatchMode):  # type: ignore[no-untyped-call]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # or the first op would import the compiler, which takes seconds

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            # A view computes nothing, and must share its base's memory.
            if func.is_view and func is not torch.ops.aten.lift_fresh.default:
                return func(*args, **kwargs)
            listed = func._schema.arguments
            written = {each.name for each in listed if each.alias_info and each.alias_info.is_write}
            args = [value if each.name in written else widened(value) for each, value in zip(listed, args)]
            return func(*args, **{name: value if name in written else widened(value) for name, value in kwargs.items()})

    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with Float64():  # type: ignore[no-untyped-call]
            yield
    finally:
        torch.set_default_dtype(default)


@contextlib.contextmanager
def jax_in_float64() -> Iterator[None]:
    """Likewise for each primitive. `jit` is off inside, since a cached trace would keep its casts."""
    import jax
    from jax.extend.core import Primitive

    bind = Primitive.bind

    def wider(dtype: Any) -> Any:
        return np.dtype(WIDER[str(dtype)]) if str(dtype) in WIDER else dtype

    def widening(primitive: Any, *args: Any, **params: Any) -> Any:
        if primitive.name != "bitcast_convert_type":
            params |= {
                key: wider(params[key]) for key in ("dtype", "new_dtype", "preferred_element_type") if key in params
            }
        if primitive.name not in ("bitcast_convert_type", "convert_element_type"):
            narrow = [str(getattr(each, "dtype", "")) in WIDER for each in args]
            args = tuple(each.astype(wider(each.dtype)) if lift else each for each, lift in zip(args, narrow))
        return bind(primitive, *args, **params)

    had_x64 = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    Primitive.bind = widening
    try:
        with jax.disable_jit():
            yield
    finally:
        Primitive.bind = bind
        jax.config.update("jax_enable_x64", had_x64)


class WideArray(np.ndarray):
    """A NumPy array that takes no cast to a narrower float, nor do the arrays that are computed from it."""

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return super().astype(WIDER.get(np.dtype(dtype).name, dtype), *args, **kwargs)


@contextlib.contextmanager
def numpy_in_float64(function: Callable[..., Any]) -> Iterator[None]:
    """NumPy has no hook for `dtype=`, so the function's own package is shown a NumPy whose float32 is float64."""
    narrow = {"float32": np.float64, "single": np.float64, "float16": np.float64, "half": np.float64}
    narrow |= {"complex64": np.complex128, "csingle": np.complex128}  # type: ignore[dict-item]
    wide_numpy = types.ModuleType("numpy")
    vars(wide_numpy).update(vars(np), **narrow)
    replacements = {id(np): wide_numpy, **{id(getattr(np, name)): wide for name, wide in narrow.items()}}
    package = (getattr(function, "__module__", None) or "numpy").partition(".")[0]
    own = [] if package in ("numpy", "scipy") else [name for name in sys.modules if name.partition(".")[0] == package]
    found = [
        (vars(sys.modules[module]), name, value)
        for module in own
        for name, value in vars(sys.modules[module]).items()
        if id(value) in replacements
    ]
    for names, name, value in found:
        names[name] = replacements[id(value)]
    try:
        yield
    finally:
        for names, name, value in found:
            names[name] = value


def on_wide_arrays(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*(each.view(WideArray) if isinstance(each, np.ndarray) else each for each in arguments))


def lifted(array_module: str, function: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    if array_module == "numpy":
        return numpy_in_float64(function)
    return torch_in_float64() if array_module == "torch" else jax_in_float64()
