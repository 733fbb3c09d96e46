"""Another upstream gradient for the backward passes of a test. Most are contiguous, and many are all ones."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import pytest

from opgauge_runner.probe.testing.records import is_called_by_a_test


def change_upstream(how: str, patches: pytest.MonkeyPatch) -> None:
    if torch := sys.modules.get("torch"):
        {"uneven": _make_uneven, "strided": _make_strided}[how](torch, patches)


def _make_strided(torch: Any, patches: pytest.MonkeyPatch) -> None:
    """Each hand-written backward pass gets its usual values, with a NaN between every two."""
    node = torch.autograd.function.BackwardCFunction
    apply = node.apply

    def strided(given: Any) -> Any:
        if not (isinstance(given, torch.Tensor) and given.ndim and given.is_floating_point()):
            return given
        return torch.stack([given, torch.full_like(given, torch.nan)], -1)[..., 0]

    patches.setattr(node, "apply", lambda context, *given: apply(context, *map(strided, given)))


def _make_uneven(torch: Any, patches: pytest.MonkeyPatch) -> None:
    """The weights follow from the shape alone, so the kernel and its baseline get the same ones."""

    def weighted(outputs: Any, given: Any) -> Any:
        if not isinstance(outputs, torch.Tensor):
            given = [given] if isinstance(given, torch.Tensor) else given or [None] * len(outputs)
            return list(map(weighted, outputs, given))
        given = given[0] if isinstance(given, (tuple, list)) else given
        given = torch.ones_like(outputs) if given is None else given
        weights = 0.5 + torch.arange(given.numel(), device=given.device) % 3 / 4
        return given * weights.view(given.shape).to(given.dtype)

    def patch(owner: Any, name: str, gradients: str) -> None:
        plain = getattr(owner, name)

        def starting(*arguments: Any, **keywords: Any) -> Any:
            bound = inspect.signature(plain).bind(*arguments, **keywords)
            if is_called_by_a_test():  # a kernel may run a backward pass of its own
                outputs = next(iter(bound.arguments.values()))
                bound.arguments[gradients] = weighted(outputs, bound.arguments.get(gradients))
            return plain(*bound.args, **bound.kwargs)

        patches.setattr(owner, name, starting)

    patch(torch.Tensor, "backward", "gradient")
    patch(torch.autograd, "backward", "grad_tensors")
    patch(torch.autograd, "grad", "grad_outputs")
