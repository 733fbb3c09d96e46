"""One layer by itself, as a reproducer calls it."""

from __future__ import annotations

import dataclasses
import importlib
import math
from typing import Any

import numpy as np
import torch

from opgauge.calls.results import Tensor
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe.models.containers import is_plain
from opgauge_runner.probe.models.loading import Model, dtype_name
from opgauge_runner.probe.models.tape import to_array
from opgauge_runner.probe.models.transcript import HELPERS

_MOST_CALLS = 4
_MOST_WEIGHTS = 1 << 20


def _sent(tensor: torch.Tensor) -> Tensor:
    array = tensor.detach().cpu().resolve_conj().numpy() if tensor.is_complex() else to_array(tensor)
    return Tensor(array.dtype.name, array.copy())


class _Transcript:
    """Arguments as source text, in which the tensors are x[0], x[1] and so on."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._tensors = tensors
        self._names: dict[int, str] = {}
        self.inputs: list[Message] = []
        self.left_out: list[str] = []

    def of(self, value: Any) -> str:
        if is_plain(value):
            return self._tensor(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str, slice, torch.dtype, torch.Size):
            return repr(value)
        if isinstance(value, torch.device):
            return "DEVICE"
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
            layout = None if tensor.is_contiguous() else order
            self.inputs.append({"at": len(self._tensors), "dtype": dtype_name(tensor.dtype), "order": layout})
            self._tensors.append(_sent(tensor))
        return self._names[id(tensor)]


def calls_of(model: Model, layer: str) -> tuple[Message, list[Tensor]]:
    """What the layer is called with, the first few times, and its weights unless they are many."""
    module, tensors = model.module.get_submodule(layer), []  # type: ignore[var-annotated]
    calls: list[Message] = []

    def note(module: torch.nn.Module, args: Any, keywords: Any) -> None:
        if len(calls) < _MOST_CALLS:
            transcript = _Transcript(tensors)
            arguments = [*map(transcript.of, args), *(f"{key}={transcript.of(each)}" for key, each in keywords.items())]
            calls.append(
                {"arguments": ", ".join(arguments), "inputs": transcript.inputs, "left_out": transcript.left_out}
            )

    with model.restored(), torch.no_grad(), module.register_forward_pre_hook(note, prepend=True, with_kwargs=True):
        try:
            model()
        except Exception:
            if not calls:  # otherwise it may be the very fault that is to be shown
                raise
    parameters = {name: each for name, each in module.named_parameters() if is_plain(each)}
    weights = {}
    for name, each in parameters.items() if sum(each.numel() for each in parameters.values()) <= _MOST_WEIGHTS else ():
        weights[name] = len(tensors)
        tensors.append(_sent(each))
    return {"calls": calls, "weights": weights, "has_weights": bool(parameters)}, tensors


def call_alone(
    model: Model, request: Message, tensors: list[Tensor], device: torch.device
) -> tuple[Message, list[Tensor]]:
    """By the reproducer's own helpers, so that it shows exactly what was run."""
    names: dict[str, Any] = {"np": np, "torch": torch, "importlib": importlib, "DEVICE": device}
    exec(HELPERS, names)
    inputs = [
        names["tensor"](each.data, given["dtype"], given["order"]) for each, given in zip(tensors, request["inputs"])
    ]
    layer = model.module.get_submodule(request["layer"])
    call = eval(f"lambda layer, x: layer({request['arguments']})", names)
    results = names["results"](layer, call, inputs, request["kind"])
    arrays = {name: to_array(each.cpu().to_dense()) for name, each in results.items()}
    return {"names": list(arrays)}, [Tensor(each.dtype.name, each) for each in arrays.values()]
