"""One round of a model's cases: the oracle's pass, each version's passes, and a pair of scores for each layer."""

from collections.abc import Collection, Mapping, Sequence

from opgauge.layer_names import ROOT, LayerCase
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.scoring.first_run import Bar
from opgauge.verdicts import blame
from opgauge.verdicts.blame import LAYER_FACTS, Checks
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import Scores
from opgauge_runner.sources.models.matching import wrong_result
from opgauge_runner.sources.models.process import ModelFailure
from opgauge_runner.sources.models.versions import NoOracle, Reading, Role, Versions

_WHOLE = "output when no layer's result is replaced"
_CHANGES_ITS_INPUT = Score(
    within_tolerance=False,
    fault="mutation",
    symptom="changes its input",
    detail="it writes to its input, which its caller goes on to use",
)
_NOTHING_TO_SCORE = Scores(None, None, unsupported="its own code computes no tensor that the oracle has too")


class LayerScorer:
    def __init__(self, versions: Versions) -> None:
        self._versions = versions
        self._suspected: dict[tuple[str, bool], str] = {}  # other seeds must speak of the same tensor
        self._forward: dict[str, Scores] = {}

    def scores(self, cases: Sequence[LayerCase], seed: int) -> list[Scores]:
        versions = self._versions
        layers = [versions.nearest_layer(case.layer) for case in cases]
        wanted = {
            flag: {layer for layer, case in zip(layers, cases, strict=True) if case.gradient == flag}
            for flag in (False, True)
        }
        if failure := versions.failures.get("head"):
            found = {
                False: self._stopped(wanted[False], failure, None),
                True: self._stopped(wanted[True], failure, None, gradient=True),
            }
        else:
            found = self._measured(wanted[False], wanted[True], seed)
        return [found[case.gradient][layer] for layer, case in zip(layers, cases, strict=True)]

    def _measured(self, forward: set[str], backward: set[str], seed: int) -> dict[bool, dict[str, Scores]]:
        versions = self._versions
        found: dict[bool, dict[str, Scores]] = {False: {}, True: {}}
        if seed != versions.seed and not versions.depends_on_seed and forward <= self._forward.keys():
            found[False], forward = self._forward, set()  # the same weights and inputs give nothing new
        elif ROOT in forward:
            forward = {*versions.layers}  # the whole output counts only where no layer explains it
        for flag, layers in ((True, backward), (False, forward)):
            if not layers:
                continue
            try:
                versions.record(seed, forward | backward, gradients=flag)
                readings = versions.read(seed, forward | layers, gradients=flag)
                found[flag] = self._pass(layers, readings, seed, gradient=flag)
            except NoOracle as error:
                found[flag] = dict.fromkeys(layers, Scores(None, None, unjudged=str(error)))
        if forward and seed == versions.seed:
            self._forward |= found[False]
        return found

    def _pass(self, layers: set[str], readings: dict[Role, Reading], seed: int, *, gradient: bool) -> dict[str, Scores]:
        versions, head = self._versions, readings["head"]
        if failure := readings.get("baseline", Reading()).failure:
            return dict.fromkeys(layers, Scores(None, None, unjudged=f"its baseline fails: {failure}"))
        base = readings.get("base")
        if head.failure:
            return self._stopped(layers, head.failure, base.failure if base else None, gradient=gradient)
        if base and base.failure:
            base = None
            versions.notes.append(
                f"{versions.name} is held to its tolerance where the base fails: {readings['base'].failure}."
            )
        yardstick = readings.get("baseline") or base or self._ideal(head, seed, gradient=gradient)
        found = {
            layer: self._of_layer(layer, gradient, readings | {"base": base or Reading()}, yardstick)
            for layer in layers
        }
        if ROOT in layers and not gradient:
            found[ROOT] = self._of_the_whole(found, head, base, readings.get("baseline") or base)
        for layer, caller in versions.overwriters.items():
            if layer in found and not gradient:
                found[layer] = Scores(found[layer].base, _CHANGES_ITS_INPUT)
            if caller in found:
                found[caller] = Scores(None, None, unjudged=f"{layer} overwrites a tensor that it needs")
        return found

    def _ideal(self, head: Reading, seed: int, *, gradient: bool) -> Reading:
        """Only for the layers that could not pass without it."""
        dtype = self._versions.dtype
        layers = [
            name for name, own in head.checks.items() if any(blame.exceeds(each, None, dtype) for each in own.values())
        ]
        ideal = self._versions.read_ideal(seed, layers, gradients=gradient) if layers else Reading()
        if ideal.failure:
            self._versions.notes.append(
                f"{self._versions.name} is allowed nothing for sensitive layers, "
                f"as it could not be run in ideal arithmetic: {ideal.failure}."
            )
        return ideal

    def _of_layer(self, layer: str, gradient: bool, readings: Mapping[Role, Reading], yardstick: Reading) -> Scores:
        dtype, measures = self._versions.dtype, yardstick.checks.get(layer, {})
        by_role: dict[Role, Checks] = {role: each.checks.get(layer, {}) for role, each in readings.items()}
        whats = [
            what
            for what, errors in by_role["head"].items()
            if errors.outputs and not (blame.is_noise(measures.get(what)) and blame.is_noise(errors))
        ]
        if not whats:
            noise = "its right results are empty, NaN, or lost in rounding noise"
            return Scores(None, None, unjudged=noise) if by_role["head"] else _NOTHING_TO_SCORE

        def scored(role: Role, what: str) -> Score | None:
            errors = by_role.get(role, {}).get(what)
            return errors and blame.score_of(what, errors, measures.get(what), dtype)

        what = self._suspected.get((layer, gradient))
        if what not in whats:
            pairs = {
                each: (scored("base", each) or scored("baseline", each), head)
                for each in whats
                if (head := scored("head", each))
            }
            what = blame.most_telling(pairs)
            before, now = pairs[what]
            if before and worsening(before, now, LAYER_FACTS):
                self._suspected[layer, gradient] = what
        return _scores(scored("base", what), scored("head", what), scored("baseline", what))

    def _of_the_whole(
        self, found: Mapping[str, Scores], head: Reading, base: Reading | None, yardstick: Reading | None
    ) -> Scores:
        """Replacing results hides a fault between layers, such as an output that a later call overwrites."""
        versions, own = self._versions, found[ROOT]
        right = versions.surveys.get("base") or versions.surveys.get("baseline")
        if right and (wrong := wrong_result(versions.surveys["head"], right)):
            return _scores(own.base, wrong, None)
        if versions.overwriters or any(map(_is_wrong, found.values())) or not head.whole or not head.whole.outputs:
            return own
        measure = yardstick.whole if yardstick else None
        # With nothing to compare it with, only a wholly wrong output tells: the errors of many layers add up.
        if not (blame.exceeds(head.whole, measure, versions.dtype) and blame.is_gross(head.whole, versions.dtype)):
            return own
        before = blame.score_of(_WHOLE, base.whole, measure, versions.dtype) if base and base.whole else None
        return _scores(before, blame.score_of(_WHOLE, head.whole, measure, versions.dtype), None)

    def _stopped(
        self,
        layers: Collection[str],
        failure: ModelFailure,
        base_failure: ModelFailure | None,
        *,
        gradient: bool = False,
    ) -> dict[str, Scores]:
        """The layer in which the head stopped has the fault, and of the others nothing is known."""
        versions = self._versions
        found = dict.fromkeys(layers, Scores(None, None, unjudged=f"the head stopped: {failure}"))
        culprit = versions.nearest_layer(failure.layer or ROOT)
        if versions.overwriters and gradient:
            return found
        if gradient and not versions.has_gradient(culprit):
            culprit = ROOT
        if culprit in found and not (gradient and "head" in versions.failures):
            score = faulty(failure.fault, str(failure))
            if failure.is_random:
                score = score.model_copy(update={"symptom": "is not deterministic", "deterministic": False})
            ran = Score(within_tolerance=True) if "base" in versions.surveys else None
            found[culprit] = Scores(faulty(base_failure.fault, str(base_failure)) if base_failure else ran, score)
        return found


def _scores(base: Score | None, head: Score | None, baseline: Score | None) -> Scores:
    bar = Bar("its baseline", baseline, head) if baseline and head else None
    return Scores(base, head, bar=bar)


def _is_wrong(scores: Scores) -> bool:
    base, head = scores.base or (scores.bar and scores.bar.own), scores.head
    return bool(head and (head.fault or (base and worsening(base, head, LAYER_FACTS))))
