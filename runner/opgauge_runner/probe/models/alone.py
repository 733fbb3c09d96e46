"""One layer by itself. Reproducers carry these functions as source, so they import torch themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.calls.naming import named_leaves


def in_order(tensor: Any, order: Sequence[int] | None) -> Any:
    """`order` lists the axes as they lie in memory."""
    return tensor.permute(order).contiguous().permute(np.argsort(order).tolist()) if order else tensor


def module_at(model: Any, name: str) -> Any:
    """The name has what cannot be printed written as escapes."""
    return model.get_submodule(name.encode("latin-1", "backslashreplace").decode("unicode_escape"))


def layer_results(layer: Any, call: Callable[[Any, list[Any]], Any], x: list[Any], kind: str) -> dict[str, Any]:
    """The layer's outputs, its gradients, or its inputs as it leaves them. A complex number is two real ones."""
    import torch

    inputs = {f"x[{at}]": each for at, each in enumerate(x)}
    with torch.set_grad_enabled(kind == "gradients"):
        if kind == "gradients":
            leaves = {name: each.requires_grad_() for name, each in inputs.items() if each.is_floating_point()}
            leaves.update((name, each) for name, each in layer.named_parameters() if each.requires_grad)
            x = [each.clone() for each in x]
        found = {name: each for name, each in named_leaves(call(layer, x)).items() if torch.is_tensor(each)}
    if kind == "gradients":
        ends = [each for each in found.values() if each.requires_grad]
        drawn = [np.random.RandomState(at).randint(-64, 65, each.shape) / 64 for at, each in enumerate(ends)]
        upstream = [torch.as_tensor(values).to(each.dtype).to(each.device) for values, each in zip(drawn, ends)]
        reached = dict(
            zip(leaves, torch.autograd.grad(ends, [*leaves.values()], upstream, allow_unused=True) if ends else ())
        )
        found = {
            f"grad {name}": torch.zeros_like(each) if reached.get(name) is None else reached[name]
            for name, each in leaves.items()
        }
    dense = {name: each.detach().cpu().to_dense() for name, each in (inputs if kind == "inputs" else found).items()}
    return {
        name: torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for name, each in dense.items()
    }
