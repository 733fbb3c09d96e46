"""Poison and guard bands for torch tensors, on any device.

A caching allocator hands an unwritten output the last right answer, and rounds sizes up so that a store past the end
does no harm. Reproducers carry this module and guards.py as source.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge.calls.results import Damage
from opgauge_runner.probe.guards import BAND_BYTES, Guards, damage_to, guard_word, is_custom_op

_UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {
    "zeros",
    "zeros_like",
    "new_zeros",
    "ones",
    "ones_like",
    "new_ones",
    "full",
    "full_like",
    "new_full",
    "clone",
    *("rand", "randn", "rand_like", "randn_like", "randint"),  # a test's inputs
}
# Their storages can be sliced, so that a tensor has a band before it and still starts at offset 0.
_SLICEABLE = ("cpu", "cuda")
_MOST_HELD_BYTES = 1 << 28
OWN_WORK = "guards"


@contextlib.contextmanager
def labelled() -> Iterator[None]:
    """The profiler that looks for fallbacks must not take these ops for the kernel's."""
    profiling = torch._C._autograd._profiler_enabled()
    with torch.autograd.profiler.record_function(OWN_WORK) if profiling else contextlib.nullcontext():
        yield


@labelled()
def filled(word: int, size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """At least `size` bytes of the word. A plugin may lack a fill, and has a copy from the host."""
    home = device if device.type in _SLICEABLE else "cpu"
    return torch.full((-(-size // 16) * 8,), word, dtype=torch.int16, device=home).view(dtype).to(device)


def bytes_in(tensor: torch.Tensor) -> bytes:
    return tensor.cpu().view(torch.uint8).numpy().tobytes()


class TorchGuards(Guards):
    def __init__(self, has_views: bool = True, watches: bool = True) -> None:
        """A device without views gets poison alone. The allocations of torch's own ops cannot be watched."""
        super().__init__()
        self._has_views, self._watches = has_views, watches
        self._buffers: list[tuple[str, int, torch.Tensor, int, Any, Any]] = []
        self._count = self._held = 0
        self._damage: Damage | None = None

    def around(self, value: Any, name: str) -> Any:
        return self.guarded([value], name, poison=False)

    @labelled()
    def guarded(self, given: list[Any], name: str, poison: bool) -> Any:
        """Takes the tensor out of `given`, so that one which is only replaced can be freed first."""
        tensor = given.pop()
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_quantized
        if (
            not is_plain
            or tensor.is_nested
            or tensor.is_meta
            or tensor.is_conj()
            or tensor.is_neg()
            or not tensor.numel()
        ):
            return tensor
        shape, strides, dtype, device = tensor.shape, tensor.stride(), tensor.dtype, tensor.device
        self._count += 1
        word = guard_word(self._count)
        size = (1 + sum((length - 1) * stride for length, stride in zip(shape, strides))) * tensor.element_size()
        if not self._has_views:
            values = filled(word, size, dtype, torch.device("cpu"))[: tensor.numel()].view(shape) if poison else None
            return tensor if values is None else tensor.copy_(values)
        if poison:
            del tensor
        if device.type in _SLICEABLE:
            buffer = filled(word, size + 2 * BAND_BYTES, torch.uint8, device)
            storage = buffer.untyped_storage()[BAND_BYTES : BAND_BYTES + size]
            result = torch.empty(0, dtype=dtype, device=device).set_(storage, 0, shape, strides)
        else:
            buffer = filled(word, size + BAND_BYTES, dtype, device)
            result = buffer.as_strided(shape, strides).detach()
        self._hold((name, word, buffer, size, weakref.ref(result), (shape, strides)))
        return result if poison else result.copy_(tensor)

    def _hold(self, entry: tuple[str, int, torch.Tensor, int, Any, Any]) -> None:
        self._held += entry[3]
        if self._held > _MOST_HELD_BYTES:
            self.damage()
            self._buffers = [each for each in self._buffers if each[4]() is not None]
            self._held = 0
        self._buffers.append(entry)

    @labelled()
    def release(self) -> None:
        """Gives each tensor a storage of its own again, which can grow."""
        self.damage()
        for _, _, _, _, alive, (shape, strides) in self._buffers:
            if (tensor := alive()) is not None:
                tensor.set_(tensor.untyped_storage().clone(), 0, shape, strides)
        self._buffers = []

    @contextlib.contextmanager
    def allocations(self) -> Iterator[None]:
        if self._watches:
            with guarding_mode("torch._dynamo" in sys.modules)(self):
                yield
            return
        for _, word, buffer, size, _, _ in self._buffers:
            if buffer.device.type != "cpu":  # freed at once, so that the op's own output may get this block
                filled(word, size, buffer.dtype, buffer.device)
        yield

    @labelled()
    def damage(self) -> Damage | None:
        for name, word, buffer, size, alive, (shape, _) in self._buffers:
            if buffer.device.type in _SLICEABLE:
                bands = bytes_in(buffer[:BAND_BYTES]), bytes_in(buffer[BAND_BYTES + size :])
            elif alive() is None or alive().numel() <= shape.numel():  # or it was resized into its band
                bands = b"", bytes_in(buffer)[size:]
            else:
                continue
            self._damage = self._damage or damage_to(name, word, *bands, size)
        return self._damage


@cache
def guarding_mode(compiler: bool) -> Any:
    class Guarding(TorchDispatchMode):
        supports_higher_order_operators = True

        def __init__(self, guards: TorchGuards) -> None:
            super().__init__()  # type: ignore[no-untyped-call]
            self.guards = guards

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return compiler  # saying so would import it, which takes seconds

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        @classmethod
        def is_infra_mode(cls) -> bool:
            """Before torch 2.9 the compiler gives up under any other mode, and compiled code would go untested."""
            return not hasattr(TorchDispatchMode, "ignore_compile_internals")

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if is_custom_op(func) and not types:
                self.guards.custom_ops[func.name()] = None
                return self.custom_op(func, args, kwargs)
            name = getattr(func, "_opname", "")
            if name in _UNINITIALISED or name in _FILLED:
                made = [func(*args, **kwargs)]
                what = f"a tensor of shape {list(made[0].shape) if not made[0].is_nested else ''} from {name}()"
                if kwargs.get("pin_memory") or "out" in kwargs:
                    return made[0]
                return self.guards.guarded(made, what, name in _UNINITIALISED)
            try:
                return func(*args, **kwargs)
            except RuntimeError as error:
                if "not resizable" not in str(error):
                    raise
            self.guards.release()
            return func(*args, **kwargs)

        def custom_op(self, func: Any, args: Any, kwargs: Any) -> Any:
            """A mode is off inside the op that it handles, and that is where a registered kernel allocates."""
            device = next((each.device for each in args if isinstance(each, torch.Tensor)), None)
            key = torch._C._dispatch_key_for_device(device.type) if device else ""
            if not key:
                return func(*args, **kwargs)
            with self:
                return func.redispatch(torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key)), *args, **kwargs)

    if compiler and not hasattr(TorchDispatchMode, "_should_skip_dynamo"):
        Guarding.__torch_dispatch__ = torch.compiler.disable(Guarding.__torch_dispatch__)  # type: ignore[method-assign, no-untyped-call]
    return Guarding
