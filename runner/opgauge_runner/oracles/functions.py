"""A user's function as the oracle: a baseline in the suite's framework, or a reference in NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from opgauge import dtypes
from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.inputs import make_inputs
from opgauge.cases.trial import Trial
from opgauge.cases.variations import ordinary
from opgauge.errors import OpgaugeError
from opgauge.numerics.formats import Array, is_narrow, widened
from opgauge.oracles.computed import ComputedOracle
from opgauge.oracles.expecting import output_dtypes
from opgauge_runner.oracles.asking import OracleProbe, plain_call
from opgauge_runner.probe import messages


class FunctionOracle(ComputedOracle):
    role: ClassVar[str]
    in_numpy: ClassVar[bool]

    def __init__(self, probe: OracleProbe, path: str) -> None:
        self.probe, self.path, self.key = probe, path, "pending"
        self.what, self.plain_name = f"the {self.role} {path}", f"its {self.role}"

    def run(self, case: Case, inputs: Sequence[Array], *, seed: int | None = None, traced: bool = False) -> Results:
        """In float64. float8 is a storage format, which a baseline decodes itself."""
        wide = dtypes.INEXACT + dtypes.FLOAT8 * self.in_numpy
        tensors = [Tensor.of(widened(each) if each.dtype.name in wide else each) for each in inputs]
        call = replace(plain_call(case, len(inputs[0]), gradient=self.has_autograd), timed=False)
        request = messages.Evaluate(self.path, call, tensors, True, self.in_numpy, seed, traced)
        return self.probe.ask(
            self.what, request, size=sum(each.size for each in inputs), is_listed=not case.is_unlisted
        )

    def evaluate(self, case: Case, inputs: Sequence[Array]) -> dict[str, Array]:
        return values_of(self.run(case, inputs))

    def path_of(self, case: Case) -> object:
        trace = self.run(case, make_inputs(case), traced=True).trace
        return trace and {
            (file, *step[:2]) for file, steps in trace.steps.items() for step in steps
        }, trace and trace.branches


def values_of(results: Results) -> dict[str, Array]:
    found = {name: each.numbers() for name, each in results.arrays.items()}
    return {name: widened(each) if each.dtype.kind in "fc" else each for name, each in found.items()}


class Baseline(FunctionOracle):
    role, in_numpy = "baseline", False

    def __init__(self, probe: OracleProbe, path: str) -> None:
        super().__init__(probe, path)
        self.has_autograd = probe.side.description.gradients
        self._dtypes: dict[str, dict[str, str]] = {}

    def run(self, case: Case, inputs: Sequence[Array], *, seed: int | None = None, traced: bool = False) -> Results:
        try:
            return super().run(case, inputs, seed=seed, traced=traced)
        except OpgaugeError as error:
            is_exception = str(error).startswith(f"{self.what} raised ") and not case.is_unlisted
            plain = (
                self.plain(Trial.of(ordinary(case), 0)) if is_exception and case.values in ("normal", GIVEN) else None
            )
            if plain and not plain.failure and case.draws == len(inputs[0]):
                raise OpgaugeError(str(error).replace(" raised ", " cannot run in float64: ", 1)) from None
            raise

    def plain(self, trial: Trial, *, random: bool = False) -> Results:
        call = plain_call(trial.case, trial.case.draws, gradient=True, random=random)
        return self.probe.plain(self.what, messages.Evaluate(self.path, call, trial.tensors))

    def dtypes_of(self, trial: Trial, values: Mapping[str, Array]) -> Mapping[str, str]:
        """As it gives them in the case's own dtype, or where it cannot run so, as its inputs suggest."""
        case = trial.case
        key = repr(
            (
                [(each.dtype, each.scalar, not each.shape) for each in case.operands],
                case.all_keywords,
                case.op.settings,
                list(values),
            )
        )
        if key not in self._dtypes:
            plain = self.plain(
                trial.changed([each[:1] for each in trial.inputs[: len(case.operands)]], draws=1, gradient=())
            )
            found = {name: each.dtype for name, each in plain.arrays.items()}
            found |= {
                name: case.operands[at].dtype for name, at in zip(case.call.gradient_names, case.gradient, strict=True)
            }
            if plain.failure or not found.keys() >= values.keys():
                return inferred_dtypes(case, values) | found
            self._dtypes[key] = found
        return self._dtypes[key]


class NumpyReference(FunctionOracle):
    role, in_numpy = "reference", True

    def plain(self, trial: Trial) -> Results | None:
        """The reference in float32, which is what kernels of 16 bits compute in too."""
        case = trial.case
        inputs = [
            each.astype(np.float32) if is_narrow(each.dtype.name) else each
            for each in trial.inputs[: len(case.operands)]
        ]
        call = plain_call(case, case.draws, gradient=False)
        found = self.probe.plain(
            self.what, messages.Evaluate(self.path, call, list(map(Tensor.of, inputs)), in_numpy=True)
        )
        if found.failure:
            return None
        kinds = inferred_dtypes(case, values_of(found))
        return Results({name: Tensor.of(dtypes.rounded(each.data, kinds[name])) for name, each in found.arrays.items()})

    def dtypes_of(self, trial: Trial, values: Mapping[str, Array]) -> Mapping[str, str]:
        return inferred_dtypes(trial.case, values)


def inferred_dtypes(case: Case, values: Mapping[str, Array]) -> dict[str, str]:
    written = {case.call.names[index]: case.operands[index].dtype for index in case.call.written}
    return dict(zip(values, output_dtypes(case, list(values.values())), strict=True)) | written
