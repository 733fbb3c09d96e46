"""From a layer's fault to a script: that one module, its weights, and the smallest input that shows it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opgauge.calls.results import Tensor
from opgauge.errors import OpgaugeError
from opgauge.layer_names import LayerCase, ancestors, layer_label, printable
from opgauge.numerics.errors import errors_of
from opgauge.numerics.formats import Array
from opgauge.records import CaseResult
from opgauge.thresholds import THRESHOLDS
from opgauge.verdicts.rules import NO_VALUES
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe.messages import CallSource
from opgauge_runner.probe.model_messages import CallLayer, LayerInput, ListLayerCalls
from opgauge_runner.progress import Progress
from opgauge_runner.scripts.limits import script_title
from opgauge_runner.scripts.parts import array_source
from opgauge_runner.scripts.proof import is_proven
from opgauge_runner.scripts.script import worst_elements_check, write_script
from opgauge_runner.sources.models.layer_errors import eps_judged, expected_of, layer_errors, layer_facts
from opgauge_runner.sources.models.process import PASS_TIMEOUTS, ModelFailure
from opgauge_runner.sources.models.versions import Role, Versions

_MOST_TRIES = 80
_MOST_DILUTION = 16  # a smaller input must keep this much of the fault's size


class _Shown(NamedTuple):
    size: float  # of the fault, in ULP
    check: str = ""  # none where the call gives no result


@dataclass
class LayerReproducer:
    setup: Setup
    versions: Versions
    result: CaseResult
    progress: Progress

    def __post_init__(self) -> None:
        self._score = self.result.accuracy.head if self.result.accuracy else None
        self._fault = self._score.fault if self._score else None
        roles: list[Role] = ["base", "baseline"]
        self._right = [role for role in roles if role in self.versions.surveys][:1]
        self._tries = 0

    def script(self, case: LayerCase) -> str:
        """A layer that shows its fault only among others, as with a cache, is taken with the module around it."""
        kind = "inputs" if self._fault == "mutation" else "gradients" if case.gradient else "outputs"
        for layer in ancestors(case.layer):
            calls, weights = self._calls(layer, kind)
            for call in calls:
                if shown := self._shown(call):
                    for candidate, (_, check) in (self._shrunk(call, shown), (call, shown)):
                        text = self._written(case.layer, candidate, weights, check)
                        self.progress("Trying the script", 0, 0)
                        if is_proven(text, self.setup):
                            return text
        raise OpgaugeError(
            f"{self.result.id} has no reproducer: called by itself, {layer_label(case.layer)} is not clearly wrong "
            "on any one value, nor is a module around it"
        )

    def _calls(self, layer: str, kind: str) -> tuple[Sequence[CallLayer], Mapping[str, Tensor]]:
        """Arguments are taken from the head where it gets that far, since they must suit its signature."""
        versions = self.versions
        roles: list[Role] = ["head", *self._right]
        for role in roles:
            answer = versions.ask([role], versions.variant.seed, ListLayerCalls(layer, kind))[role]
            if not isinstance(answer, ModelFailure):
                # A weight that differs between the sides may be the fault itself.
                names = {name: f"{layer}.{printable(name)}".lstrip(".") for name in answer[1]}
                owned = [versions.processes[each].loaded.weights for each in roles if each in versions.loaded]
                prints = {
                    name: {own[whole].fingerprint if whole in own else "" for own in owned}
                    for name, whole in names.items()
                }
                return answer[0], {name: each for name, each in answer[1].items() if len(prints[name]) == 1}
        return [], {}

    def _shown(self, call: CallLayer) -> _Shown | None:
        self._tries += 1
        self.progress("Shrinking", self._tries, 0)
        roles: list[Role] = ["oracle"] if "oracle" in self.versions.processes else []
        answers = self.versions.ask([*roles, *self._right, "head"], self.versions.variant.seed, call)
        head, others = answers.pop("head"), [each for each in answers.values() if not isinstance(each, ModelFailure)]
        if len(others) < len(answers):
            return None
        if isinstance(head, ModelFailure):
            same = self._score and (self._score.detail or "").partition(":")[0] == head.cause.partition(":")[0]
            return _Shown(math.inf) if self._fault in NO_VALUES and (same or head.fault != "exception") else None
        names = [name for name in head if others and name in others[0]]
        found = (
            self._wrong(name, head[name].data, *(each[name].data for each in others if name in each)) for name in names
        )
        return max(filter(None, found), default=None)

    @np.errstate(all="ignore")
    def _wrong(self, name: str, head: Array, exact: Array, right: Array | None = None) -> _Shown | None:
        dtype, value = self.versions.dtype, f"results[{name!r}]"
        if right is not None and right.shape != exact.shape:
            return None
        if head.shape != exact.shape:
            check = f"return check({value}, np.zeros({exact.shape}), np.inf, None)"
            return _Shown(math.inf, check) if self._fault == "shape" else None
        errors, before = layer_errors(head, exact, dtype), None if right is None else layer_errors(right, exact, dtype)
        usual = max(before.distance.max_error, 1) if before else 1
        has_drifted = before and errors.distance.max_error > THRESHOLDS.drift * usual
        if (before and (before.is_noise or before.distance.wrong_kind)) or not (
            has_drifted or errors.score(before, layer_facts(dtype)).fault
        ):
            return None
        size = math.inf if errors.distance.wrong_kind else errors.distance.max_error
        # Halfway between a right layer's error and this one's, as a ratio.
        limit = 0.5 if errors.exact else math.sqrt(usual * min(size, 1 / eps_judged(dtype)))
        expected = expected_of(exact, dtype)
        found = worst_elements_check(value, errors_of(head, expected), limit * expected.unit)
        return _Shown(size, found) if found else None

    def _shrunk(self, call: CallLayer, shown: _Shown) -> tuple[CallLayer, _Shown]:
        least, last_try = min(shown.size, 1e6) / _MOST_DILUTION, self._tries + _MOST_TRIES
        candidates = _smaller(call)
        while self._tries < last_try and (candidate := next(candidates, None)):
            if (found := self._shown(candidate)) and found.size >= least:
                call, shown, candidates = candidate, found, _smaller(candidate)
        return call, shown

    def _written(self, culprit: str, call: CallLayer, weights: Mapping[str, Tensor], check: str) -> str:
        versions, head = self.versions, self.setup.head
        module, _, function = versions.probes.entry.load.partition(":")
        first, dot, rest = function.partition(".")
        title = f"{script_title(self.setup, self.result)} It calls {call.layer or 'the whole model'} by itself."
        if call.layer != culprit:
            title += f" The fault is in {layer_label(culprit)}, which does not show it when called alone."
        if call.left_out:
            title += f" None is passed in place of its {printable(', '.join(dict.fromkeys(call.left_out)))}."
        conversion = f".to(torch.{versions.dtype})" * any(each.was_converted for each in versions.loaded.values())
        lines = [
            f"device = torch.device({head.suite.device!r})",
            f"seed({versions.variant.seed % 2**32})",
            f"layer = module_at(load{dot}{rest}()[0], {call.layer!r}).to(device){conversion}",
            *(
                f"layer.get_parameter({name!r}).data.copy_(torch.from_numpy({array_source(each.data)}))"
                for name, each in weights.items()
            ),
            "x = [",
            *(f"    {_input_source(each)}," for each in call.inputs),
            "]",
            f"results = layer_results(layer, call, x, {call.kind!r})",
            *check.splitlines(),
        ]
        imports = ["import importlib"] * ("importlib." in call.arguments) + [f"from {module} import {first} as load"]
        source = CallSource(imports, f"lambda layer, x: layer({call.arguments})", "plain")
        seconds, detail = PASS_TIMEOUTS * head.suite.timeout, (self._score and self._score.detail) or ""
        return write_script(title, source, lines, head.description.script, self._fault, seconds, detail)


def _input_source(given: LayerInput) -> str:
    source = f"to_native({array_source(given.values.data)}, {given.dtype!r})"
    return f"in_order({source}, {given.order})" if given.order else source


def _smaller(call: CallLayer) -> Iterator[CallLayer]:
    """Axes of one length are cut together, as a mask's are with the positions; then only the first of them."""
    shapes = [each.values.data.shape for each in call.inputs]
    for length in dict.fromkeys(length for shape in shapes for length in shape if length > 1):
        axes = [[axis for axis, each in enumerate(shape) if each == length] for shape in shapes]
        leading, half = [own[:1] for own in axes], length // 2
        for chosen in [axes, *([leading] if leading != axes else [])]:
            for part in dict.fromkeys([(0, 1), (length - 1, length), (0, half), (half, length), (0, length - 1)]):
                inputs = [_cut(each, own, slice(*part)) for each, own in zip(call.inputs, chosen, strict=True)]
                yield replace(call, inputs=inputs)


def _cut(given: LayerInput, axes: Sequence[int], part: slice) -> LayerInput:
    dtype, data = given.values
    index = tuple(part if axis in axes else slice(None) for axis in range(data.ndim))
    return given._replace(values=Tensor(dtype, np.asarray(data[index])))
