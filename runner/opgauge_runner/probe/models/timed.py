"""A model under the clock: end to end for the verdict, and layer by layer for the explanation."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch

from opgauge.calls.results import Tensor
from opgauge.layer_names import ROOT
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.clocks import Thunk
from opgauge_runner.probe.models.boundaries import hookable_modules, untraced
from opgauge_runner.probe.models.containers import map_tensors, state_restorer
from opgauge_runner.probe.models.loading import Model, sample_of
from opgauge_runner.probe.timed import Subject

_SAMPLED = 1 << 14


def float_outputs(result: Any) -> list[torch.Tensor]:
    """Without the contents of caches, in an order that a reordered dict does not change."""
    found: dict[str, torch.Tensor] = {}
    map_tensors(result, lambda path, tensor, held: tensor if held else found.setdefault(path, tensor))
    return [found[path] for path in sorted(found) if found[path].is_floating_point()]


def sampled_outputs(result: Any) -> list[Tensor]:
    return [Tensor("float64", np.array(sample_of(each, _SAMPLED))) for each in float_outputs(result)]


def timed_call(model: Model, *, gradients: bool) -> Thunk:
    parameters = [each for each in model.module.parameters() if each.requires_grad]

    def call() -> list[torch.Tensor]:
        with torch.set_grad_enabled(gradients):
            outputs = float_outputs(model())
        if gradients:
            ends = [each for each in outputs if each.requires_grad]
            torch.autograd.grad(ends, parameters, [torch.ones_like(each) for each in ends], allow_unused=True)
        return outputs

    return call


class ModelSubject(Subject):
    def __init__(self, backend: Backend, model: Model, *, gradients: bool) -> None:
        super().__init__(backend)
        self._call = timed_call(model, gradients=gradients)
        self._model = model
        self.inputs = list(model.module.parameters())

    def start(self) -> Thunk:
        return self._call

    def restorer(self) -> Thunk | None:
        # What the first call leaves may be a table that later calls use. What a second one leaves would pile up.
        model = self._model
        restore_warm = state_restorer(model.module, model.args, model.keywords)
        self._call()
        return model.restore if restore_warm() else None

    def outputs(self, result: Any) -> dict[str, Tensor]:
        return {str(at): Tensor(dtype, data[None]) for at, (dtype, data) in enumerate(sampled_outputs(result))}


def own_seconds(model: Model, layers: Collection[str], synchronize: Callable[[], None]) -> dict[str, float]:
    """Of one forward pass, for each layer without the layers that it calls."""
    seconds: dict[str, float] = defaultdict(float)
    stack, since = [ROOT], 0.0

    def switch(entering: str | None, *hook_arguments: Any) -> None:
        nonlocal since
        synchronize()
        seconds[stack[-1]] += perf_counter() - since
        if entering is None:
            stack.pop()
        else:
            stack.append(entering)
        since = perf_counter()

    with model.restored(), torch.no_grad(), contextlib.ExitStack() as hooks:
        for name, module in hookable_modules(model.module):
            if name in layers:
                hooks.enter_context(module.register_forward_pre_hook(untraced(partial(switch, name)), prepend=True))
                hooks.enter_context(module.register_forward_hook(untraced(partial(switch, None)), always_call=True))
        synchronize()
        since = perf_counter()
        model()
        switch(None)
    return seconds
