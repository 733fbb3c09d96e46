"""A user's baseline, reference, validator and generators, in a probe that never imports a kernel."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opgauge.calls.call import variables
from opgauge.calls.naming import rebuilt
from opgauge.calls.results import Results, Tensor
from opgauge_runner.probe import float64, messages
from opgauge_runner.probe.backends.base import Backend, Broken
from opgauge_runner.probe.backends.numpy_backend import NumpyBackend
from opgauge_runner.probe.calls import run_call
from opgauge_runner.probe.flags import parameters_of
from opgauge_runner.probe.functions import (
    Functions,
    argument_sources,
    array_module,
    by_place,
    keyword_sources,
    load,
)
from opgauge_runner.probe.sampling import seed
from opgauge_runner.probe.tracing import Tracer


class Oracles:
    def __init__(self, backend_class: type[Backend], start: messages.Start, tracer: Tracer) -> None:
        self._backend_class, self._start, self._tracer = backend_class, start, tracer
        self._backends: dict[tuple[type, str], Backend] = {}
        self._functions: dict[tuple[Backend, str, str | None], Functions] = {}
        self._has_float64: bool | None = None

    def backend(self, *, in_numpy: bool = False, on_cpu: bool = False) -> Backend:
        start, kind = self._start, NumpyBackend if in_numpy else self._backend_class
        device = "cpu" if in_numpy or on_cpu else start.device
        if (kind, device) not in self._backends:
            options = start.options if (kind, device) == (self._backend_class, start.device) else {}
            self._backends[kind, device] = kind(device, start.threads, options)
        return self._backends[kind, device]

    def release_memory(self) -> None:
        for backend in self._backends.values():
            backend.release_memory()

    def _wide_backend(self) -> Backend:
        """Where the device has no float64, the oracle runs on the CPU."""
        backend = self.backend()
        if self._has_float64 is None:
            self._has_float64 = backend.device == "cpu" or array_module(backend) != "torch"
            with contextlib.suppress(TypeError, RuntimeError):
                third = self._has_float64 or backend.to_native(Tensor("float64", np.ones(1))) / 3
                self._has_float64 = third is True or backend.to_numpy(third).data[0] == 1 / 3
        return backend if self._has_float64 else self.backend(on_cpu=True)

    def evaluate(self, request: messages.Evaluate) -> Results:
        lifts = request.wide and not request.in_numpy
        backend = self._wide_backend() if lifts else self.backend(in_numpy=request.in_numpy)
        call, key = request.call, (backend, request.call.op, request.path)
        if key not in self._functions:
            self._functions[key] = Functions(backend, {call.op: request.path} if request.path else {}, [])
        call = replace(call, options={**call.options, "wide": True}) if request.wide else call
        function = self._functions[key].resolve(call)
        backend.keep_float32()  # its module may have turned TF32 on
        if lifts and array_module(backend) == "numpy":
            function = function._replace(call=partial(float64.on_wide_arrays, function.call))
        if request.seed is not None:
            seed(request.seed)
        with float64.lifted(array_module(backend), load(str(request.path))[0]) if lifts else contextlib.nullcontext():
            tracer = self._tracer if request.traced else None
            results = run_call(backend, function, call, request.tensors, tracer=tracer, watched=False)
        if lifts and (narrow := [each.dtype for each in results.arrays.values() if each.dtype in float64.WIDER]):
            raise Broken(f"cannot run in float64: given float64 inputs, it returns {narrow[0]}")
        return results

    def inspect(self, request: messages.Inspect) -> messages.Inspection:
        (found, origin), torch = load(request.path), sys.modules.get("torch")
        is_built = request.builds and (request.init is not None or inspect.isclass(found))
        seed(0)
        positional, keywords = by_place(request.init or {})
        function = found(*positional, **keywords) if is_built else found
        is_torch = bool(request.builds and torch and isinstance(function, torch.nn.Module))
        facts = messages.Inspection(
            origin, *parameters_of(function.forward if is_torch else function), is_built or is_torch, is_built
        )
        if is_torch:
            parameters, saved = dict(function.named_parameters()), function.state_dict()
            buffers = {name: each for name, each in function.named_buffers() if name in saved}
            facts.state = {name: self.backend().to_numpy(each) for name, each in (parameters | buffers).items()}
            facts.buffers = tuple(buffers)
            facts.frozen = tuple(name for name, each in parameters.items() if not each.requires_grad)
            facts.is_training = function.training
            facts.constants = {
                name: (each.numel(), each.min().item())
                for name, each in parameters.items()
                if each.is_floating_point() and each.numel() and each.min() == each.max()
            }
        return facts


def validate(request: messages.Validate) -> str | None:
    """What the validator has against the results. It sees each written argument as the call left it."""
    call, results = request.call, request.results
    assert call.signature is not None
    validator = load(request.path)[0]
    arguments = ", ".join([*argument_sources(call.signature), *keyword_sources({**call.defaults, **call.keywords})])
    for draw in range(call.draws):
        arrays = {name: each.numbers()[draw, ...].copy() for name, each in results.arrays.items()}
        own = [arrays.get(name, each.numbers()[draw, ...].copy()) for name, each in zip(call.names, request.tensors)]
        names = {"np": np, "xp": _Names(), "judge": partial(complaint, validator, rebuilt(results.outline, arrays))}
        if found := eval(f"judge({arguments})", names | dict(zip(variables(len(own)), own))):
            return str(found)
    return None


def complaint(validator: Callable[..., Any], result: Any, /, *arguments: Any, **keywords: Any) -> str | None:
    """Reproducers carry this function as source."""
    try:
        answer = validator(result, *arguments, **keywords)
    except AssertionError as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        return "; ".join(lines[:2])[:300] or "an assertion failed"
    return None if answer is None or np.all(answer) else "it returned False"


class _Names:
    """A validator needs no framework, so it is given a dtype as its name."""

    def __getattr__(self, name: str) -> str:
        return name


def generate(request: messages.Generate) -> Tensor:
    return Tensor.of(load(request.path)[0](np.random.default_rng(request.seed), request.shape))
