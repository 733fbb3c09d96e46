"""One model in one dtype, in all its versions: the head's, the base's, the baseline, and the oracle."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from opgauge.layer_names import ROOT, ancestors, layers_in_words
from opgauge.suite.model import Suite
from opgauge.verdicts.blame import Checks, Errors
from opgauge_runner.probe.messages import Message
from opgauge_runner.probe_client.side import Side
from opgauge_runner.sources.models import matching
from opgauge_runner.sources.models.matching import Survey
from opgauge_runner.sources.models.process import ModelFailure, ModelProcess, Reply, ask_each

Role = Literal["head", "base", "baseline"]
_OWNERS: dict[Role, str] = {"head": "the head's", "base": "the base's", "baseline": "the baseline's"}


def has_gradients(name: str, suite: Suite) -> bool:
    own = suite.models[name].gradients
    return suite.gradients if own is None else own


class NoOracle(Exception):
    """No right values are known, for the reason that it gives."""


@dataclass
class Reading:
    """What one version's layers gave in one pass."""

    checks: Mapping[str, Checks] = field(default_factory=dict)
    whole: Errors | None = None  # of the model's outputs with nothing replaced
    failure: ModelFailure | None = None

    @classmethod
    def of(cls, answer: Reply | ModelFailure) -> "Reading":
        if isinstance(answer, ModelFailure):
            return cls(failure=answer)
        checks, whole = answer[0]["checks"], answer[0]["whole"]
        read = {layer: {what: Errors(**each) for what, each in own.items()} for layer, own in checks.items()}
        return cls(read, whole and Errors(**whole))


@dataclass(frozen=True)
class _Taped:
    seed: int
    judged: frozenset[str]
    gradients: bool


