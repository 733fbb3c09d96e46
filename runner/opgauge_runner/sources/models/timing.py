"""A model's timed case: its output is held to the oracle's, and its time is divided among its layers."""

import statistics
from collections.abc import Mapping, Sequence

from opgauge.calls.results import Results, Tensor
from opgauge.numerics.distances import Distance
from opgauge.records import Accuracy, Cause, Latency, Score
from opgauge.scoring.faults import faulty
from opgauge.verdicts.judging import judge_timed
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.probe.model_messages import ModelToTime, SampleOutputs, TimeLayers
from opgauge_runner.sources.models.layer_errors import LayerErrors, layer_errors, layer_facts, pooled_errors
from opgauge_runner.sources.models.process import ModelFailure
from opgauge_runner.sources.models.versions import NoOracle, Role, Versions
from opgauge_runner.timing.workload import Contender, Timeable, Workload

_RUNS = 3
_RUNS_WHEN_SLOWER = 9


class TimedModel:
    def __init__(self, versions: Versions, *, gradients: bool) -> None:
        self.versions, self._gradients = versions, gradients
        name, dtype, where = versions.name, versions.dtype, "forward and backward" if gradients else "end to end"
        case_id, facts = f"{name}/{dtype}/timed{'/grad' * gradients}", layer_facts(dtype, usual=False)
        self.case = CaseInfo(case_id, name, dtype, facts, "timed", where=where, complexity=(2,))
        self._expected: list[Tensor] | None = None
        self._right: LayerErrors | None = None

    def scores(self, seed: int) -> Scores:
        """Of one untimed call on each side."""
        versions = self.versions
        if failure := versions.failures.get("head"):
            return Scores(None, None, unjudged=f"the head stopped: {failure}")
        try:
            expected = versions.ask_oracle(seed, SampleOutputs())
        except NoOracle as error:
            return Scores(None, None, unjudged=str(error))
        errors = {
            role: each if isinstance(each, ModelFailure) else self._errors(each, expected)
            for role, each in versions.ask([*versions.surveys], seed, SampleOutputs()).items()
        }
        plain = errors[versions.plainest]
        right = plain if isinstance(plain, LayerErrors) else None
        if seed == versions.variant.seed:
            self._expected, self._right = expected, right
        base, head = (self._score(errors[role], right) if role in errors else None for role in ("base", "head"))
        return Scores(base, head)

    def _errors(self, outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> LayerErrors:
        dtype, pairs = self.versions.dtype, zip(outputs, expected, strict=False)
        parts = [layer_errors(got.data, right.data, dtype) for got, right in pairs if got.data.size == right.data.size]
        return pooled_errors(parts or [LayerErrors(Distance(), dtype)])

    def _score(self, errors: LayerErrors | ModelFailure, right: LayerErrors | None) -> Score:
        if isinstance(errors, ModelFailure):
            return faulty(errors.fault, str(errors))
        score = errors.score(right, self.case.facts)
        # The layers' cases judge drift. The errors of a whole model swing too far between harmless rewrites for that.
        return score if score.fault else Score(within_tolerance=True, outputs=score.outputs)

    def workload(self, threshold: float, known: str | None, *, is_wrong: bool) -> Workload:
        versions = self.versions

        def judge(base: list[Results], head: list[Results]) -> Accuracy | None:
            bases, heads = (
                [
                    self._errors([*each.arrays.values()], self._expected or ()).score(self._right, self.case.facts)
                    for each in side
                ]
                for side in (base, head)
            )
            return judge_timed(self.case, bases, heads, known)

        def explain(latency: Latency) -> Latency:
            if is_wrong and latency.verdict == "faster":
                doubted = {"verdict": "unsure", "reason": f"a layer is wrong; {latency.reason}"}
                latency = latency.model_copy(update=doubted)
            return self._explained(latency)

        plain = versions.processes["baseline"] if "baseline" in versions.surveys and not is_wrong else None
        return Workload(
            self.case.id,
            self._request("head"),
            threshold=threshold,
            paired="base" in versions.surveys,
            base_subject=self._request("base") if "base" in versions.surveys else None,
            baseline=Contender(plain.side, self._request("baseline")) if plain else None,
            judge=judge if self._expected is not None else None,
            explain=explain,
        )

    def _request(self, role: Role) -> Timeable:
        subject = ModelToTime(self.versions.processes[role].path, self.versions.variant, self._gradients)
        return lambda tensors: subject

    def _explained(self, latency: Latency) -> Latency:
        """With each layer's own time in the forward pass, and for a slowdown the layers that grew."""
        versions = self.versions
        roles: list[Role] = ["base", "head"] if latency.base else ["head"]
        runs: dict[Role, dict[str, list[float]]] = {role: {} for role in roles}
        try:
            for run in range(-1, _RUNS_WHEN_SLOWER if latency.verdict == "slower" else _RUNS):  # one to warm up
                for role in roles if latency.head else ():
                    own = versions.processes[role].ask(versions.variant, TimeLayers(versions.layers))
                    for layer, seconds in own.items() if run >= 0 else ():
                        runs[role].setdefault(layer, []).append(seconds)
        except ModelFailure as failure:
            versions.notes.append(f"{versions.name}: its layers could not be timed: {failure}.")
            return latency
        finally:
            versions.probes.close()
        head, base = runs["head"], runs.get("base", {})
        layers = {
            layer: Cause(
                name=layer,
                base_seconds=_short(statistics.median(base.get(layer, [0]))),
                head_seconds=_short(statistics.median(head[layer])),
                base_calls=versions.surveys["base"].layers[layer].calls if base else None,
                head_calls=versions.surveys["head"].layers[layer].calls,
            )
            for layer in versions.layers
            if layer in head
        }
        grew = layers_that_grew(base, head) if latency.verdict == "slower" else []
        return latency.model_copy(update={"layers": [*layers.values()], "causes": [layers[each] for each in grew]})


def layers_that_grew(base: Mapping[str, list[float]], head: Mapping[str, list[float]]) -> list[str]:
    """From each layer's own seconds in several runs; most growth first.

    Disturbances only add time, so even the head's best run must be slower than the base's usual one.
    """
    growth = {}
    for layer in base.keys() & head.keys():
        usual = sorted(base[layer])[len(base[layer]) // 2]
        if min(head[layer]) > 1.15 * usual:
            growth[layer] = min(head[layer]) - usual
    largest = max(growth.values(), default=0)
    return sorted((layer for layer in growth if growth[layer] >= largest / 5), key=lambda layer: -growth[layer])


def _short(seconds: float) -> float:
    return float(f"{seconds:.3g}")
