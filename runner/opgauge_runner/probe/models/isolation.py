"""What a layer is called with, as source text that a reproducer can hold."""

from __future__ import annotations

import dataclasses
import importlib
import math
from typing import Any

import torch

from opgauge.calls.results import Tensor
from opgauge.layer_names import printable
from opgauge_runner.probe.model_messages import CallLayer, LayerInput, ListLayerCalls
from opgauge_runner.probe.models.alone import in_order, layer_results, module_at
from opgauge_runner.probe.models.containers import is_plain, to_array
from opgauge_runner.probe.models.loading import Model, dtype_name

_MOST_CALLS = 4
_MOST_WEIGHTS = 1 << 20


def _sent(tensor: torch.Tensor) -> Tensor:
    array = tensor.detach().cpu().resolve_conj().numpy() if tensor.is_complex() else to_array(tensor)
    return Tensor.of(array.copy())


class _Transcript:
    """Arguments as source text, in which the tensors are x[0], x[1] and so on."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self.inputs: list[LayerInput] = []
        self.left_out: list[str] = []

    def of(self, value: Any) -> str:
        if is_plain(value):
            return self._tensor(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, slice, torch.dtype, torch.Size):
            return repr(value)
        if isinstance(value, torch.device):
            return "device"
        kind = type(value)
        names = getattr(value, "_fields", None)
        if dataclasses.is_dataclass(value):
            names = [each.name for each in dataclasses.fields(value) if each.init]
        if names is not None and "<" not in kind.__qualname__:
            fields = ", ".join(f"{name}={self.of(getattr(value, name))}" for name in names)
            return f"importlib.import_module({kind.__module__!r}).{kind.__qualname__}({fields})"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.of(key)}: {self.of(item)}" for key, item in value.items()) + "}"
        if isinstance(value, (list, tuple)):
            items = ", ".join(map(self.of, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        self.left_out.append(kind.__name__)
        return "None"

    def _tensor(self, tensor: torch.Tensor) -> str:
        if id(tensor) not in self._names:
            self._names[id(tensor)] = f"x[{len(self.inputs)}]"
            order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis])
            self.inputs.append(
                LayerInput(_sent(tensor), dtype_name(tensor.dtype), None if tensor.is_contiguous() else order)
            )
        return self._names[id(tensor)]


def calls_of(model: Model, request: ListLayerCalls) -> tuple[list[CallLayer], dict[str, Tensor]]:
    module, calls = module_at(model.module, request.layer), list[CallLayer]()

    def note(module: torch.nn.Module, args: Any, keywords: Any) -> None:
        if len(calls) < _MOST_CALLS:
            own = _Transcript()
            arguments = [*map(own.of, args), *(f"{key}={own.of(each)}" for key, each in keywords.items())]
            calls.append(CallLayer(request.layer, ", ".join(arguments), own.inputs, own.left_out, request.kind))

    with model.restored(), torch.no_grad(), module.register_forward_pre_hook(note, prepend=True, with_kwargs=True):
        try:
            model()
        except Exception:
            if not calls:  # otherwise it may be the very fault that is to be shown
                raise
    noisy = {id(each) for name, each in model.module.named_parameters() if printable(name) in model.noisy}
    weights = {name: each for name, each in module.named_parameters() if is_plain(each)}
    are_few = sum(each.numel() for each in weights.values()) <= _MOST_WEIGHTS
    return calls, {name: _sent(each) for name, each in weights.items() if are_few or id(each) in noisy}


def call_alone(model: Model, request: CallLayer, device: torch.device) -> dict[str, Tensor]:
    """As the reproducer does."""
    x = [
        in_order(torch.from_numpy(values.data.copy()).to(getattr(torch, dtype)).to(device), order)
        for values, dtype, order in request.inputs
    ]
    call = eval(
        f"lambda layer, x: layer({request.arguments})", {"torch": torch, "importlib": importlib, "device": device}
    )
    found = layer_results(module_at(model.module, request.layer), call, x, request.kind)
    return {name: Tensor.of(to_array(each)) for name, each in found.items()}
