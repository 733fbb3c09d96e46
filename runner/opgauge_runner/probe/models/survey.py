"""A model left to itself: which layers it calls, with what, and whether it does the same again."""

from __future__ import annotations

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opgauge.calls.results import Tensor
from opgauge.layer_names import ROOT
from opgauge.numerics.formats import eps_of
from opgauge_runner.probe.model_messages import Edge, ModelSurvey, SurveyedLayer
from opgauge_runner.probe.models.alone import module_at
from opgauge_runner.probe.models.boundaries import LayerVisit, Pass, Slot
from opgauge_runner.probe.models.containers import on_host, same_values
from opgauge_runner.probe.models.loading import Model, dtype_name, random_state, sample_of
from opgauge_runner.probe.models.oracle import is_differentiated

_SAMPLED = 48
_CHECKED = 1024
# Atomic additions change the last bits from run to run. That is noise to be scored, not randomness.
_NOISE_ULP, _NOISE = 32, 1e-3

Outputs = dict[str, torch.Tensor]


class _Survey(Pass):
    def __init__(self, model: Model, reached: Callable[[str], None]) -> None:
        super().__init__(model, None, reached)
        self.layers: dict[str, SurveyedLayer] = defaultdict(lambda: SurveyedLayer([], {}, [], []))
        self.samples: dict[Slot, Any] = {}
        self.outputs: Outputs = {}
        self.differentiable: set[str] = set()

    def entered(self, visit: LayerVisit, module: torch.nn.Module) -> None:
        layer = self.layers[visit.layer]
        layer.calls, layer.callers = visit.index + 1, [*dict.fromkeys([*layer.callers, visit.caller])]

    def aliased(self, slot: Slot) -> None:
        self.layers[slot.layer].aliases.append(slot.key)

    def wrote(self, slot: Slot) -> None:
        self.layers[slot.layer].writes.append(slot.path)

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        if slot.held:
            return tensor
        if slot.is_given and torch.is_grad_enabled() and is_differentiated(slot, tensor):
            tensor = tensor.detach().requires_grad_().clone()
        if tensor.requires_grad and slot.edge != "input":
            self.differentiable.add(slot.layer)
        self.samples[slot] = sample = sample_of(tensor, _CHECKED)
        sketch = np.fmax(np.fmin(sample[:: len(sample) // _SAMPLED + 1], 1e4), -1e4)
        edge = Edge(slot.edge, tuple(tensor.shape), dtype_name(tensor.dtype), Tensor("float64", sketch))
        self.layers[slot.layer].slots[slot.key] = edge
        if slot.layer == ROOT and slot.edge == "output":
            self.outputs[slot.key] = on_host(tensor)
        return tensor


def _surveyed(model: Model, reached: Callable[[str], None], *, gradients: bool) -> _Survey:
    survey = _Survey(model, reached)
    with model.restored(), torch.set_grad_enabled(gradients):
        survey.forward()
    return survey


def free_outputs(model: Model, reached: Callable[[str], None]) -> Outputs:
    return _surveyed(model, reached, gradients=False).outputs


def survey(
    model: Model, device: torch.device, reached: Callable[[str], None], *, gradients: bool
) -> tuple[ModelSurvey, Outputs]:
    state = random_state(device)
    first = _surveyed(model, reached, gradients=False)
    allowed = 0.0 if random_state(device) != state else max(_NOISE, _NOISE_ULP * eps_of(model.dtype))
    second = None
    if gradients:
        with contextlib.suppress(Exception):  # the pass that scores the gradients meets it again, and reports it
            second = _surveyed(model, reached, gradients=True)
    for name, layer in first.layers.items():
        layer.differentiable = gradients and (second is None or name in second.differentiable)
    # Training and inference may take other kernels, so a difference between those two proves nothing.
    if second is None or _first_difference(first, second, allowed):
        slot = _first_difference(first, _surveyed(model, reached, gradients=False), allowed)
        if slot:
            cause = "two calls with the same inputs give different results" if allowed else "it draws random numbers"
            if not allowed and module_at(model.module, slot.owner()).training:
                cause += " in training mode, as dropout does; call .eval() on the model"
            return ModelSurvey({}, (slot.owner(), cause)), {}
    is_same = second is not None and _are_identical(first, second)
    return ModelSurvey(first.layers, None, is_same, _is_compiled(model)), first.outputs


def _is_compiled(model: Model) -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("frames")) or any(
        isinstance(each, torch.jit.ScriptModule) for each in model.module.modules()
    )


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
