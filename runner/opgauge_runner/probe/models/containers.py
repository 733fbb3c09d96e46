"""The tensors inside a module's arguments and results, and the state that a call leaves behind."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, MutableMapping
from typing import Any

import torch

from opgauge.numerics.formats import Array

# Takes a tensor's path, the tensor, and whether an object holds it, as a key-value cache does. Gives its replacement.
Visit = Callable[[str, torch.Tensor, bool], torch.Tensor]
_ATOMS = (str, bytes, int, float, bool, type(None), type, types.ModuleType, torch.dtype, torch.device)


def is_plain(value: Any) -> bool:
    """Whether a copy of its values could stand in for it. Subclasses, sparse and quantised tensors carry more."""
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return plain and not (value.is_quantized or value.is_nested or value.is_meta)


def map_tensors(value: Any, visit: Visit, path: str = "", held: bool = False, seen: set[int] | None = None) -> Any:
    """Tuples are rebuilt. Everything else is changed in place, because its owner may go on using it."""
    if isinstance(value, torch.Tensor):
        return visit(path, value, held) if is_plain(value) else value
    seen = set() if seen is None else seen
    if isinstance(value, _ATOMS) or callable(value) or id(value) in seen:
        return value

    def mapped(key: Any, item: Any, held: bool = held) -> Any:
        return map_tensors(item, visit, f"{path}.{key}" if path else str(key), held, seen)

    if isinstance(value, tuple):
        items = [mapped(*each) for each in enumerate(value)]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    seen.add(id(value))
    if isinstance(value, (list, MutableMapping)):
        for key, item in list(enumerate(value) if isinstance(value, list) else value.items()):
            if (new := mapped(key, item)) is not item:
                value[key] = new
        return value
    is_record = dataclasses.is_dataclass(value)
    for name in (
        [each.name for each in dataclasses.fields(value)] if is_record else list(getattr(value, "__dict__", ()))
    ):
        item = getattr(value, name, None)
        if (new := mapped(name, item, held or not is_record)) is not item:
            object.__setattr__(value, name, new)
    return value


def tensors_in(value: Any) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    map_tensors(value, lambda path, tensor, held: found.setdefault(path, tensor))
    return found


def state_restorer(*roots: Any) -> Callable[[], bool]:
    """What it gives puts the present state back, and says whether there was anything to undo."""
    containers: list[tuple[Any, Any]] = []
    tensors: list[tuple[torch.Tensor, torch.Tensor]] = []
    pending, seen = list(roots), set()
    while pending:
        value = pending.pop()
        if isinstance(value, _ATOMS) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, torch.Tensor):
            if type(value) is torch.Tensor and is_plain(value) and not value.is_inference():
                tensors.append((value, on_host(value)))
        elif isinstance(value, (list, tuple, dict)):
            pending += value.values() if isinstance(value, dict) else value
            if not isinstance(value, tuple):
                containers.append((value, _items(value)))
        elif hasattr(value, "__dict__") and (isinstance(value, torch.nn.Module) or not callable(value)):
            pending.append(vars(value))

    def restore() -> bool:
        changed = False
        for container, items in containers:
            if len(container) != len(items) or any(new[1] is not old[1] for new, old in zip(_items(container), items)):
                _refill(container, items)
                changed = True
        for tensor, before in tensors:
            if tensor.grad_fn is not None and tensor._base is None:
                tensor.detach_()  # a buffer that was written to would tie this run's graph to the next
            if tensor.shape == before.shape and not same_values(tensor, before):
                write_into(tensor.data, before)
                changed = True
        return changed

    return restore


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _refill(container: Any, items: list[tuple[Any, Any]]) -> None:
    container.clear()
    for key, item in items:
        if isinstance(container, dict):
            container[key] = item
        else:
            container.append(item)


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """A copy. A new device may lack an op or get it wrong, so it is asked for nothing but transfers."""
    return tensor.detach().to("cpu", copy=True)


def to_array(tensor: torch.Tensor) -> Array:
    """On the host, in a dtype of NumPy's, with a complex number as two real ones."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def same_values(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    tensor, other = tensor.detach().cpu(), other.detach().cpu()
    if tensor.shape != other.shape:
        return False
    return torch.equal(tensor, other) or bool(((tensor == other) | ((tensor != tensor) & (other != other))).all())


def write_into(target: torch.Tensor, values: torch.Tensor) -> None:
    """`copy_`, which also takes a broadcast target."""
    for axis, (length, stride) in enumerate(zip(target.shape, target.stride())):
        if stride == 0 and length > 1:
            target, values = target.narrow(axis, 0, 1), values.narrow(axis, 0, 1)
    target.copy_(values)


def laid_out_as(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A new tensor with these values and that one's strides, dtype and device: many faults need a layout to show."""
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    write_into(copy, values.detach() if values.shape == tensor.shape else values.detach().reshape(tensor.shape))
    return copy
