"""The oracle's run: the model in float64, with what each layer takes and gives written to the tape."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge_runner.probe.models.boundaries import ROOT, Call, Pass, Selection, Slot
from opgauge_runner.probe.models.containers import laid_out_as
from opgauge_runner.probe.models.errors import EPS
from opgauge_runner.probe.models.gradients import ParameterWatch, Watch, ending, starting, watched
from opgauge_runner.probe.models.loading import Model, fingerprint
from opgauge_runner.probe.models.tape import TapeWriter


def gradient_key(key: str) -> str:
    return f"gradient {key}"


def parameter_key(layer: str, name: str) -> str:
    return gradient_key(f"{layer} parameter {name}")


def is_differentiated(slot: Slot, tensor: torch.Tensor) -> bool:
    """Of the model's inputs, the first. Later ones are often masks and tables, for which kernels have no gradient."""
    return tensor.requires_grad or (slot.path == "0" and tensor.is_floating_point())


def upstream_gradient(shape: torch.Size, dtype: torch.dtype, random: np.random.Generator) -> torch.Tensor:
    """Scaled so that a sum along a row stays near 1, which float16 needs."""
    values = random.standard_normal(shape, np.float32) / np.float32(max(shape[-1], 1) ** 0.5 if shape else 1)
    return torch.from_numpy(np.asarray(values)).to(dtype)


class Recording(Pass):
    def __init__(
        self, model: Model, layers: Selection, reached: Callable[[str], None], tape: TapeWriter, seed: int
    ) -> None:
        super().__init__(model, layers.hooked, reached)
        self._tape, self._judged = tape, layers.judged
        self._random = np.random.default_rng(seed)
        self._parameters = ParameterWatch(model.module, self._parameter_watch)
        self._starts: list[torch.Tensor] = []
        self._latest: dict[int, str] = {}  # the key under which each held tensor was last written
        self._parameter_keys: dict[str, torch.Tensor] = {}

    def entered(self, call: Call, module: torch.nn.Module) -> None:
        call.cleanup.enter_context(self._parameters.scope(call.layer, module))

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        if slot.held:
            if self.is_fresh(tensor):
                self._tape.write(slot.key, tensor)
                self._latest[id(tensor)] = slot.key
            self._tape.index[slot.key] = self._tape.index[self._latest[id(tensor)]]
            return tensor
        tracked = torch.is_grad_enabled() and (
            is_differentiated(slot, tensor) if slot.is_given else tensor.requires_grad
        )
        self._tape.write(slot.key, tensor, tracked=tracked)
        if not tracked:
            return laid_out_as(tensor, tensor)
        record = partial(self._record, slot)
        if slot.is_given:
            return ending(laid_out_as(tensor, tensor), record)
        result = watched(tensor, record)
        if slot.layer == ROOT and slot.edge == "output":
            self._starts.append(starting(result, partial(upstream_gradient, result.shape, result.dtype, self._random)))
        return result

    def _record(self, slot: Slot, gradient: torch.Tensor) -> None:
        self._tape.write(gradient_key(slot.key), gradient, layers=[slot.layer, slot.caller])
        self.reached(slot.check()[0])

    def _parameter_watch(self, layer: str, name: str, parameter: torch.Tensor) -> Watch:
        if layer not in self._judged:
            return lambda gradient: None
        key = parameter_key(layer, name)
        self._parameter_keys[key] = parameter
        return lambda gradient: self._tape.write(key, gradient.to_dense(), weights=fingerprint(parameter))

    def backward(self) -> None:
        if self._starts:
            torch.autograd.backward(self._starts)
        for key, parameter in self._parameter_keys.items():
            if parameter.grad is not None:  # it was also used by another way than its module, unwatched
                self._tape.index.pop(key, None)
        self.model.module.zero_grad()


class _Rounding(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, dtype: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Cutting one bit below the dtype's last errs as much as rounding does, and cannot overflow.
        self._mask = -int(EPS[dtype] * 2**51)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for each in () if func.is_view else result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(each, torch.Tensor) and each.dtype == torch.float64 and each.layout == torch.strided:
                bits = each.detach().resolve_neg().numpy().view(np.int64)
                bits &= self._mask
        return result


@contextlib.contextmanager
def ideal_arithmetic(dtype: str) -> Iterator[None]:
    """Each float64 op is exact and then rounded to the dtype: the least error that the model's formulas allow."""
    with _Rounding(dtype):
        yield
