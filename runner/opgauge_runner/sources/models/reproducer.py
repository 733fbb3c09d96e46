"""From a layer's fault to a script: that one module, its weights, and the smallest input that shows it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opgauge.calls.results import Tensor
from opgauge.errors import OpgaugeError
from opgauge.layer_names import LayerCase, ancestors, layer_label
from opgauge.numerics.formats import Array
from opgauge.records import CaseResult
from opgauge.verdicts.blame import Errors, exceeds, is_noise
from opgauge.verdicts.rules import NO_VALUES
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe.models.errors import EPS, Expected, Tally, expectation
from opgauge_runner.progress import Progress
from opgauge_runner.scripts.limits import script_title
from opgauge_runner.scripts.proof import is_proven
from opgauge_runner.sources.models.process import ModelFailure, ModelProcess
from opgauge_runner.sources.models.script import LayerCall, Wrong, write_script
from opgauge_runner.sources.models.versions import Versions

_MOST_TRIES = 80
_CLEARLY_WORSE = 3
_MOST_DILUTION = 16  # a smaller input must keep this much of the fault's size
_ELEMENTS_SHOWN = 4


class _Failure(NamedTuple):
    size: float  # in ULP
    wrong: Wrong | None = None  # none where the call gives no result


@dataclass
class LayerReproducer:
    setup: Setup
    versions: Versions
    result: CaseResult
    progress: Progress

    def __post_init__(self) -> None:
        accuracy, versions = self.result.accuracy, self.versions
        self._score = accuracy.head if accuracy else None
        self._fault = self._score.fault if self._score else None
        self._right = next(
            (versions.processes[role] for role in ("base", "baseline") if role in versions.surveys), None
        )
        self._tries = 0

    def script(self, case: LayerCase) -> str:
        """A layer that shows its fault only among others, as with a cache, is taken with the module around it."""
        kind = "inputs" if self._fault == "mutation" else "gradients" if case.gradient else "outputs"
        for layer in ancestors(case.layer):
            for call, weights in self._calls(layer, kind):
                if failure := self._failure(call):
                    for shown, found in (self._shrunk(call, failure), (call, failure)):
                        title = script_title(self.setup, self.result)
                        text = write_script(title, self.versions, case.layer, self._score, shown, weights, found.wrong)
                        self.progress("Trying the script", 0, 0)
                        if is_proven(text, self.setup):
                            return text
        raise OpgaugeError(
            f"{self.result.id} has no reproducer: called by itself, {layer_label(case.layer)} is not clearly wrong "
            "on any one value, nor is a module around it"
        )

    def _calls(self, layer: str, kind: str) -> Iterator[tuple[LayerCall, dict[str, Array] | None]]:
        versions = self.versions
        head = versions.processes["head"]
        # Arguments are taken from the head where it gets that far, since they must suit its signature.
        for process in filter(None, [head, self._right]):
            try:
                reply, tensors = process.ask(versions.seed, {"step": "layer_calls", "layer": layer})
            except ModelFailure:
                continue
            # A weight that differs between the sides may be the fault itself.
            prefix, right = f"{layer}.".lstrip("."), (self._right or head).weights
            shared = {
                name: at
                for name, at in reply["weights"].items()
                if right.get(prefix + name) == head.weights.get(prefix + name)
            }
            weights = {name: tensors[at].data for name, at in shared.items()}
            for call in reply["calls"]:
                arrays = tuple(tensors[each["at"]].data for each in call["inputs"])
                found = LayerCall(layer, kind, call["arguments"], call["inputs"], arrays, call["left_out"])
                yield found, weights if weights or not reply["has_weights"] else None
            return

    def _results(self, process: ModelProcess, call: LayerCall) -> dict[str, Array]:
        request: Message = {"layer": call.layer, "kind": call.kind, "arguments": call.arguments, "inputs": call.inputs}
        tensors = [Tensor(each.dtype.name, each) for each in call.arrays]
        reply, results = process.ask(self.versions.seed, {"step": "alone", **request}, tensors)
        return {name: each.data for name, each in zip(reply["names"], results, strict=True)}

    def _failure(self, call: LayerCall) -> _Failure | None:
        self._tries += 1
        self.progress("Shrinking", self._tries, 0)
        versions = self.versions
        try:
            exact = self._results(versions.oracle, call) if versions.oracle else {}
            right = self._results(self._right, call) if self._right else {}
        except ModelFailure:
            return None
        try:
            head = self._results(versions.processes["head"], call)
        except ModelFailure as failure:
            same = self._score and (self._score.detail or "").partition(":")[0] == failure.cause.partition(":")[0]
            return _Failure(math.inf) if self._fault in NO_VALUES and (same or failure.fault != "exception") else None
        found = (self._wrong(name, exact[name], head[name], right.get(name)) for name in exact.keys() & head.keys())
        return max(filter(None, found), key=lambda each: each.size, default=None)

    def _wrong(self, name: str, exact: Array, head: Array, right: Array | None) -> _Failure | None:
        dtype = self.versions.dtype
        if right is not None and right.shape != exact.shape:
            return None
        if head.shape != exact.shape:
            return _Failure(math.inf, Wrong(name, exact.shape, [])) if self._fault == "shape" else None
        expected = expectation(exact, dtype)
        errors, before = _errors(head, expected, dtype), None if right is None else _errors(right, expected, dtype)
        usual = max(before.max, 1) if before else 1
        is_worse = errors.wrong_kind or errors.max > _CLEARLY_WORSE * usual if before else False
        if is_noise(before) or (before and before.wrong_kind) or not (is_worse or exceeds(errors, before, dtype)):
            return None
        with np.errstate(all="ignore"):
            unit = _units(exact, expected, dtype)
            ulp = np.where(np.isfinite(exact), np.nan_to_num(np.abs(head - exact.astype(float)) / unit, nan=np.inf), 0)
        # Halfway between a right layer's error and this one's, as a ratio.
        limit = math.sqrt(usual * min(float(ulp.max()), 1 / EPS[dtype])) if expected.scales.size else 0.5
        worst = [np.unravel_index(at, exact.shape) for at in np.argsort(-ulp, axis=None)[:_ELEMENTS_SHOWN]]
        elements = [(tuple(map(int, at)), float(exact[at]), limit * float(unit[at])) for at in worst if ulp[at] > limit]
        return _Failure(float(ulp.max()), Wrong(name, exact.shape, elements)) if elements else None

    def _shrunk(self, call: LayerCall, failure: _Failure) -> tuple[LayerCall, _Failure]:
        least, last_try = min(failure.size, 1e6) / _MOST_DILUTION, self._tries + _MOST_TRIES
        candidates = _smaller(call.arrays)
        while self._tries < last_try and (arrays := next(candidates, None)) is not None:
            found = self._failure(replace(call, arrays=arrays))
            if found and found.size >= least:
                call, failure, candidates = replace(call, arrays=arrays), found, _smaller(arrays)
        return call, failure


def _errors(actual: Array, expected: Expected, dtype: str) -> Errors:
    tally = Tally(dtype)
    tally.add(actual, expected)
    return Errors(**tally.summary())


def _units(exact: Array, expected: Expected, dtype: str) -> Array:
    if not expected.scales.size:
        return np.ones(exact.shape)
    scales = expected.scales.astype(float).reshape(*exact.shape[:-1], *[1][: exact.ndim])
    return np.asarray(np.maximum(np.abs(exact), scales) * EPS[dtype])


def _smaller(arrays: Sequence[Array]) -> Iterator[tuple[Array, ...]]:
    """Axes of one length are cut together, as a mask's are with the positions; then all but the last of them."""
    lengths = dict.fromkeys(length for array in arrays for length in array.shape if length > 1)
    for length in lengths:
        axes = [[axis for axis, each in enumerate(array.shape) if each == length] for array in arrays]
        leading = [own[:1] for own in axes]
        for chosen in [axes, *([leading] if leading != axes else [])]:
            half = length // 2
            for start, stop in dict.fromkeys(
                [(0, 1), (length - 1, length), (0, half), (half, length), (0, length - 1)]
            ):
                yield tuple(
                    array[tuple(slice(start, stop) if axis in own else slice(None) for axis in range(array.ndim))]
                    if own
                    else array
                    for array, own in zip(arrays, chosen, strict=True)
                )
