"""A side's run: each tensor at a layer's edge is scored and then replaced with the oracle's.

So what is wrong in a layer's output is that layer's own doing, and what is wrong in its input is its caller's.
Backwards likewise: the graph is cut at each edge, and each piece starts from the oracle's gradient.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from opgauge_runner.probe.models.boundaries import ROOT, Call, Pass, Selection, Slot
from opgauge_runner.probe.models.containers import laid_out_as, same_values, write_into
from opgauge_runner.probe.models.errors import Expected, Tally
from opgauge_runner.probe.models.gradients import ParameterWatch, Watch, ending, starting
from opgauge_runner.probe.models.loading import Model, fingerprint
from opgauge_runner.probe.models.oracle import gradient_key, parameter_key
from opgauge_runner.probe.models.tape import Tape, to_array

Check = tuple[str, str]  # a layer, and one of the tensors that its own code computes


def fits(entry: Mapping[str, Any] | None, tensor: torch.Tensor) -> bool:
    """Whether the oracle has this tensor, perhaps in another shape."""
    if entry is None or math.prod(entry["shape"]) != tensor.numel() * (1 + tensor.is_complex()):
        return False
    return (entry["is_mask"] or "float" in entry["dtype"]) == (tensor.is_floating_point() or tensor.is_complex())


def from_expected(expected: Expected, dtype: torch.dtype) -> torch.Tensor:
    values = torch.from_numpy(expected.values)
    if expected.is_mask:
        return torch.zeros(values.shape, dtype=dtype).masked_fill_(values, torch.finfo(dtype).min)
    if dtype.is_complex:
        return torch.view_as_complex(values).to(dtype)
    if dtype.is_floating_point and dtype.itemsize < values.element_size():
        limits = torch.finfo(dtype)  # what overflows in one layer must not spoil the next
        values = torch.where(values.isinf(), values, values.clamp(limits.min, limits.max))
    return values.to(dtype)


class Replay(Pass):
    """Scores the gradients if they are on."""

    def __init__(
        self,
        model: Model,
        layers: Selection,
        reached: Callable[[str], None],
        tape: Tape,
        narrowest: Mapping[str, str],
        *,
        values: bool,
    ) -> None:
        """`narrowest` has the slots whose dtype differs between the sides. All get the same rounding there."""
        super().__init__(model, layers.hooked, reached)
        self._selection, self._tape, self._narrowest = layers, tape, narrowest
        self._of_values, self._of_gradients = values, torch.is_grad_enabled()
        self._parameters = ParameterWatch(model.module, self._parameter_watch)
        self._starts: list[torch.Tensor] = []
        self._awaited: dict[str, Check] = {}
        self._met: set[str] = set()
        self._parameter_checks: dict[Check, torch.Tensor] = {}
        self._value_tallies: dict[Check, Tally] = defaultdict(partial(Tally, model.dtype))
        self._gradient_tallies: dict[Check, Tally] = defaultdict(partial(Tally, model.dtype))
        self.has_the_inputs = True  # whether the model's function gave the same inputs as the oracle's

    def entered(self, call: Call, module: torch.nn.Module) -> None:
        call.cleanup.enter_context(self._parameters.scope(call.layer, module))

    def cross(self, slot: Slot, tensor: torch.Tensor) -> torch.Tensor:
        entry = self._tape.index.get(slot.key)
        is_outermost = slot.layer == ROOT
        if (slot.held and not self.is_fresh(tensor) and not is_outermost) or not fits(entry, tensor):
            return tensor
        assert entry is not None
        self._met.add(gradient_key(slot.key))
        expected = self._tape.read(slot.key)
        is_judged = slot.check()[0] in self._selection.judged and not slot.is_given
        if is_judged and self._of_values:
            self._value_tallies[slot.check()].add(to_array(tensor), expected)
        values = self._rounded(slot.key, expected, tensor.dtype)
        if slot.is_given and not same_values(tensor.detach().cpu(), values.reshape(tensor.shape)):
            self.has_the_inputs = False
        if slot.held:
            write_into(tensor.data, values.reshape(tensor.shape))
            return tensor
        replacement = laid_out_as(tensor, values)
        if not (self._of_gradients and entry["tracked"]):
            return replacement
        key = gradient_key(slot.key)
        if key in self._tape.index and tensor.requires_grad and is_judged:
            with torch.enable_grad():
                self._starts.append(
                    starting(tensor, partial(self._supply, slot, tensor.shape, tensor.dtype, tensor.device))
                )
        if not torch.is_grad_enabled():
            return replacement
        check = slot.check(gradient=True)
        is_due = key in self._tape.index and check[0] in self._selection.judged and (slot.is_given or not is_outermost)
        return ending(replacement, self._awaiting(key, check) if is_due else lambda gradient: None)

    def _rounded(self, key: str, expected: Expected, dtype: torch.dtype) -> torch.Tensor:
        is_held_wide = dtype == torch.float64 and self.model.is_wide
        narrow = self.model.dtype if is_held_wide else self._narrowest.get(key)
        if narrow is None:
            return from_expected(expected, dtype)
        with _disable_current_modes():  # the oracle's would lift this cast
            return from_expected(expected, getattr(torch, narrow)).to(dtype)

    def _supply(self, slot: Slot, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        self.reached(slot.check()[0])
        return self._rounded(slot.key, self._tape.read(gradient_key(slot.key)), dtype).reshape(shape).to(device)

    def _awaiting(self, key: str, check: Check) -> Watch:
        self._awaited[key] = check

        def watch(gradient: torch.Tensor) -> None:
            self._awaited.pop(key, None)
            self._gradient_tallies[check].add(
                to_array(gradient.to_dense() if gradient.is_sparse else gradient), self._tape.read(key)
            )

        return watch

    def _parameter_watch(self, layer: str, name: str, parameter: torch.Tensor) -> Watch:
        key, check = parameter_key(layer, name), (layer, f"gradient of {name}")
        entry = self._tape.index.get(key)
        if entry is None or layer not in self._selection.judged or entry["weights"] != fingerprint(parameter):
            return lambda gradient: None
        self._parameter_checks[check] = parameter
        return self._awaiting(key, check)

    def backward(self) -> None:
        if self._starts:
            torch.autograd.backward(self._starts)
        self._starts = []
        unwatched = {check for check, parameter in self._parameter_checks.items() if parameter.grad is not None}
        self.model.module.zero_grad()
        for key, check in self._awaited.items():
            expected = self._tape.read(key)
            self._gradient_tallies[check].add(np.zeros_like(expected.values), expected)
            self._gradient_tallies[check].worst = "no gradient reaches it"
        # Where a path of the oracle's graph has no counterpart here, the layers at its ends cannot be held to it.
        unmet = (each["layers"] for key, each in self._tape.index.items() if "layers" in each and key not in self._met)
        apart = {layer for ends in unmet if ends[0] in self._selection.hooked for layer in ends}
        for check in [each for each in self._gradient_tallies if each in unwatched or each[0] in apart]:
            del self._gradient_tallies[check]

    def serves(self, tape: Tape, layers: Selection) -> bool:
        return tape.version == self._tape.version and set(layers.judged) <= set(self._selection.judged)

    def checks(self, *, gradients: bool) -> dict[str, dict[str, Any]]:
        """By layer, and then by what the tensor is to the layer."""
        found: dict[str, dict[str, Any]] = {}
        for (layer, what), tally in (self._gradient_tallies if gradients else self._value_tallies).items():
            found.setdefault(layer, {})[what] = tally.summary()
        return found
