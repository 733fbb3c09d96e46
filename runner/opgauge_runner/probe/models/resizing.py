"""A model's inputs with another batch, length or width.

These are axes of its first input. Axes of the same length in its other inputs, such as a mask's, move with them.
"""

from __future__ import annotations

import copy
from typing import Any

import torch

from opgauge.layer_names import Lengths
from opgauge_runner.probe.model_messages import InputAxis
from opgauge_runner.probe.models.containers import map_tensors

_INDICES = (torch.int32, torch.int64)

Inputs = tuple[tuple[Any, ...], dict[str, Any]]
Places = list[tuple[torch.Tensor, list[int]]]  # each tensor with its axes, and the first input first


def _places(inputs: Inputs) -> dict[str, Places]:
    found: dict[int, tuple[torch.Tensor, bool]] = {}
    map_tensors(inputs, lambda path, tensor, held: found.setdefault(id(tensor), (tensor, held))[0])
    first = next((tensor for tensor, held in found.values() if tensor.ndim and not held), None)
    if first is None or not first.numel():
        return {}
    others = [each for each in found.values() if each[0] is not first]
    places = {"batch": [(first, [0]), *((each, [0] * (each.shape[:1] == first.shape[:1])) for each, _ in others)]}
    for name, position in [("length", 1), ("width", first.ndim - 1)][: first.ndim - 1]:
        places[name] = [(first, [position])]
        for (tensor, held), (_, batch) in zip(others, places["batch"][1:]):
            alike = [axis for axis, each in enumerate(tensor.shape) if each == first.shape[position] and not held]
            # An axis of 1 is more likely to broadcast.
            places[name].append((tensor, [axis for axis in alike if axis not in batch and tensor.shape[axis] > 1]))
    return places


def axes_of(inputs: Inputs) -> tuple[tuple[int, ...], dict[str, InputAxis]]:
    """With the shape of the first input."""
    shape, axes = tuple[int, ...](), {}
    for name, ((first, (position,)), *others) in _places(inputs).items():
        shape, length = tuple(first.shape), first.shape[position]
        # Offsets and lengths would no longer fit, and a kernel may well rely on them where plain code does not.
        lists = [each.cpu() for each, own in others if not own and each.ndim < 2 and each.dtype in _INDICES]
        numbers = [each for each in (*inputs[0], *inputs[1].values()) if type(each) is int]
        is_described = (length > 1 and length in numbers) or any(
            each.numel() and (name != "batch" or each.numel() == length + 1 or 1 < length == each.max())
            for each in lists
        )
        # Features or channels of 1 would broadcast against the weights.
        least = 1 + (position > 0 and first.is_floating_point() and (first.ndim, position) != (3, 1))
        # How a causal mask or a list of positions would go on is not known.
        can_grow = name == "batch" or all(
            torch.equal(each.cpu(), first.cpu()) or (each.cpu() == each.cpu().narrow(axis, 0, 1)).all()
            for each, own in others
            for axis in own
        )
        axes[name] = InputAxis(position, least, can_grow, "another input may describe it" * is_described)
    return shape, axes


def resized(inputs: Inputs, lengths: Lengths) -> Inputs:
    """A shorter axis keeps its start. A longer one repeats itself."""
    places, changed = _places(inputs), dict[int, tuple[torch.Tensor, torch.Tensor]]()
    for name, length in sorted(lengths, key=lambda each: each[0] == "batch"):
        for order, (tensor, axes) in enumerate(places[name]):
            values = changed.setdefault(id(tensor), (tensor, tensor.detach().cpu()))[1]
            for axis in axes:
                # Equal rows would hide a kernel that reads the wrong one, so each repeat of the first input is turned.
                turns = range(-(-length // values.shape[axis]))
                along = 1 if axis == 0 and values.ndim > 1 else axis
                repeats = [values.roll(turn * (order == 0), along) for turn in turns]
                values = torch.cat(repeats, axis).narrow(axis, 0, length).contiguous()
            changed[id(tensor)] = tensor, values
    copies = {
        key: new.to(old.device, copy=True).requires_grad_(old.requires_grad) for key, (old, new) in changed.items()
    }
    return copy.deepcopy(inputs, copies)
