"""A probe that holds one revision's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from opgauge.calls.results import Tensor
from opgauge.layer_names import ROOT
from opgauge.records import Fault
from opgauge_runner.probe import messages
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe_client.launcher import START_SECONDS, Launcher
from opgauge_runner.probe_client.processes import Probe, ProbeFailed
from opgauge_runner.probe_client.side import Side

PASS_TIMEOUTS = 20  # one pass through a model may take this many times the suite's timeout for one op

Reply = tuple[Message, list[Tensor]]


@dataclass
class ModelFailure(Exception):
    fault: Fault
    cause: str
    layer: str | None = None  # whose own code was running; none while it was loaded
    is_random: bool = False

    def __str__(self) -> str:
        if self.layer is None:
            return f"it cannot be loaded: {self.cause}"
        return f"{self.cause} (in {f'the module {self.layer}' if self.layer else 'the model itself'})"


class ModelProcess:
    def __init__(self, side: Side, path: str, dtype: str | None, scratch: Path, *, oracle: bool = False) -> None:
        """An oracle holds the model in float64 on the CPU, with its weights rounded to the dtype."""
        self.side, self.path, self.dtype, self.is_oracle = side, path, dtype, oracle
        self.weights: dict[str, str] = {}  # a fingerprint of each parameter
        self.depends_on_seed, self.was_converted = True, False
        self._trail = scratch / f"{uuid4()}.trail"
        self._launcher = Launcher(side)
        self._probe: Probe | None = None
        self._loaded: tuple[str | None, int] | None = None

    def ask(self, seed: int, request: Message, tensors: Sequence[Tensor] = ()) -> Reply:
        (answer,) = ask_each([self], seed, request, tensors)
        if isinstance(answer, ModelFailure):
            raise answer
        return answer

    def close(self) -> None:
        self._launcher.close()
        self._probe = self._loaded = None

    def begin_loading(self, seed: int) -> bool:
        """Whether there was need to."""
        if self._loaded and self._loaded[0] == self.dtype and (self._loaded[1] == seed or not self.depends_on_seed):
            return False
        self._loaded = None
        self._probe = self._launcher.probe
        model = {"path": self.path, "dtype": self.dtype, "seed": seed, "oracle": self.is_oracle}
        self.send({"step": "load", "trail": str(self._trail), **model})
        return True

    def finish_loading(self, seed: int) -> None:
        try:
            reply, _ = self.receive(START_SECONDS)
        except ModelFailure as failure:
            self.close()
            raise ModelFailure(failure.fault, f"{self.path}: {failure.cause}") from None
        if reply.get("needs_fresh_process"):
            self.close()
            self.begin_loading(seed)
            return self.finish_loading(seed)
        self.side.origins.check_named(self.path, reply["origin"])
        self.weights, self.depends_on_seed = reply["weights"], reply["depends_on_seed"]
        self._loaded, self.was_converted = (self.dtype, seed), reply["was_converted"]
        return None

    def send(self, request: Message, tensors: Sequence[Tensor] = ()) -> None:
        assert self._probe is not None
        self._probe.send(messages.ModelStep(request, tensors))

    def receive(self, timeout: float | None = None) -> Reply:
        assert self._probe is not None
        suite = self.side.suite
        try:
            reply, tensors = self._probe.receive(timeout or PASS_TIMEOUTS * suite.timeout, suite.compile_timeout)
        except ProbeFailed as lost:
            if self._probe.alive:
                raise ModelFailure("exception", lost.detail, ROOT) from None
            self.close()
            layer = self._trail.read_text().strip() if self._trail.exists() else ROOT
            raise ModelFailure(lost.fault, lost.detail, layer) from None
        if not self._probe.alive:  # its device is beyond use
            self.close()
        if cause := reply.get("exception") or reply.get("unsupported"):
            raise ModelFailure("exception", cause, reply.get("layer", ROOT))
        return reply, tensors


def ask_each(
    processes: Sequence[ModelProcess], seed: int, request: Message, tensors: Sequence[Tensor] = ()
) -> list[Reply | ModelFailure]:
    """They work at the same time, unless only one process can hold the device."""
    if not processes[0].side.suite.latency.exclusive:
        return _at_once(processes, seed, request, tensors)
    answers = []
    for process in processes:
        answers += _at_once([process], seed, request, tensors)
        process.close()
    return answers


def _at_once(
    processes: Sequence[ModelProcess], seed: int, request: Message, tensors: Sequence[Tensor]
) -> list[Reply | ModelFailure]:
    answers: dict[ModelProcess, Reply | ModelFailure] = {}
    for process in [each for each in processes if each.begin_loading(seed)]:
        try:
            process.finish_loading(seed)
        except ModelFailure as failure:
            answers[process] = failure
    ready = [each for each in processes if each not in answers]
    for process in ready:
        process.send(request | {"seed": seed}, tensors)
    for process in ready:
        try:
            answers[process] = process.receive()
        except ModelFailure as failure:
            answers[process] = failure
    return [answers[each] for each in processes]
