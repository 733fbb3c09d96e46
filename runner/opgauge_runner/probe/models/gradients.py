"""Autograd nodes that show a gradient as it passes, or put another in its place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opgauge_runner.probe.models.containers import is_plain, laid_out_as
from opgauge_runner.probe.models.tape import gradient_key

Watch = Callable[[torch.Tensor], None]


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, watch: Watch) -> torch.Tensor:
        ctx.watch = watch
        return laid_out_as(tensor, tensor)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        ctx.watch(gradients[0])
        return gradients[0], None


class _End(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, value: list[torch.Tensor], watch: Watch) -> torch.Tensor:
        ctx.watch = watch
        ctx.set_materialize_grads(False)
        return value[0]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        if gradients[0] is not None:
            ctx.watch(gradients[0])
        return None, None, None


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, supply: Callable[[], torch.Tensor]) -> torch.Tensor:
        ctx.supply = supply
        return torch.zeros(()).to(tensor.device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return ctx.supply(), None


def watched(tensor: torch.Tensor, watch: Watch) -> torch.Tensor:
    """A copy whose gradient is shown to `watch` on its way to the tensor."""
    return _Through.apply(tensor, watch)  # type: ignore[no-untyped-call,no-any-return]


def ending(value: torch.Tensor, watch: Watch) -> torch.Tensor:
    """The value, with a gradient that is shown to `watch` and then dropped. Unlike a leaf, it may be written to."""
    anchor = torch.zeros(()).to(value.device).requires_grad_()
    return _End.apply(anchor, [value.detach()], watch)  # type: ignore[no-untyped-call,no-any-return]


def starting(tensor: torch.Tensor, supply: Callable[[], torch.Tensor]) -> torch.Tensor:
    """A scalar from which a backward pass gives the tensor the gradient that is supplied, and not before it is due."""
    return _Start.apply(tensor, supply)  # type: ignore[no-untyped-call,no-any-return]


def parameter_key(layer: str, name: str) -> str:
    return gradient_key(f"{layer} parameter {name}")


class ParameterWatch:
    """Gives each layer its own view of the parameters below it.

    So a tied weight has one gradient for each layer that uses it, and none is kept once it has been seen.
    """

    def __init__(self, root: torch.nn.Module, watch_for: Callable[[str, str, torch.Tensor], Watch]) -> None:
        self._watch_for = watch_for
        self._own = {id(module): dict(module._parameters) for module in root.modules()}
        self._views: dict[tuple[str, int], torch.Tensor] = {}

    @contextlib.contextmanager
    def scope(self, layer: str, module: torch.nn.Module) -> Iterator[None]:
        swapped: list[tuple[Any, str, Any]] = []
        for prefix, holder in module.named_modules() if torch.is_grad_enabled() else ():
            if isinstance(holder, torch.jit.ScriptModule):
                continue
            for name, parameter in self._own.get(id(holder), {}).items():
                if parameter is None or not (parameter.requires_grad and is_plain(parameter)):
                    continue
                key = layer, id(parameter)
                if key not in self._views:
                    watch = self._watch_for(layer, f"{prefix}.{name}".lstrip("."), parameter)
                    self._views[key] = ending(parameter, watch)
                    vars(self._views[key]).update(vars(parameter))
                swapped.append((holder._parameters, name, holder._parameters[name]))
                holder._parameters[name] = self._views[key]
        try:
            yield
        finally:
            for parameters, name, before in swapped:
                parameters[name] = before
