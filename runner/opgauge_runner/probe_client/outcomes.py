"""Running cases on one side. A case that crashes or hangs its process costs only itself."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import xxhash

from opgauge import dtypes
from opgauge.cases.case import Case
from opgauge.cases.inputs import make_inputs
from opgauge.dtypes import Array
from opgauge.records import Fault
from opgauge_runner.probe import wire
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import Side
from opgauge_runner.revisions.commands import kill_group

_SHORTEST_LIMIT = 0.5
_HANGS_IN_A_ROW = 8


@dataclass(frozen=True, eq=False)
class Trial:
    """A case with its inputs."""

    case: Case
    inputs: Sequence[Array]

    @classmethod
    def of(cls, case: Case, seed: int, *, flushes: bool = False) -> "Trial":
        return cls(case, make_inputs(case, seed, flushes=flushes))

    @cached_property
    def tensors(self) -> list[Tensor]:
        names = [operand.dtype for operand in self.case.operands] + [self.case.dtype]
        tensors = [Tensor(name, array) for name, array in zip(names, self.inputs, strict=False)]
        for index, operand in enumerate(self.case.operands):
            if operand.scalar and dtypes.is_inexact(operand.dtype):
                tensors[index] = Tensor("float64", self.inputs[index].astype(float))
        return tensors

    @cached_property
    def inputs_digest(self) -> str:
        """Of all that the right outputs depend on."""
        return _digest(self.case.inputs_id + repr(self.case.all_keywords), self.tensors)

    @property
    def digest(self) -> str:
        return f"{self.inputs_digest} {self.case.id_in_any_mode}"

    @property
    def signature(self) -> str:
        """All that a compiler may specialise on, which is everything but the values."""
        return repr(self.call | {"draws": None})

    @property
    def call(self) -> Message:
        case = self.case
        return {
            "op": case.op.name,
            "own_op": bool(case.op.reference_key),
            "operator": case.op.operator,
            "dtype": case.dtype,
            "operands": [(operand.dtype, operand.layout, operand.scalar) for operand in case.operands],
            "shapes": case.shapes,
            "keywords": case.keywords,
            "defaults": case.op.keywords,
            "features": case.op.features,
            "form": case.form,
            "out_layout": case.out_layout,
            "gradient": case.gradient,
            "upstream_layout": case.upstream_layout,
            "mode": case.mode,
            "must_raise": case.must_raise,
            "draws": case.draws,
            "options": case.options,
            "result": case.op.result,
            "timed": case.timed,
            "signature": case.op.signature and case.op.signature._asdict(),
        }


@dataclass(frozen=True, eq=False)
class Outcome:
    outputs: Sequence[Tensor] = ()
    fault: Fault | None = None
    detail: str = ""
    unsupported: str | None = None
    skipped: bool = False  # not run, which says nothing of the kernel
    unscored: dict[str, str] = field(default_factory=dict)
    fallback: str | None = None  # how it ran, if not as it was asked to
    wrapped: bool = False  # its one output came in a list or tuple

    @classmethod
    def of(cls, reply: Message, outputs: Sequence[Tensor]) -> "Outcome":
        if "unsupported" in reply:
            return cls(unsupported=reply["unsupported"])
        for fault in ("exception", "mutation"):
            if fault in reply:
                return cls(outputs, fault, reply[fault], fallback=reply.get("fallback"))
        return cls(
            outputs, unscored=reply.get("unscored", {}), fallback=reply.get("fallback"), wrapped="wrapped" in reply
        )

    @cached_property
    def digest(self) -> str:
        said = self.fault, self.detail, self.unsupported, self.unscored, self.fallback, self.wrapped
        return _digest(repr(said), self.outputs)

    @property
    def arrays(self) -> list[Array]:
        return [tensor.data.view(dtypes.numpy_dtype(tensor.dtype)) for tensor in self.outputs]


def _digest(text: str, tensors: Sequence[Tensor]) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for dtype, data in tensors:
        digest.update(f"{dtype}{data.shape}".encode())
        digest.update(data.reshape(-1).view("u1").data)
    return digest.hexdigest()


class Batch:
    """Trials, ready to be sent."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        calls: list[Message] = []
        tensors: list[Tensor] = []
        for trial in trials:
            calls.append(trial.call | {"tensors": (len(tensors), len(tensors) + len(trial.tensors))})
            tensors += trial.tensors
        self.trials = trials
        self.encoded = wire.encode({"do": "run", "calls": calls}, tensors)
        self.digest = " ".join(trial.digest + trial.case.mode for trial in trials)


