"""A kernel's baseline, examples and validator, as one revision has them. They run in a probe of their own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge import dtypes
from opgauge.cases.case import Case, Operand
from opgauge.cases.reference_values import output_dtypes
from opgauge.catalogue.definition import Op, OracleOutput
from opgauge.dtypes import Array
from opgauge.errors import OpgaugeError
from opgauge.suite.model import Kernel
from opgauge_runner.probe.wire import Message, Tensor
from opgauge_runner.probe_client.outcomes import Outcome, Trial
from opgauge_runner.probe_client.processes import Probe, ProbeLost
from opgauge_runner.probe_client.side import START_SECONDS, Side

_ROLES = {"examples": "examples function", "validate": "validator", "find": "validator"}


class YardstickProbe:
    """One for each side. It is opened when it is needed, and again after a crash."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self._probe: Probe | None = None

    def ask(
        self, task: str, path: str, request: Message, tensors: Sequence[Tensor] = ()
    ) -> tuple[Message, list[Array]]:
        suite, name = self.side.suite, f"the {_ROLES.get(task, 'baseline')} {path}"
        # A device that one process alone can hold is the kernel's.
        device, options = ("cpu", {}) if suite.latency.exclusive else (suite.device, suite.options)
        settings = {"device": device, "options": options, "threads": suite.latency.threads}
        if not (self._probe and self._probe.alive):
            self._probe = self.side.open(bare=True)
        try:
            reply, outputs = self._probe.ask(
                {**request, **settings, "do": "yardstick", "task": task, "path": path}, tensors, timeout=START_SECONDS
            )
        except ProbeLost as lost:
            self.close()
            raise OpgaugeError(f"{name} did not return: {lost}") from None
        if "broken" in reply:
            raise OpgaugeError(f"{name} {reply['broken']}")
        if failure := reply.get("exception") or reply.get("unsupported"):
            raise OpgaugeError(f"{name} cannot be used: {failure}")
        return reply, Outcome(outputs).arrays

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None


class Yardstick:
    def __init__(self, probe: YardstickProbe, entry: Kernel) -> None:
        """`entry` names the functions."""
        self.probe, self.entry = probe, entry

    def on_baseline(self, task: str, trial: Trial, **more: Any) -> tuple[Message, list[Array]]:
        assert self.entry.baseline is not None
        return self.probe.ask(task, self.entry.baseline, trial.call | more, trial.tensors)

    def oracle(self, case: Case, inputs: Sequence[Array]) -> list[OracleOutput]:
        trial = Trial(case, inputs)
        if case.op.signature and case.op.signature.random:
            samples = self.on_baseline("samples", trial)[1]
            return [OracleOutput(each.dtype.name, each.astype(float), np.zeros(each.shape)) for each in samples]
        reply, arrays = self.on_baseline("oracle", trial)
        values, movements = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
        names = reply["dtypes"]
        if case.gradient:
            names = [case.operands[index].dtype for index in case.gradient]
        elif len(names) != len(values):
            names = output_dtypes(case, values)
        if not case.gradient:
            movements = [each * _fineness(case, name) for each, name in zip(movements, names, strict=True)]
        return [OracleOutput(*parts, reply["flat"]) for parts in zip(names, values, movements, strict=True)]

    def reference(self, op: Op, /, *arrays: Array, **keywords: Any) -> tuple[Array, ...]:
        """The baseline as an op's reference, which takes float64 arrays."""
        operands = tuple(Operand(array.dtype.name, array.shape) for array in arrays)
        dtype = next((each for each in op.dtypes if dtypes.is_inexact(each)), op.dtypes[0])
        trial = Trial(Case(op, dtype, operands, "normal", keywords), [array[None] for array in arrays])
        return tuple(self.on_baseline("reference", trial)[1])

    def validator(self, case: Case, inputs: Sequence[Array], outputs: Sequence[Tensor]) -> str | None:
        assert self.entry.validate is not None
        trial = Trial(replace(case, gradient=()), inputs)
        reply, _ = self.probe.ask("validate", self.entry.validate, trial.call, [*trial.tensors, *outputs])
        return reply.get("rejected")


def _fineness(case: Case, output: str) -> float:
    """A float32 result of narrower inputs is held to its own precision, not to theirs."""
    inputs = [dtypes.precision(each.dtype).eps for each in case.operands if dtypes.is_inexact(each.dtype)]
    if not inputs or not dtypes.is_inexact(output) or dtypes.real_part(output) == "float64":
        return 1
    return min(1, dtypes.precision(output).eps / max(inputs))
