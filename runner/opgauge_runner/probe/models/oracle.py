"""The oracle's run: the model in float64, with what each layer takes and gives written to the tape."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgauge.layer_names import ROOT, printable
from opgauge_runner.probe.model_messages import RecordModel
from opgauge_runner.probe.models.boundaries import LayerVisit, Pass, Slot
from opgauge_runner.probe.models.containers import laid_out_as, to_array
from opgauge_runner.probe.models.gradients import ParameterWatch, Watch, ending, parameter_key, starting, watched
from opgauge_runner.probe.models.loading import Model, fingerprint
from opgauge_runner.probe.models.tape import TapeWriter, gradient_key


def is_differentiated(slot: Slot, tensor: torch.Tensor) -> bool:
    """Of the model's inputs, the first. Later ones are often masks and tables, for which kernels have no gradient."""
    return tensor.requires_grad or (slot.path == "0" and tensor.is_floating_point())


def upstream_gradient(shape: torch.Size, dtype: torch.dtype, random: np.random.Generator) -> torch.Tensor:
    """Scaled so that a sum along a row stays near 1, which float16 needs."""
    values = random.standard_normal(shape, np.float32) / np.float32(max(shape[-1], 1) ** 0.5 if shape else 1)
    return torch.from_numpy(np.asarray(values)).to(dtype)


class Recording(Pass):
    def __init__(self, model: Model, request: RecordModel, reached: Callable[[str], None]) -> None:
        super().__init__(model, request.taped.hooked, reached)
        self.tape, self._judged = TapeWriter(Path(request.taped.tape), model.dtype), set(request.taped.judged)
        self._random = np.random.default_rng(request.seed)
        self._modules = {printable(name): each for name, each in model.module.named_modules()}
        unwatched = set(request.unwatched)
        self._unwatched = {id(each) for name, each in model.module.named_parameters() if printable(name) in unwatched}
        self._parameters = ParameterWatch(model.module, self._parameter_watch)
        self._starts: list[torch.Tensor] = []
        self._latest: dict[int, str] = {}  # the key under which each held tensor was last written
        self._parameter_keys: dict[str, torch.Tensor] = {}

    def entered(self, visit: LayerVisit, module: torch.nn.Module) -> None:
        visit.cleanup.enter_context(self._parameters.scope(visit.layer, module))

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        label = slot.label(self._modules[slot.layer])
        if slot.held:
            if self.is_fresh(tensor):
                self.tape.write(slot.key, to_array(tensor))
                self._latest[id(tensor)] = slot.key
            self.tape.index[slot.key] = self.tape.index[self._latest[id(tensor)]]._replace(label=label)
            return tensor
        tracked = torch.is_grad_enabled() and (
            is_differentiated(slot, tensor) if slot.is_given else tensor.requires_grad
        )
        self.tape.write(slot.key, to_array(tensor), label=label, tracked=tracked)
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
        self.tape.write(gradient_key(slot.key), to_array(gradient), layers=(slot.layer, slot.caller))
        self.reached(slot.owner())

    def _parameter_watch(self, layer: str, name: str, parameter: torch.Tensor) -> Watch:
        if layer not in self._judged or id(parameter) in self._unwatched:
            return lambda gradient: None
        key = parameter_key(layer, name)
        self._parameter_keys[key] = parameter
        return lambda gradient: self.tape.write(key, to_array(gradient.to_dense()), fingerprint=fingerprint(parameter))

    def backward(self) -> None:
        if self._starts:
            torch.autograd.backward(self._starts)
        for key, parameter in self._parameter_keys.items():
            if parameter.grad is not None:  # it was also used by another way than its module, unwatched
                self.tape.index.pop(key, None)
        self.model.module.zero_grad()


class IdealArithmetic(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Each float64 op is exact and then rounded: the least error that the model's formulas allow."""

    def __init__(self, eps: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # Cutting one bit below the dtype's last errs as much as rounding does, and cannot overflow.
        self._mask = -int(eps * 2**51)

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
