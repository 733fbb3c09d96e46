"""Oracles of ops that have no one right value: a validator, and a random baseline's distribution."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opgauge.calls.results import Results, Tensor
from opgauge.cases.case import Case
from opgauge.cases.inputs import NUDGES
from opgauge.cases.oracle import Oracle
from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.numerics.distributions import difference
from opgauge.numerics.errors import Expected
from opgauge.numerics.formats import Array, eps_of, widened
from opgauge.oracles.differences import upstream_of
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.scoring.score import CALL
from opgauge_runner.oracles.asking import OracleProbe
from opgauge_runner.oracles.functions import Baseline, values_of
from opgauge_runner.probe import messages

_LEAST_MISMATCH, _TIMES_THE_BASELINES = 0.05, 4


def _verdict(outputs: int, symptom: str, detail: str | None) -> Score:
    if detail is None:
        return Score(within_tolerance=True, outputs=outputs)
    return Score(within_tolerance=False, outputs=outputs, fault="tolerance", symptom=symptom, detail=detail)


class Validator(Oracle):
    has_values = False

    def __init__(self, probe: OracleProbe, path: str, baseline: Baseline | None) -> None:
        """A baseline beside it says which calls are valid."""
        self.probe, self.path, self._baseline, self.key = probe, path, baseline, "pending"

    def evaluate(self, case: Case, inputs: Sequence[Array]) -> dict[str, Array]:
        return self._baseline.evaluate(case, inputs) if self._baseline else {}

    def expected(self, trial: Trial, *, rough: bool = False) -> dict[str, Expected]:
        return {}

    def complaint(self, trial: Trial, results: Results) -> str | None:
        request = messages.Validate(self.path, trial.case.call, trial.tensors, replace(results, trace=None))
        return self.probe.ask(f"the validator {self.path}", request, size=trial.case.size)

    def scores(self, trial: Trial, results: Results) -> dict[str, Score]:
        complaint, count = self.complaint(trial, results), sum(each.data.size for each in results.arrays.values())
        return {"out": _verdict(count, "rejected by its validator", complaint and f"its validator says: {complaint}")}


class Distribution(Oracle):
    has_values, has_autograd = False, True

    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.key = baseline, "pending"
        self._latest: tuple[str, Results] | None = None

    def evaluate(self, case: Case, inputs: Sequence[Array]) -> dict[str, Array]:
        return values_of(self.baseline.run(case, inputs, seed=0))

    def expected(self, trial: Trial, *, rough: bool = False) -> dict[str, Expected]:
        return {}

    def samples(self, trial: Trial) -> Results:
        if self._latest is None or self._latest[0] != trial.inputs_digest:
            self._latest = trial.inputs_digest, self.baseline.plain(trial, random=True)
        if failure := self._latest[1].failure:
            raise OpgaugeError(f"{self.baseline.what} raised {failure.detail}")
        return self._latest[1]

    def scores(self, trial: Trial, results: Results) -> dict[str, Score]:
        theirs = self.samples(trial).arrays
        shapes = [{name: each.data.shape for name, each in side.items()} for side in (results.arrays, theirs)]
        if shapes[0] != shapes[1]:
            return {CALL: faulty("shape", f"its results have the shapes {shapes[0]}, and the baseline's {shapes[1]}")}
        if trial.case.gradient:
            return self._of_gradients(trial, results.arrays, theirs)
        return {name: _sampled(trial.case, each, theirs[name]) for name, each in results.arrays.items()}

    def _of_gradients(self, trial: Trial, ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> dict[str, Score]:
        found = {}
        for order, name in enumerate(trial.case.call.gradient_names):
            own, plain = (_mismatch(trial, each, order) for each in (ours, theirs))
            is_wrong = not own <= max(_LEAST_MISMATCH, _TIMES_THE_BASELINES * plain) and np.isfinite(plain)
            detail = f"under one seed, its slopes differ from its outputs' by {own:.0%}; the baseline's by {plain:.0%}"
            found[name] = _verdict(ours[name].data[0].size, "a gradient of another draw", detail if is_wrong else None)
        return found


def _mismatch(trial: Trial, arrays: Mapping[str, Tensor], order: int) -> float:
    """How far one gradient is from the change of the outputs between nudged inputs, as a share of that change."""
    case = trial.case
    names = case.call.gradient_names
    outputs = [widened(each.numbers()) for name, each in arrays.items() if name not in names]
    weights = [
        upstream_of(trial, at, each.shape[1:]) if each.dtype.kind == "f" else 0 for at, each in enumerate(outputs)
    ]
    gradient, operand = widened(arrays[names[order]].numbers()[0]), widened(trial.inputs[case.gradient[order]])
    shares = []
    for up in range(1 + 2 * NUDGES * order, 1 + 2 * NUDGES * (order + 1), 2):
        seen = np.concatenate(
            [((each[up] - each[up + 1]) * weight).reshape(-1) for each, weight in zip(outputs, weights, strict=True)]
        )
        foretold = gradient * (operand[up] - operand[up + 1])
        size = max(np.linalg.norm(seen), np.linalg.norm(foretold))
        shares.append((seen.sum() - foretold.sum()) / size if size else 0)
    return float(np.sqrt(np.mean(np.square(shares))))


def _sampled(case: Case, ours: Tensor, theirs: Tensor) -> Score:
    if ours.dtype != theirs.dtype:
        detail = f"dtype {ours.dtype}, expected {theirs.dtype}"
        return Score(within_tolerance=False, fault="dtype", symptom=f"a {ours.dtype} result", detail=detail)
    own, plain = (each.numbers()[0].astype(float) for each in (ours, theirs))
    if case.timed:  # one call shows no distribution
        is_broken = np.isfinite(plain).all() and not np.isfinite(own).all()
        found = ("NaN or infinity", "some outputs are not finite") if is_broken else None
    else:
        found = difference(own, plain, eps_of(ours.dtype))
    return _verdict(own.size, *(found or ("", None)))
