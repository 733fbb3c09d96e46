"""A model left to itself: which layers it calls, with what, and whether it does the same again."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from opgauge_runner.probe.messages import Message
from opgauge_runner.probe.models.boundaries import ROOT, Call, Pass, Slot
from opgauge_runner.probe.models.containers import on_host, same_values
from opgauge_runner.probe.models.errors import EPS
from opgauge_runner.probe.models.loading import Model, dtype_name, random_state, sample_of
from opgauge_runner.probe.models.oracle import is_differentiated

_SAMPLED = 48
_CHECKED = 1024
# Atomic additions change the last bits from run to run. That is noise to be scored, not randomness.
_NOISE_ULP, _NOISE = 32, 1e-3


class Surveyed(NamedTuple):
    reply: Message  # the layers in order of their first call, or the one that is not deterministic
    outputs: dict[str, torch.Tensor]
    is_same_with_gradients: bool = False  # to the bit


class _Survey(Pass):
    def __init__(self, model: Model, reached: Callable[[str], None]) -> None:
        super().__init__(model, None, reached)
        self.layers: dict[str, Message] = {}
        self.samples: dict[Slot, Any] = {}
        self.outputs: dict[str, torch.Tensor] = {}
        self.differentiable: set[str] = set()

    def entered(self, call: Call, module: torch.nn.Module) -> None:
        self._layer(call.layer).update(kind=type(module).__name__, calls=call.index + 1)
        if call.caller not in self._layer(call.layer)["callers"]:
            self._layer(call.layer)["callers"].append(call.caller)

    def _layer(self, name: str) -> Message:
        return self.layers.setdefault(name, {"slots": {}, "callers": [], "aliases": [], "writes": []})

    def aliased(self, slot: Slot) -> None:
        self._layer(slot.layer)["aliases"].append(slot.key)

    def wrote(self, slot: Slot) -> None:
        self._layer(slot.layer)["writes"].append(slot.path)

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        if slot.held:
            return tensor
        if slot.is_given and torch.is_grad_enabled() and is_differentiated(slot, tensor):
            tensor = tensor.detach().requires_grad_().clone()
        if tensor.requires_grad and slot.edge != "input":
            self.differentiable.add(slot.layer)
        self.samples[slot] = sample = sample_of(tensor, _CHECKED)
        sketch = np.fmax(np.fmin(sample[:: len(sample) // _SAMPLED + 1], 1e4), -1e4)  # without NaN, for JSON
        self._layer(slot.layer)["slots"][slot.key] = [
            slot.edge,
            tensor.shape,
            dtype_name(tensor.dtype),
            sketch.tolist(),
        ]
        if slot.layer == ROOT and slot.edge == "output":
            self.outputs[slot.key] = on_host(tensor)
        return tensor


def _surveyed(model: Model, reached: Callable[[str], None], *, gradients: bool) -> _Survey:
    survey = _Survey(model, reached)
    with model.restored(), torch.set_grad_enabled(gradients):
        survey.forward()
    return survey


def free_outputs(model: Model, reached: Callable[[str], None]) -> dict[str, torch.Tensor]:
    return _surveyed(model, reached, gradients=False).outputs


def survey(model: Model, device: torch.device, reached: Callable[[str], None], *, gradients: bool) -> Surveyed:
    state = random_state(device)
    first = _surveyed(model, reached, gradients=False)
    allowed = 0.0 if random_state(device) != state else max(_NOISE, _NOISE_ULP * EPS[model.dtype])
    second = None
    if gradients:
        with contextlib.suppress(Exception):  # the pass that scores the gradients meets it again, and reports it
            second = _surveyed(model, reached, gradients=True)
    for name, layer in first.layers.items():
        layer["differentiable"] = gradients and (second is None or name in second.differentiable)
    # Training and inference may take other kernels, so a difference between those two proves nothing.
    if second is None or _first_difference(first, second, allowed):
        slot = _first_difference(first, _surveyed(model, reached, gradients=False), allowed)
        if slot:
            name = slot.check()[0]
            is_training = model.module.get_submodule(name).training
            return Surveyed({"random": name, "is_training": is_training and not allowed, "draws": not allowed}, {})
    return Surveyed({"layers": first.layers}, first.outputs, second is not None and _are_identical(first, second))


def _are_identical(first: _Survey, second: _Survey) -> bool:
    if list(first.samples) != list(second.samples) or _first_difference(first, second, 0):
        return False
    return all(same_values(output, second.outputs[key]) for key, output in first.outputs.items())


def _first_difference(first: _Survey, second: _Survey, allowed: float) -> Slot | None:
    for slot, before in first.samples.items():
        after = second.samples.get(slot)
        if after is None or after.shape != before.shape:
            return slot
        finite = np.isfinite(before) & np.isfinite(after) & (np.abs(before) < 1e18)
        if np.linalg.norm((after - before)[finite]) > allowed * np.linalg.norm(before[finite]):
            return slot
    return None
