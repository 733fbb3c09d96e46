"""One round of a model's cases: the oracle's pass, each version's passes, and each result's scores on both sides."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from opgauge import dtypes
from opgauge.layer_names import ROOT, LayerCase
from opgauge.records import Score
from opgauge.scoring.faults import faulty
from opgauge.scoring.first_run import Bar
from opgauge.scoring.score import CALL
from opgauge.verdicts.chance import badness
from opgauge.verdicts.rules import worsening
from opgauge.verdicts.scores import CaseInfo, Run, Scores, whole
from opgauge_runner.probe.model_messages import FREE_OUTPUT, LayerResult
from opgauge_runner.sources.models.layer_errors import PERFECT, LayerErrors, layer_facts
from opgauge_runner.sources.models.matching import wrong_result
from opgauge_runner.sources.models.process import ModelFailure
from opgauge_runner.sources.models.reading import Reading
from opgauge_runner.sources.models.versions import NoOracle, Role, Versions

_CHANGES_ITS_INPUT = Score(
    within_tolerance=False,
    fault="mutation",
    damage="changes_input",
    symptom="changes its input",
    detail="it writes to its input, which its caller goes on to use",
)
_NOTHING_TO_SCORE = whole(Scores(None, None, unsupported="its own code computes no tensor that the oracle has too"))
_RAN = Score(within_tolerance=True, outputs=1)

Readings = Mapping[Role, Reading]
ByResult = Mapping[LayerResult, LayerErrors]


class LayerScorer:
    def __init__(self, versions: Versions) -> None:
        self.versions = versions
        self.facts = layer_facts(versions.dtype, usual=not versions.variant.lengths)
        self.noise: dict[LayerResult, None] = {}  # the results that could not be judged
        self._forward: dict[str, Run] = {}
        self._alone: LayerScorer | None = None

    def cases(self) -> list[LayerCase]:
        versions = self.versions
        if not versions.surveys:  # so only the layer in which it stopped is known
            versions.layers = [*dict.fromkeys([versions.failures["head"].layer or ROOT, ROOT])]
        listed = [
            LayerCase(versions.name, versions.dtype, each, False, versions.variant.lengths) for each in versions.layers
        ]
        return listed + [case._replace(gradient=True) for case in listed if versions.has_gradient(case.layer)]

    def infos(self, cases: Sequence[LayerCase]) -> list[CaseInfo]:
        """One pass scores all of a model's layers, so only the last of them fills the batch."""
        failure = self.versions.failures.get("head")
        return [
            CaseInfo(
                case.id,
                case.model,
                case.dtype,
                self.facts,
                "gradients" if case.gradient else "forward",
                complexity=(case.gradient, dtypes.FLOATS.index(case.dtype), order),
                size=order == len(cases) - 1,
                is_listed=not case.lengths,
                is_searched=bool(case.lengths),
                if_refused="unsupported" if case.lengths and not (failure and failure.is_random) else None,
            )
            for order, case in enumerate(cases)
        ]

    def runs(self, cases: Sequence[LayerCase], seed: int) -> list[Run]:
        versions = self.versions
        wanted = [(case.gradient, versions.nearest_layer(case.layer)) for case in cases]
        forward, backward = ({layer for own, layer in wanted if own == flag} for flag in (False, True))
        if failure := versions.failures.get("head"):
            found = {
                False: self._stopped(forward, failure, self._base_where_refused()),
                True: _unjudged(backward, failure),
            }
        else:
            found = self._measured(forward, backward, seed)
        return [found[gradient][layer] for gradient, layer in wanted]

    def _measured(self, forward: set[str], backward: set[str], seed: int) -> dict[bool, dict[str, Run]]:
        versions, found = self.versions, dict[bool, dict[str, Run]]()
        is_drawn = any(each.depends_on_seed for each in versions.loaded.values())
        if seed != versions.variant.seed and not is_drawn and forward <= self._forward.keys():
            found[False], forward = self._forward, set()  # the same weights and inputs give nothing new
        elif ROOT in forward:
            forward = {*versions.layers}  # the whole output counts only where no layer explains it
        # Where training and inference give the same bits, one pass has values and gradients.
        at_once = bool(forward) and all(each.is_same_with_gradients for each in versions.surveys.values())
        for gradient, layers in ((True, backward), (False, forward)):
            if not layers or gradient in found:
                continue
            try:
                versions.record(seed, forward | backward, gradients=gradient)
            except NoOracle as error:
                found[gradient] = self._without_the_base(layers, seed, error, gradient=gradient)
                continue
            values = at_once or not gradient
            judged = layers | forward if values else layers
            readings = versions.read([*versions.surveys], seed, judged, values=values, gradients=gradient)
            right = self._right(readings, seed, values=values, gradients=gradient)
            found[gradient] = self._pass(layers, readings, right, gradient=gradient)
            if gradient and values and not any(each.failure for each in readings.values()):
                found[False] = self._pass(forward, readings, right, gradient=False)
        if forward and seed == versions.variant.seed:
            self._forward |= found[False]
        return found

    def _without_the_base(self, layers: set[str], seed: int, error: NoOracle, *, gradient: bool) -> dict[str, Run]:
        """Where the base's model is no oracle the head's own is tried, or the commit that mends it could never pass."""
        versions = self.versions
        if versions.plainest != "base" or versions.variant.lengths:
            return dict.fromkeys(layers, whole(Scores(None, None, unjudged=str(error))))
        what = f"The gradients of {versions.name} are" if gradient else f"{versions.name} is"
        versions.notes.append(f"{what} judged as in a first run. The base's model: {error}.")
        self._alone = self._alone or LayerScorer(versions.at((), ["head"]))
        cases = [LayerCase(versions.name, versions.dtype, layer, gradient) for layer in layers]
        return dict(zip(layers, self._alone.runs(cases, seed), strict=True))

    def _right(self, readings: Readings, seed: int, *, values: bool, gradients: bool) -> ByResult:
        """The errors of right layers: the baseline's, the base's, or else those of ideal arithmetic."""
        versions, head = self.versions, readings["head"]
        if plain := next(
            (readings[role] for role in ("baseline", "base") if role in readings and not readings[role].failure), None
        ):
            return plain.errors
        # Only for the layers that could not pass without it.
        doubted = [
            each for each, own in head.errors.items() if each != FREE_OUTPUT and own.score(None, self.facts).fault
        ]
        if head.failure or not doubted:
            return {}
        layers, gradients = {each.layer for each in doubted}, any(each.gradient for each in doubted)
        ideal = versions.read(["oracle"], seed, layers, values=values, gradients=gradients)["oracle"]
        if ideal.failure:
            cause = f"it could not be run in ideal arithmetic: {ideal.failure}"
            versions.notes.append(f"{versions.name} is allowed nothing for sensitive layers, as {cause}.")
        return ideal.errors

    def _pass(self, layers: set[str], readings: Readings, right: ByResult, *, gradient: bool) -> dict[str, Run]:
        versions, head, base = self.versions, readings["head"], readings.get("base")
        if "baseline" in readings and (failure := readings["baseline"].failure):
            return dict.fromkeys(layers, whole(Scores(None, None, unjudged=f"its baseline fails: {failure}")))
        if head.failure:
            before = faulty(base.failure.fault, str(base.failure)) if base and base.failure else _RAN if base else None
            return self._stopped(layers, head.failure, before, gradient=gradient)
        if base and base.failure:
            versions.notes.append(f"{versions.name} is judged as in a first run where the base fails: {base.failure}.")
            base = None
        results = defaultdict(list)
        for result in (each for each in head.errors if each.gradient == gradient and each != FREE_OUTPUT):
            results[result.layer].append(result)
        found = {layer: self._of_layer(results[layer], head, base, right) for layer in layers}
        if ROOT in layers and not gradient:
            found[ROOT] = self._of_the_whole(found, head, base, right)
        for layer, caller in versions.overwriters.items():
            if layer in found and not gradient:
                found[layer] = whole(Scores(_RAN if base else None, _CHANGES_ITS_INPUT))
            if caller in found:
                found[caller] = whole(Scores(None, None, unjudged=f"{layer} overwrites a tensor that it needs"))
        return found

    def _of_layer(self, results: Sequence[LayerResult], head: Reading, base: Reading | None, right: ByResult) -> Run:
        run, bits_changed = {}, head.bits_changed(base, results) if base else None
        for result in results:
            errors, plain = head.errors[result], right.get(result)
            if plain and plain.is_noise and errors.is_noise:
                self.noise[result] = None
            elif errors.distance.outputs:
                run[result.name] = self._scores(result, head, base, plain)._replace(bits_changed=bits_changed)
        if results and not run:
            return whole(Scores(None, None, unjudged="its right results are empty, NaN, or lost in rounding noise"))
        return run or _NOTHING_TO_SCORE

    def _scores(self, result: LayerResult, head: Reading, base: Reading | None, plain: LayerErrors | None) -> Scores:
        facts = self.facts._replace(usual=False) if result == FREE_OUTPUT else self.facts
        errors, earlier = head.errors[result], base.errors.get(result) if base else None
        has_baseline = "baseline" in self.versions.surveys
        if plain and not (has_baseline or base):
            plain = plain.of_plain_code(is_of_a_weight=result.is_of_a_weight)
        now = errors.score(plain, facts)
        before = earlier and (now if earlier == errors else earlier.score(plain, facts))
        if (before and not (has_baseline and now.fault)) or not (has_baseline or now.fault):
            return Scores(before, now)
        own, shared = (plain.score(plain, facts), plain.distance.wrong_kind) if plain else (PERFECT, 0)
        name = "its baseline" if has_baseline else "an estimate of plain code"
        return Scores(before, now, bar=Bar(name, own, now, min(shared, now.wrong_kind)))

    def _of_the_whole(self, found: Mapping[str, Run], head: Reading, base: Reading | None, right: ByResult) -> Run:
        """Replacing results hides a fault between layers, such as an output that a later call overwrites."""
        versions, own, errors = self.versions, found[ROOT], head.errors.get(FREE_OUTPUT)
        plain = versions.surveys.get("base") or versions.surveys.get("baseline")
        if plain and (wrong := wrong_result(versions.surveys["head"].layers, plain.layers)):
            return whole(Scores(_RAN if base else None, wrong))
        # The errors of many layers add up, so only a wholly wrong output tells.
        if versions.overwriters or not errors or not (errors.is_gross or errors.distance.wrong_kind):
            return own
        if any(self._is_wrong(each) for run in found.values() for each in run.values()):
            return own
        scores = self._scores(FREE_OUTPUT, head, base, right.get(FREE_OUTPUT))
        judged = {name: each for name, each in own.items() if name != CALL}
        return {**judged, FREE_OUTPUT.name: scores} if scores.head and scores.head.fault else own

    def _is_wrong(self, scores: Scores) -> bool:
        base, head = scores.base, scores.head
        return bool(head and (worsening(base, head, self.facts) if base else head.fault))

    def _base_where_refused(self) -> Score | None:
        """To refuse a size that the base got wrong is to mend it."""
        versions = self.versions
        if "base" not in versions.surveys:
            return None
        if not versions.variant.lengths or "baseline" not in versions.surveys:
            return _RAN
        try:
            versions.record(versions.variant.seed, versions.layers, gradients=False)
        except NoOracle:
            return _RAN
        base, plain = versions.read(
            ["base", "baseline"], versions.variant.seed, versions.layers, values=True, gradients=False
        ).values()
        scores = (each.score(plain.errors.get(result), self.facts) for result, each in base.errors.items())
        return max((each for each in scores if each.fault), key=badness, default=_RAN)

    def _stopped(
        self, layers: Collection[str], failure: ModelFailure, base: Score | None, *, gradient: bool = False
    ) -> dict[str, Run]:
        """The layer in which the head stopped has the fault, and of the others nothing is known."""
        versions, found = self.versions, _unjudged(layers, failure)
        culprit = versions.nearest_layer(failure.layer or ROOT)
        culprit = ROOT if gradient and not versions.has_gradient(culprit) else culprit
        if culprit in found and not (gradient and versions.overwriters):
            score = faulty(failure.fault, str(failure))
            if failure.is_random:
                score = score.model_copy(update={"symptom": "is not deterministic", "deterministic": False})
            found[culprit] = whole(Scores(base, score))
        return found


def _unjudged(layers: Collection[str], failure: ModelFailure) -> dict[str, Run]:
    return dict.fromkeys(layers, whole(Scores(None, None, unjudged=f"the head stopped: {failure}")))
