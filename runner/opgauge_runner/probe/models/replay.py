"""A side's run: each tensor at a layer's edge is sent to the runner, and then replaced with the oracle's.

So what is wrong in a layer's output is that layer's own doing, and what is wrong in its input is its caller's.
Backwards likewise: the graph is cut at each edge, and each piece starts from the oracle's gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import _disable_current_modes

from opgauge.calls.results import Tensor
from opgauge.layer_names import ROOT, printable
from opgauge_runner.probe.model_messages import Computed, LayerResult, ReplayModel
from opgauge_runner.probe.models.boundaries import LayerVisit, Pass, Slot
from opgauge_runner.probe.models.containers import laid_out_as, same_values, to_array, write_into
from opgauge_runner.probe.models.gradients import ParameterWatch, Watch, ending, parameter_key, starting
from opgauge_runner.probe.models.loading import Model, fingerprint
from opgauge_runner.probe.models.tape import Tape, gradient_key, stored


class Replaying(Pass):
    def __init__(
        self, model: Model, request: ReplayModel, reached: Callable[[str], None], send: Callable[[Computed], None]
    ) -> None:
        super().__init__(model, request.taped.hooked, reached)
        self._request, self._send = request, send
        self._tape, self._judged = Tape(Path(request.taped.tape)), set(request.taped.judged)
        self._parameters = ParameterWatch(model.module, self._parameter_watch)
        self._starts: list[torch.Tensor] = []
        self._due: dict[LayerResult, torch.Tensor | None] = {}  # the gradients, each with its weight
        self._awaited: dict[str, LayerResult] = {}
        self._met: set[str] = set()
        self.has_the_inputs = True  # whether the model's function gave the same inputs as the oracle's

    def fits(self, key: str, tensor: torch.Tensor) -> bool:
        """Whether the oracle has this tensor, perhaps in another shape."""
        entry = self._tape.index.get(key)
        if entry is None or math.prod(entry.shape) != tensor.numel() * (1 + tensor.is_complex()):
            return False
        return ("float" in entry.dtype) == (tensor.is_floating_point() or tensor.is_complex())

    def send(self, result: LayerResult, key: str, tensor: torch.Tensor) -> None:
        array = to_array(tensor.to_dense() if tensor.is_sparse else tensor)
        array = stored(array, self.model.dtype) if self.model.is_wide else array
        self._send(Computed(result, key, Tensor.of(array)))

    def entered(self, visit: LayerVisit, module: torch.nn.Module) -> None:
        visit.cleanup.enter_context(self._parameters.scope(visit.layer, module))

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        is_outermost = slot.layer == ROOT
        if (slot.held and not self.is_fresh(tensor) and not is_outermost) or not self.fits(slot.key, tensor):
            return tensor
        entry, key = self._tape.index[slot.key], gradient_key(slot.key)
        self._met.add(key)
        is_judged = slot.owner() in self._judged and not slot.is_given
        if is_judged and self._request.values:
            self.send(slot.result(entry.label), slot.key, tensor)
        values = self._right(slot.key, slot, tensor.dtype).reshape(tensor.shape)
        if slot.is_given and not same_values(tensor, values):
            self.has_the_inputs = False
        if slot.held:
            write_into(tensor.data, values)
            return tensor
        replacement = laid_out_as(tensor, values)
        if not (self._request.taped.gradients and entry.tracked):
            return replacement
        if key in self._tape.index and tensor.requires_grad and is_judged:
            supply = partial(self._supply, slot, tensor.shape, tensor.dtype, tensor.device)
            with torch.enable_grad():
                self._starts.append(starting(tensor, supply))
        if not torch.is_grad_enabled():
            return replacement
        result = slot.result(entry.label, gradient=True)
        is_due = key in self._tape.index and result.layer in self._judged and (slot.is_given or not is_outermost)
        return ending(replacement, self._awaiting(key, result) if is_due else lambda gradient: None)

    def _right(self, key: str, slot: Slot, dtype: torch.dtype) -> torch.Tensor:
        values = torch.from_numpy(self._tape.read(key))
        if dtype.is_complex:
            return torch.view_as_complex(values).to(dtype)
        is_held_wide = dtype == torch.float64 and self.model.is_wide
        name = self.model.dtype if is_held_wide else self._request.narrowest.get(slot.key)
        narrow = getattr(torch, name) if name else dtype
        with _disable_current_modes():  # the oracle's would lift the cast
            if narrow.is_floating_point and narrow.itemsize < values.element_size():
                limits = torch.finfo(narrow)  # what overflows in one layer must not spoil the next
                values = torch.where(values.isinf(), values, values.clamp(limits.min, limits.max))
            return values.to(narrow).to(dtype)

    def _supply(self, slot: Slot, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        self.reached(slot.owner())
        return self._right(gradient_key(slot.key), slot, dtype).reshape(shape).to(device)

    def _awaiting(self, key: str, result: LayerResult, parameter: torch.Tensor | None = None) -> Watch:
        self._awaited[key], self._due[result] = result, parameter

        def watch(gradient: torch.Tensor) -> None:
            self._awaited.pop(key, None)
            self.send(result, key, gradient)

        return watch

    def _parameter_watch(self, layer: str, name: str, parameter: torch.Tensor) -> Watch:
        key = parameter_key(layer, name)
        entry = self._tape.index.get(key)
        if entry is None or layer not in self._judged or entry.fingerprint != fingerprint(parameter):
            return lambda gradient: None
        return self._awaiting(key, LayerResult(layer, f"grad {printable(name)}", True, is_of_a_weight=True), parameter)

    def backward(self) -> list[LayerResult]:
        """Gives the gradients that cannot be held to the oracle's."""
        if self._starts:
            torch.autograd.backward(self._starts)
        # A weight that has a gradient was also used by another way than its module, unwatched.
        unwatched = {result for result, weight in self._due.items() if weight is not None and weight.grad is not None}
        self.model.module.zero_grad()
        for key, result in self._awaited.items():
            self._send(Computed(result, key, None))
        # Where a path of the oracle's graph has no counterpart here, the layers at its ends cannot be held to it.
        unmet = (each.layers for key, each in self._tape.index.items() if each.layers and key not in self._met)
        apart = {layer for ends in unmet if ends[0] in self._request.taped.hooked for layer in ends}
        return [result for result in self._due if result in unwatched or result.layer in apart]
