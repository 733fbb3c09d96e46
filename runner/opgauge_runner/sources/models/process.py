"""The probes that hold a model's versions."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from opgauge.calls.results import Trace
from opgauge.layer_names import ROOT
from opgauge.records import Fault
from opgauge_runner.probe.messages import Request
from opgauge_runner.probe.model_messages import Computed, LoadedModel, LoadModel, ModelVariant
from opgauge_runner.probe_client.launcher import START_SECONDS, Launcher
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side

Answer = TypeVar("Answer")
Take = Callable[[Computed], None]
PASS_TIMEOUTS = 20  # one pass through a model may take this many times the suite's timeout for one op
_TICK_SECONDS = 0.05


@dataclass
class ModelFailure(Exception):
    fault: Fault
    cause: str
    layer: str | None = None  # whose own code was running; none while it was loaded
    is_random: bool = False
    is_out_of_memory: bool = False

    @property
    def is_refusal(self) -> bool:
        return self.is_out_of_memory or (self.fault == "exception" and not self.is_random)

    def __str__(self) -> str:
        if self.layer is None:
            return f"it cannot be loaded: {self.cause}"
        return f"{self.cause} (in {f'the module {self.layer}' if self.layer else 'the model itself'})"


class ModelProcess:
    loaded: LoadedModel

    def __init__(self, side: Side, path: str, scratch: Path, *, oracle: bool = False) -> None:
        """An oracle imports no kernel, and holds the model in float64 on the CPU."""
        self.side, self.path, self._is_oracle = side, path, oracle
        self.on_trace: Callable[[Trace], None] = lambda trace: None
        self._trail = scratch / f"{uuid4()}.trail"
        self._launcher = Launcher(side, for_oracles=oracle)
        self._variant: ModelVariant | None = None

    def ask(self, variant: ModelVariant, request: Request[Answer]) -> Answer:
        answer = ask_each({self: lambda computed: None}, variant, request)[self]
        if isinstance(answer, ModelFailure):
            raise answer
        return answer

    def close(self) -> None:
        self._launcher.close()

    def answering(self, variant: ModelVariant, request: Request[Any] | None, take: Take) -> Iterator[Any]:
        """Yields wherever another process may have its turn, and last the answer. Raises ModelFailure."""
        held = self._variant if self._launcher.is_running else None
        if held and held.dtype == variant.dtype and not self.loaded.depends_on_seed:
            variant = variant._replace(seed=held.seed)
        while held != variant:
            self._launcher.start()
            yield None
            self._variant = None
            try:
                loading = LoadModel(self.path, variant, self._is_oracle, str(self._trail))
                for answer in self._replies(loading, START_SECONDS, take):
                    yield answer
            except ModelFailure as failure:
                self.close()
                raise ModelFailure(failure.fault, f"{self.path}: {failure.cause}") from None
            if answer is None:  # its function keeps its model
                self.close()
                continue
            self.side.origins.check_named(self.path, answer.origin)
            self.loaded, self._variant, held = answer, variant, variant
        yield from self._replies(request, PASS_TIMEOUTS * self.side.suite.timeout, take) if request else [self.loaded]

    def _replies(self, request: Request[Any], seconds: float, take: Take) -> Iterator[Any]:
        probe = self._launcher.probe
        probe.send(request)
        while True:
            yield None
            try:
                reply = probe.receive(seconds, self.side.suite.compile_timeout)
            except ProbeFailed as failed:
                trail = self._trail.read_text(encoding="utf-8", errors="replace") if self._trail.exists() else ROOT
                layer = trail.partition("\n")[0]
                raise ModelFailure(failed.fault, failed.detail, layer, False, failed.is_out_of_memory) from None
            if isinstance(reply, Computed):
                take(reply)
            elif isinstance(reply, Trace):
                self.on_trace(reply)
            else:
                yield reply
                return


def ask_each(
    processes: Mapping[ModelProcess, Take], variant: ModelVariant, request: Request[Answer] | None
) -> dict[ModelProcess, Answer | ModelFailure]:
    """They work at the same time, unless only one process can hold the device. With no request, they only load."""
    side, answers, ticked = next(iter(processes)).side, dict[ModelProcess, Any](), time.monotonic()
    is_exclusive = side.suite.latency.exclusive
    pending = {process: process.answering(variant, request, take) for process, take in processes.items()}
    try:
        while pending:
            for process, replies in list(pending.items())[: 1 if is_exclusive else None]:
                try:
                    answers[process] = next(replies)
                except (StopIteration, ModelFailure) as end:
                    answers[process] = end if isinstance(end, ModelFailure) else answers[process]
                    del pending[process]
                    if is_exclusive:
                        process.close()
            if time.monotonic() - ticked > _TICK_SECONDS:  # a probe that keeps sending is never waited for
                side.parents.of(side.prepared.environment).tick()
                ticked = time.monotonic()
    finally:
        for process in pending:  # its replies would be taken for those of the next request
            process.close()
    return answers
