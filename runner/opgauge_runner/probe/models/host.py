"""Keeps one model loaded, and answers the runner's requests about it."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from opgauge.calls.results import Tensor
from opgauge.layer_names import ROOT
from opgauge_runner.probe import model_messages as messages
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.float64 import torch_in_float64
from opgauge_runner.probe.functions import load
from opgauge_runner.probe.models import loading, resizing
from opgauge_runner.probe.models.isolation import call_alone, calls_of
from opgauge_runner.probe.models.op_calls import distinct_calls
from opgauge_runner.probe.models.oracle import IdealArithmetic, Recording
from opgauge_runner.probe.models.replay import Replaying
from opgauge_runner.probe.models.survey import free_outputs, survey
from opgauge_runner.probe.models.timed import ModelSubject, own_seconds, sampled_outputs
from opgauge_runner.probe.system import release_free_memory
from opgauge_runner.probe.tracing import Tracer


class ModelHost:
    model: loading.Model
    _listed: loading.Model  # on the inputs that its function gives

    def __init__(self, backend: Backend, tracer: Tracer, send: Callable[[object], None]) -> None:
        """`send` replies ahead of the answer."""
        self._backend, self._tracer, self._send = backend, tracer, send
        self._device = torch.device(backend.device)
        self._trail: int | None = None
        self._variant: messages.ModelVariant | None = None
        self._outputs: dict[str, torch.Tensor] | None = None  # with nothing replaced

    def answer(self, request: Any) -> object:
        handlers: dict[type, Callable[[Any], object]] = {
            messages.LoadModel: self._load,
            messages.SurveyModel: self._survey,
            messages.RecordModel: self._record,
            messages.ReplayModel: self._replay,
            messages.SampleOutputs: self._sampled_outputs,
            messages.TimeLayers: lambda _: own_seconds(self.model, set(request.layers), self._backend.synchronize),
            messages.ListOpCalls: lambda _: distinct_calls(self.model, self._backend.synchronize),
            messages.ListLayerCalls: lambda _: calls_of(self.model, request),
            messages.CallLayer: self._call_layer,
        }
        self._reached(ROOT)
        return handlers[type(request)](request)

    def subject(self, request: messages.ModelToTime) -> ModelSubject:
        model = loading.load_model(request.path, request.variant, self._device)
        model.add_noise(request.variant.noisy)
        return ModelSubject(self._backend, model, gradients=request.gradients)

    def _reached(self, layer: str) -> None:
        """The runner reads the trail after an exception or a crash."""
        if self._trail is not None:
            os.pwrite(self._trail, f"{layer}\n".encode(), 0)

    @contextlib.contextmanager
    def _traced(self, *, is_wanted: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if is_wanted:
                stack.callback(lambda: self._send(self._tracer.take()))
                stack.enter_context(self._tracer.tracing())
            yield

    @contextlib.contextmanager
    def _running(self, *, gradients: bool) -> Iterator[None]:
        lifted = torch_in_float64() if self.model.is_wide else contextlib.nullcontext()
        with self.model.restored(), torch.set_grad_enabled(gradients), lifted:
            yield

    def _load(self, request: messages.LoadModel) -> messages.LoadedModel | None:
        if self._trail is None:
            self._trail = os.open(request.trail, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if request.wide:  # it touches gigabytes once, and page faults are much of its time
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads this at its first allocation
        origin, variant, held = load(request.path)[1], request.variant, self._variant
        self._variant = self._outputs = None
        if held is None or held[:2] != variant[:2] or held.noisy not in ((), variant.noisy):
            for name in ("model", "_listed"):
                vars(self).pop(name, None)
            if held:
                gc.unfreeze()
                gc.collect()
            try:
                with self._traced(is_wanted=self._tracer.is_watching):
                    self._listed = loading.load_model(request.path, variant, self._device, wide=request.wide)
            except loading.AlreadyConverted:
                return None
            gc.freeze()  # each full collection of a model library's objects takes as long as a pass
            release_free_memory()
        listed = self._listed
        listed.add_noise(variant.noisy)
        self._variant, inputs = variant, (listed.args, listed.keywords)
        args, keywords = resizing.resized(inputs, variant.lengths) if variant.lengths else inputs
        self.model = replace(listed, args=args, keywords=keywords) if variant.lengths else listed
        facts = origin, self._tracer.loaded_files(), listed.depends_on_seed, listed.was_converted
        return messages.LoadedModel(*facts, *listed.state, *resizing.axes_of(inputs))

    def _survey(self, request: messages.SurveyModel) -> messages.ModelSurvey:
        with self._traced(is_wanted=True):
            found, self._outputs = survey(self.model, self._device, self._reached, gradients=request.gradients)
        if self._device.type not in ("cpu", "cuda"):  # these have every op
            with self._running(gradients=False), self._backend.fallbacks(self.model) as found.fallbacks:
                self.model()
        return found

    def _sampled_outputs(self, request: messages.SampleOutputs) -> list[Tensor]:
        with self._running(gradients=False):
            return sampled_outputs(self.model())

    def _record(self, request: messages.RecordModel) -> None:
        recording = Recording(self.model, request, self._reached)
        with contextlib.closing(recording.tape), self._running(gradients=request.taped.gradients):
            recording.forward()
            recording.backward()

    def _replay(self, request: messages.ReplayModel) -> list[messages.LayerResult]:
        """In the oracle's process, this is the model in ideal arithmetic."""
        model, taped = self.model, request.taped
        replaying = Replaying(model, request, self._reached, self._send)
        rounding = IdealArithmetic(request.eps) if model.is_wide else contextlib.nullcontext()
        with self._running(gradients=taped.gradients), rounding:
            replaying.forward()
            with self._traced(is_wanted=taped.gradients and self._tracer.is_watching):
                void = replaying.backward() if taped.gradients else []
        if request.values and ROOT in taped.judged and replaying.has_the_inputs and not model.is_wide:
            self._outputs = self._outputs or free_outputs(model, self._reached)
            for key, output in self._outputs.items():
                if replaying.fits(key, output) and output.is_floating_point():
                    replaying.send(messages.FREE_OUTPUT, key, output)
        return void

    def _call_layer(self, request: messages.CallLayer) -> dict[str, Tensor]:
        with self._running(gradients=True):
            return call_alone(self.model, request, self._device)