class Executor:
    def __init__(self, side: Side, idle: Callable[[], bool] = lambda: False) -> None:
        """`idle` is called while a reply is awaited, until it returns false."""
        self.side, self._idle = side, idle
        self._probe: Probe | None = None
        self._ready = False
        # By op: a kernel that always hangs must not cost the full limit for each of its hundreds of cases.
        self._hangs: dict[str, int] = {}
        self._slowest: dict[str, float] = {}
        self._spinning: set[str] = set()  # ops that were busy for the whole allowance, and so were not compiling

    def kill(self) -> None:
        """Ahead of `restart`, which waits for the probe to end."""
        if self._probe and self._probe.alive:
            kill_group(self._probe.pid)

    def restart(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None

    def start(self) -> Probe:
        """Does not wait for the kernels to be imported, so that both sides can do that at once."""
        if self._probe is None:
            self._probe, self._ready = self.side.starting(poison=True), False
        return self._probe

    def submit(self, encoded: bytes) -> None:
        probe = self.start()
        if not self._ready:
            self._use_the_wait(probe)
            self.side.started(probe)
            self._ready = True
        probe.send_encoded(encoded)

    def run(self, trials: Sequence[Trial]) -> list[Outcome]:
        self.submit(Batch(trials).encoded)
        return self.collect(trials)

    def collect(self, trials: Sequence[Trial]) -> list[Outcome]:
        """The outcomes of what was submitted."""
        outcomes: list[Outcome] = []
        while len(outcomes) < len(trials):
            assert self._probe is not None
            self._use_the_wait(self._probe)
            trial, started = trials[len(outcomes)], time.monotonic()
            case, signature = trial.case, trial.signature
            is_first = signature not in self._probe.compiled or case.mode != "eager"
            may_compile = is_first and case.op.name not in self._spinning
            self._probe.compiled.add(signature)
            try:
                reply = self._probe.receive(self._limit(case), self.side.suite.compile_timeout * may_compile)
            except ProbeLost as lost:
                if lost.was_busy:
                    self._spinning.add(case.op.name)
                outcomes.append(Outcome(fault=lost.fault, detail=lost.detail))
                if lost.fault == "timeout":
                    self._hangs[case.op.name] = self._hangs.get(case.op.name, 0) + 1
                    self._skip_if_hopeless(trials, outcomes)
                self._resume(trials[len(outcomes) :])
                continue
            self._slowest[case.op.name] = max(self._slowest.get(case.op.name, 0), time.monotonic() - started)
            outcomes.append(Outcome.of(*reply))
            if not self._probe.alive:
                self._resume(trials[len(outcomes) :])
        return outcomes

    def _use_the_wait(self, probe: Probe) -> None:
        while not probe.has_replied() and self._idle():
            pass

    def _resume(self, remaining: Sequence[Trial]) -> None:
        self.restart()
        if remaining:
            self.submit(Batch(remaining).encoded)

    def _limit(self, case: Case) -> float:
        limit = self.side.suite.timeout
        if case.op.name not in self._hangs:
            return limit
        return min(limit, max(_SHORTEST_LIMIT, limit / 30, 10 * self._slowest.get(case.op.name, 0)))

    def _skip_if_hopeless(self, trials: Sequence[Trial], outcomes: list[Outcome]) -> None:
        recent = outcomes[-_HANGS_IN_A_ROW:]
        if len(recent) < _HANGS_IN_A_ROW or not all(each.fault == "timeout" or each.skipped for each in recent):
            return
        hung = trials[len(outcomes) - 1].case
        for trial in trials[len(outcomes) :]:
            if (trial.case.op, trial.case.dtype) != (hung.op, hung.dtype):
                break
            outcomes.append(Outcome(unsupported=f"not run: {_HANGS_IN_A_ROW} cases in a row hung", skipped=True))