class Versions:
    def __init__(self, name: str, dtype: str, head: Side, base: Side | None, scratch: Path, seed: int) -> None:
        self.name, self.dtype, self.seed = name, dtype, seed
        self._head, self._base, self._scratch = head, base, scratch
        entry = head.suite.models[name]
        # A function that the head renamed is found under its old name, and a baseline that it dropped still counts.
        earlier = base.prepared.suite.models.get(name, entry) if base else entry
        self.gradients = has_gradients(name, head.suite)
        self._baselines = [(base, earlier.baseline or entry.baseline), (head, entry.baseline)]
        self.processes: dict[Role, ModelProcess] = {"head": self._process(head, entry.load)}
        if base:
            self.processes["base"] = self._process(base, earlier.load)
        self.surveys: dict[Role, Survey] = {}
        self.failures: dict[Role, ModelFailure] = {}
        self.layers: list[str] = [ROOT]  # those that match, in order of execution
        self.overwriters: dict[str, str] = {}
        self.notes: list[str] = []
        self.oracle: ModelProcess | None = None
        self._tape = scratch / f"{name}-{dtype}.tape"
        self._taped: _Taped | None = None

    def _process(self, side: Side, path: str, *, oracle: bool = False) -> ModelProcess:
        return ModelProcess(side, path, self.dtype, self._scratch, oracle=oracle)

    def restart(self) -> None:
        """The oracle stays: nothing of a side's has run in its process."""
        for process in self.processes.values():
            process.close()

    def close(self) -> None:
        self.restart()
        if self.oracle:
            self.oracle.close()
        self._tape.unlink(missing_ok=True)
        self._taped = None

    @property
    def depends_on_seed(self) -> bool:
        return any(self.processes[role].depends_on_seed for role in self.surveys)

    def survey(self) -> None:
        """Runs each version by itself, and settles which layers there are and whose float64 self is the oracle."""
        self._survey([*self.processes])
        for side, path in self._baselines:
            if side and path and "baseline" not in self.surveys:
                if earlier := self.failures.pop("baseline", None):
                    self.notes.append(f"{self.name}: the head's baseline is used, as the base's fails: {earlier}.")
                self.processes["baseline"] = self._process(side, path)
                self._survey(["baseline"])
        head, base = self.surveys.get("head"), self.surveys.get("base")
        if head and base and matching.take_other_inputs(head, base):
            self._leave_out_the_base(ModelFailure("shape", "its inputs have other shapes", ROOT))
        if "base" in self.failures and "head" in self.surveys:
            self.notes.append(
                f"{self.name} has nothing to be compared with, so it is held to its tolerance. "
                f"The base's: {self.failures['base']}."
            )
        if self.surveys:
            self.layers = matching.matched_layers([*self.surveys.values()])
            plain = self.processes[self._plainest]
            self.oracle = self._process(plain.side, plain.path, oracle=True)

    def _leave_out_the_base(self, why: ModelFailure) -> None:
        self.failures["base"] = why
        del self.surveys["base"]
        self.processes["base"].close()

    @property
    def _plainest(self) -> Role:
        order: list[Role] = ["baseline", "base", "head"]
        return next(role for role in order if role in self.surveys)

    def _survey(self, roles: Sequence[Role]) -> None:
        request = {"step": "survey", "gradients": self.gradients}
        for role, answer in zip(roles, self.ask(roles, self.seed, request), strict=True):
            if isinstance(answer, ModelFailure):
                self.failures[role] = answer
            elif "random" in answer[0]:
                self.failures[role] = _not_deterministic(answer[0])
            else:
                self.surveys[role] = matching.read_survey(answer[0])
                fallbacks = answer[0]["fallbacks"] if role == "head" else ()
                self.notes += [f"{self.name}: {each}, so the device was not tried on those." for each in fallbacks]
            if role in self.failures:
                self.processes[role].close()

    def ask(self, roles: Sequence[Role], seed: int, request: Message) -> list[Reply | ModelFailure]:
        return ask_each([self.processes[role] for role in roles], seed, request)

    @property
    def obstacle(self) -> str | None:
        """Why nothing can be judged, if that is known from the surveys."""
        head = self.failures.get("head")
        if head and "base" not in self.surveys and (self._base or head.layer is None or head.is_random):
            return str(head)
        if failure := self.failures.get("baseline"):
            return f"its baseline fails: {failure}"
        surveys = self.surveys
        if not head and "baseline" in surveys and matching.take_other_inputs(surveys["head"], surveys["baseline"]):
            return "its function and its baseline's give inputs of different shapes"
        return None

    def rematch(self) -> None:
        """Drops the edges across which code has moved. Only versions that differ grossly somewhere pay for this."""
        if "head" in self.failures or not matching.differ_grossly([*self.surveys.values()], self.layers, self.dtype):
            return
        right = self.surveys[self._plainest]
        self._record(self.seed, self.layers, gradients=False)
        moved: set[str] = set()
        for role in self.surveys.keys() - {self._plainest}:

            def replay(layers: Collection[str], role: Role = role) -> Mapping[str, Checks]:
                request = self._replay_request(gradients=False) | {"hooked": [*layers], "judged": [*layers]}
                return Reading.of(self.ask([role], self.seed, request)[0]).checks

            found = matching.rematch(self.surveys[role], right, self.layers, self.dtype, replay)
            moved |= found.moved
            self.overwriters = found.overwriters if role == "head" else self.overwriters
        if moved:
            self.layers, self._taped = [layer for layer in self.layers if layer not in moved], None

    def nearest_layer(self, name: str) -> str:
        survey = self.surveys.get("head", {})
        if name not in self.layers and name in survey:
            return min(matching.matched_callers(name, survey, self.layers))
        return next(each for each in ancestors(name) if each in self.layers)

    def has_gradient(self, layer: str) -> bool:
        return any(survey[layer].differentiable for survey in self.surveys.values())

    def read(self, seed: int, judged: Collection[str], *, gradients: bool) -> dict[Role, Reading]:
        """After `record`."""
        roles = [*self.surveys]
        request = self._replay_request(gradients=gradients) | self._selection(judged)
        return dict(zip(roles, map(Reading.of, self.ask(roles, seed, request)), strict=True))

    def read_ideal(self, seed: int, judged: Collection[str], *, gradients: bool) -> Reading:
        """The errors that the oracle's own formulas have when each op is rounded to the dtype."""
        assert self.oracle is not None
        request = self._replay_request(gradients=gradients) | self._selection(judged)
        return Reading.of(ask_each([self.oracle], seed, request)[0])

    def _replay_request(self, *, gradients: bool) -> Message:
        narrowest = matching.narrowest_dtypes([*self.surveys.values()])
        return {"step": "replay", "tape": str(self._tape), "gradients": gradients, "narrowest": narrowest}

    def _selection(self, judged: Collection[str]) -> Message:
        matched = set(self.layers)
        hooked = {
            layer
            for survey in self.surveys.values()
            for layer in self.layers
            if layer in judged or not matching.matched_callers(layer, survey, matched).isdisjoint(judged)
        }
        return {"hooked": sorted(hooked | {ROOT}), "judged": sorted(judged)}

    def record(self, seed: int, judged: Collection[str], *, gradients: bool) -> None:
        """Raises NoOracle."""
        try:
            self._record(seed, judged, gradients=gradients)
        except NoOracle as error:
            if gradients or self._plainest != "base" or self._taped:
                raise
            # Otherwise the commit that mends it could never pass.
            assert self.oracle is not None
            self.oracle.close()
            self.oracle = self._process(self._head, self.processes["head"].path, oracle=True)
            self._leave_out_the_base(ModelFailure("exception", str(error), ROOT))
            self._record(seed, judged, gradients=gradients)
            self.notes.append(
                f"{self.name} is held to its tolerance, with the head's model as oracle. The base's: {error}."
            )

    def _record(self, seed: int, judged: Collection[str], *, gradients: bool) -> None:
        taped = self._taped
        if taped and taped.seed == seed and taped.judged >= {*judged} and taped.gradients >= gradients:
            return
        self._taped = None
        request = {"step": "record", "tape": str(self._tape), "gradients": gradients, **self._selection(judged)}
        self.ask_oracle(seed, request)
        self._taped = _Taped(seed, frozenset(judged), gradients)

    def ask_oracle(self, seed: int, request: Message) -> Reply:
        assert self.oracle is not None
        try:
            return self.oracle.ask(seed, request)
        except ModelFailure as failure:
            if self._plainest == "baseline":
                raise NoOracle(f"its baseline cannot run in float64 on the CPU: {failure}") from None
            advice = "name the same model in plain PyTorch as its 'baseline'"
            raise NoOracle(f"it cannot run in float64 on the CPU: {failure}; {advice}") from None

    def other_weights(self) -> list[str]:
        """The parameters that the head and the oracle both have, with different values."""
        head, right = self.processes["head"].weights, self.processes[self._plainest].weights
        return [name for name in head if right.get(name, head[name]) != head[name]]

    def remarks(self) -> Iterator[str]:
        yield from self.notes
        if "head" not in self.surveys:
            return
        matched = set(self.layers)
        unmatched = [(name, survey) for survey in self.surveys.values() for name in survey if name not in matched]
        if unmatched:
            parents = {each for name, survey in unmatched for each in matching.matched_callers(name, survey, matched)}
            changed = layers_in_words(name for name, _ in unmatched)
            yield (
                f"{self.name}: modules that were renamed, fused or rewritten ({changed}) "
                f"are matched at the nearest common parent: {layers_in_words(n for n in self.layers if n in parents)}."
            )
        owner = _OWNERS[self._plainest]
        if other := self.other_weights():
            yield (
                f"{self.name}: these weights differ from {owner}, so their gradients are not judged: "
                f"{layers_in_words(other)}. If that is not meant, have both functions draw or load the same weights."
            )
        if new := [
            name for name in self.processes["head"].weights if name not in self.processes[self._plainest].weights
        ]:
            lacking = layers_in_words(new)
            yield f"{self.name}: {owner} model lacks these weights, so their gradients are not judged: {lacking}."


def _not_deterministic(found: Message) -> ModelFailure:
    if found["is_training"]:
        cause = "it draws random numbers in training mode, as dropout does; call .eval() on the model"
    else:
        cause = "it draws random numbers" if found["draws"] else "two calls with the same inputs give different results"
    return ModelFailure("exception", f"the model is not deterministic: {cause}", found["random"], is_random=True)
