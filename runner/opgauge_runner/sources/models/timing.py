"""A model's timed case: its output is held to the oracle's, and its time is divided among its layers."""

import statistics
from collections.abc import Sequence

from opgauge.calls.results import Results, Tensor
from opgauge.records import Accuracy, Cause, Latency, Score
from opgauge.scoring.faults import faulty
from opgauge.verdicts import blame
from opgauge.verdicts.blame import Errors
from opgauge.verdicts.judging import judge_timed
from opgauge.verdicts.scores import CaseInfo, Scores
from opgauge_runner.probe import messages
from opgauge_runner.probe.models.errors import Expected, Tally, expectation
from opgauge_runner.sources.models.process import ModelFailure
from opgauge_runner.sources.models.versions import NoOracle, Role, Versions
from opgauge_runner.timing.workload import Contender, Timeable, Workload

_RUNS = 3
_RUNS_WHEN_SLOWER = 9


class TimedModel:
    def __init__(self, versions: Versions, case: CaseInfo, *, gradients: bool) -> None:
        self._versions, self._case, self._gradients = versions, case, gradients
        self._expected: list[Expected] | None = None
        self._yardstick: Errors | None = None

    def scores(self, seed: int) -> Scores:
        """Of one untimed call on each side."""
        versions = self._versions
        if failure := versions.failures.get("head"):
            return Scores(None, None, unjudged=f"the head stopped: {failure}")
        try:
            expected = [
                expectation(each.data, versions.dtype) for each in versions.ask_oracle(seed, {"step": "outputs"})[1]
            ]
        except NoOracle as error:
            return Scores(None, None, unjudged=str(error))
        roles = [*versions.surveys]
        answers = dict(zip(roles, versions.ask(roles, seed, {"step": "outputs"}), strict=True))
        errors = {
            role: each if isinstance(each, ModelFailure) else self._errors(each[1], expected)
            for role, each in answers.items()
        }
        measure = errors.get("baseline") or errors.get("base") or errors["head"]
        yardstick = measure if isinstance(measure, Errors) else None
        if seed == versions.seed:
            self._expected, self._yardstick = expected, yardstick
        return Scores(
            self._score(errors["base"], yardstick) if "base" in errors else None, self._score(errors["head"], yardstick)
        )

    def _errors(self, outputs: Sequence[Tensor], expected: Sequence[Expected]) -> Errors:
        tally = Tally(self._versions.dtype)
        for output, wanted in zip(outputs, expected, strict=False):
            if output.data.size == wanted.values.size:
                tally.add(output.data, wanted)
        return Errors(**tally.summary())._replace(bias=None)

    def _score(self, errors: Errors | ModelFailure, yardstick: Errors | None) -> Score:
        if isinstance(errors, ModelFailure):
            return faulty(errors.fault, str(errors))
        score = blame.score_of("output", errors, yardstick, self._versions.dtype)
        # The layers' cases judge drift. The errors of a whole model swing too far between harmless rewrites for that.
        return score if score.fault else Score(within_tolerance=True, outputs=score.outputs)

    def workload(self, threshold: float, known: str | None, *, is_wrong: bool) -> Workload:
        versions = self._versions

        def judge(base: list[Results], head: list[Results]) -> Accuracy | None:
            assert self._expected is not None
            errors = (
                [self._errors(list(each.arrays.values()), self._expected) for each in side] for side in (base, head)
            )
            bases, heads = (
                [blame.score_of("output", each, self._yardstick, versions.dtype) for each in side] for side in errors
            )
            return judge_timed(self._case, bases, heads, known)

        def explain(latency: Latency) -> Latency:
            if is_wrong and latency.verdict == "faster":
                doubted = {"verdict": "unsure", "reason": f"a layer is wrong; {latency.reason}"}
                latency = latency.model_copy(update=doubted)
            return self._explained(latency)

        plain = versions.processes["baseline"] if "baseline" in versions.surveys and not is_wrong else None
        return Workload(
            self._case.id,
            self._request("head"),
            threshold=threshold,
            paired="base" in versions.surveys,
            base_subject=self._request("base") if "base" in versions.surveys else None,
            baseline=Contender(plain.side, self._request("baseline")) if plain else None,
            judge=judge if self._expected is not None else None,
            explain=explain,
        )

    def _request(self, role: Role) -> Timeable:
        versions = self._versions
        model = {"path": versions.processes[role].path, "dtype": versions.dtype, "seed": versions.seed}
        return lambda tensors: messages.ModelStep({"mode": "model", "gradients": self._gradients, **model})

    def _explained(self, latency: Latency) -> Latency:
        """With each layer's own time in the forward pass, and for a slowdown the layers that grew."""
        versions = self._versions
        roles: list[Role] = ["base", "head"] if latency.base else ["head"]
        runs: dict[Role, dict[str, list[float]]] = {role: {} for role in roles}
        try:
            for run in range(-1, _RUNS_WHEN_SLOWER if latency.verdict == "slower" else _RUNS):  # one to warm up
                for role in roles if latency.head else ():
                    reply, _ = versions.processes[role].ask(versions.seed, {"step": "times", "hooked": versions.layers})
                    for layer, seconds in reply["seconds"].items() if run >= 0 else ():
                        runs[role].setdefault(layer, []).append(seconds)
        except ModelFailure as failure:
            versions.notes.append(f"{versions.name}: its layers could not be timed: {failure}.")
            return latency
        finally:
            versions.close()
        head, base = runs["head"], runs.get("base", {})
        layers = {
            layer: Cause(
                name=layer,
                base_seconds=_short(statistics.median(base.get(layer, [0]))),
                head_seconds=_short(statistics.median(head[layer])),
                base_calls=versions.surveys["base"][layer].calls if base else None,
                head_calls=versions.surveys["head"][layer].calls,
            )
            for layer in versions.layers
            if layer in head
        }
        grew = blame.layers_that_grew(base, head) if latency.verdict == "slower" else []
        return latency.model_copy(update={"layers": [*layers.values()], "causes": [layers[each] for each in grew]})


def _short(seconds: float) -> float:
    return float(f"{seconds:.3g}")
