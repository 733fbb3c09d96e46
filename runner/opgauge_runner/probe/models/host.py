"""Keeps one model loaded, and answers the runner's requests about it."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path

import torch

from opgauge.calls.results import Tensor
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.float64 import torch_in_float64
from opgauge_runner.probe.functions import describe_error, load
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe.models.boundaries import ROOT, Selection
from opgauge_runner.probe.models.errors import Tally
from opgauge_runner.probe.models.isolation import call_alone, calls_of
from opgauge_runner.probe.models.loading import AlreadyConverted, Model, fingerprint, load_model
from opgauge_runner.probe.models.op_calls import distinct_calls
from opgauge_runner.probe.models.oracle import Recording, ideal_arithmetic
from opgauge_runner.probe.models.replay import Replay, fits
from opgauge_runner.probe.models.survey import Surveyed, free_outputs, survey
from opgauge_runner.probe.models.tape import Tape, TapeWriter, to_array
from opgauge_runner.probe.models.timed import ModelSubject, own_seconds, sampled_outputs
from opgauge_runner.probe.system import release_free_memory

Reply = tuple[Message, list[Tensor]]
TRAIL_BYTES = 512


class ModelHost:
    model: Model

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._device = torch.device(backend.device)
        self._layer = ROOT
        self._trail: int | None = None
        self._surveyed: Surveyed | None = None
        self._with_values: Replay | None = None  # the latest pass, if it has answered the next request as well

    def answer(self, request: Message, tensors: list[Tensor]) -> Reply:
        self._reached(ROOT)
        try:
            reply: Reply = getattr(self, "_" + request["step"])(request, tensors)
        except AlreadyConverted:
            return {"needs_fresh_process": True}, []
        except (Exception, SystemExit) as error:
            return {"exception": describe_error(error), "layer": self._layer}, []
        return reply

    def subject(self, request: Message) -> ModelSubject:
        model = load_model(request["path"], request["dtype"], self._device, request["seed"])
        return ModelSubject(self._backend, model, gradients=request["gradients"])

    def _reached(self, layer: str) -> None:
        """The runner reads the trail if this process dies."""
        self._layer = layer
        if self._trail is not None:
            os.pwrite(self._trail, layer.encode().ljust(TRAIL_BYTES), 0)

    def _load(self, request: Message, tensors: list[Tensor]) -> Reply:
        if self._trail is None:
            self._trail = os.open(request["trail"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        vars(self).pop("model", None)
        self._surveyed = self._with_values = None
        gc.collect()
        if request["oracle"]:  # it touches gigabytes once, and page faults are much of its time
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch reads this at its first allocation
        # The oracle keeps off the device, whose kernels are what is in doubt.
        device = torch.device("cpu") if request["oracle"] else self._device
        self.model = model = load_model(
            request["path"], request["dtype"], device, request["seed"], wide=request["oracle"]
        )
        release_free_memory()
        return {
            "origin": load(request["path"])[1],
            "depends_on_seed": model.depends_on_seed,
            "was_converted": model.was_converted,
            "weights": {name: fingerprint(each) for name, each in model.module.named_parameters()},
        }, []

    @contextlib.contextmanager
    def _running(self, *, gradients: bool) -> Iterator[None]:
        lifted = torch_in_float64() if self.model.is_wide else contextlib.nullcontext()
        with self.model.restored(), torch.set_grad_enabled(gradients), lifted:
            yield

    def _survey(self, request: Message, tensors: list[Tensor]) -> Reply:
        self._surveyed = survey(self.model, self._device, self._reached, gradients=request["gradients"])
        return self._surveyed.reply | {"fallbacks": self._fallbacks()}, []

    def _fallbacks(self) -> list[str]:
        if self._device.type in ("cpu", "cuda"):  # these have every op
            return []
        with self._running(gradients=False), self._backend.fallbacks(self.model) as found:
            self.model()
        return found

    def _outputs(self, request: Message, tensors: list[Tensor]) -> Reply:
        with self._running(gradients=False):
            return {}, sampled_outputs(self.model())

    def _record(self, request: Message, tensors: list[Tensor]) -> Reply:
        with contextlib.closing(TapeWriter(Path(request["tape"]), self.model.dtype)) as tape:
            recording = Recording(self.model, _selection(request), self._reached, tape, request["seed"])
            with self._running(gradients=request["gradients"]):
                recording.forward()
                if request["gradients"]:
                    recording.backward()
        return {}, []

    def _replay(self, request: Message, tensors: list[Tensor]) -> Reply:
        """In the oracle's process, this gives the errors of ideal arithmetic."""
        tape, layers, gradients = Tape(Path(request["tape"])), _selection(request), request["gradients"]
        replay, self._with_values = self._with_values, None
        if gradients or replay is None or not replay.serves(tape, layers):
            # Where training and inference give the same bits, one pass scores values and gradients.
            values = not gradients or bool(self._surveyed and self._surveyed.is_same_with_gradients)
            rounding = ideal_arithmetic(self.model.dtype) if self.model.is_wide else contextlib.nullcontext()
            with self._running(gradients=gradients), rounding:
                replay = Replay(self.model, layers, self._reached, tape, request["narrowest"], values=values)
                replay.forward()
                if gradients:
                    replay.backward()
            self._with_values = replay if gradients and values else None
        is_whole = ROOT in layers.judged and replay.has_the_inputs and not (gradients or self.model.is_wide)
        return {"checks": replay.checks(gradients=gradients), "whole": self._whole(tape) if is_whole else None}, []

    def _whole(self, tape: Tape) -> Message:
        """The error of the model's outputs when nothing is replaced."""
        tally = Tally(self.model.dtype)
        outputs = self._surveyed.outputs if self._surveyed else free_outputs(self.model, self._reached)
        for key, output in outputs.items():
            if fits(tape.index.get(key), output) and output.is_floating_point():
                tally.add(to_array(output), tape.read(key))
        return tally.summary()

    def _calls(self, request: Message, tensors: list[Tensor]) -> Reply:
        return {"calls": distinct_calls(self.model, self._backend.synchronize)}, []

    def _layer_calls(self, request: Message, tensors: list[Tensor]) -> Reply:
        return calls_of(self.model, request["layer"])

    def _alone(self, request: Message, tensors: list[Tensor]) -> Reply:
        with self._running(gradients=True):
            return call_alone(self.model, request, tensors, torch.device("cpu") if self.model.is_wide else self._device)

    def _times(self, request: Message, tensors: list[Tensor]) -> Reply:
        return {"seconds": own_seconds(self.model, set(request["hooked"]), self._backend.synchronize)}, []


def _selection(request: Message) -> Selection:
    return Selection(set(request["hooked"]), set(request["judged"]))
