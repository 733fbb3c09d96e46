"""One model in one dtype and size, in all its versions: the head's, the base's, the baseline, and the oracle."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from opgauge.calls.results import Trace
from opgauge.layer_names import ROOT, Lengths, ancestors, layers_in_words
from opgauge.suite.model import ModelEntry
from opgauge_runner.job_setup import Setup
from opgauge_runner.probe import model_messages as messages
from opgauge_runner.probe.messages import Request
from opgauge_runner.probe.model_messages import LayerResult, LoadedModel, ModelVariant, TapedPass
from opgauge_runner.probe.models.tape import Tape
from opgauge_runner.probe_client.side import Side
from opgauge_runner.sources.models import matching
from opgauge_runner.sources.models.layer_errors import LayerErrors, eps_judged
from opgauge_runner.sources.models.noise import noisy_and_spared
from opgauge_runner.sources.models.process import ModelFailure, ModelProcess, ask_each
from opgauge_runner.sources.models.reading import Reading

Answer = TypeVar("Answer")
Role = Literal["head", "base", "baseline", "oracle"]
_SMALL_WEIGHT, _HUGE_WEIGHT = 2**16, 2**22  # elements


class NoOracle(Exception):
    """No right values are known, for the reason that it gives."""


class ModelProbes:
    """Those of one model, which all its dtypes and sizes share, and the oracle's tape."""

    def __init__(self, name: str, entry: ModelEntry, setup: Setup, scratch: Path) -> None:
        self.name, self.entry, self.setup, self._scratch = name, entry, setup, scratch
        self._processes: dict[tuple[Role, Side, str], ModelProcess] = {}
        self.tape_file = scratch / f"{name}.tape"
        self.taped: tuple[object, TapedPass, Tape] | None = None  # by whom and of what, first
        self.numbers: dict[float, None] = {}  # in the head's own code

    def of(self, role: Role, side: Side, path: str) -> ModelProcess:
        if (role, side, path) not in self._processes:
            self._processes[role, side, path] = ModelProcess(side, path, self._scratch, oracle=role == "oracle")
        if role == "head":
            self._processes[role, side, path].on_trace = self._note
        return self._processes[role, side, path]

    def _note(self, trace: Trace) -> None:
        self.numbers |= dict.fromkeys(trace.numbers)
        if self.setup.changed:
            self.setup.changed.note(trace)

    def restart(self) -> None:
        """The oracle stays: nothing of a side's has run in its process."""
        for (role, *_), process in self._processes.items():
            if role != "oracle":
                process.close()

    def close(self) -> None:
        for process in self._processes.values():
            process.close()
        self.tape_file.unlink(missing_ok=True)
        self.taped = None


class Versions:
    def __init__(self, probes: ModelProbes, variant: ModelVariant, *, gradients: bool) -> None:
        assert variant.dtype is not None
        self.probes, self.variant, self.gradients = probes, variant, gradients
        self.name, self.dtype = probes.name, variant.dtype
        self.processes: dict[Role, ModelProcess] = {}
        self.loaded: dict[Role, LoadedModel] = {}
        self.surveys: dict[Role, messages.ModelSurvey] = {}
        self.failures: dict[Role, ModelFailure] = {}
        self.layers: list[str] = [ROOT]  # those that match, in order of execution
        self.overwriters: dict[str, str] = {}
        self.spared: list[str] = []  # the constant weights that got no noise
        self.notes: list[str] = []
        self._moved: set[str] = set()

    def load(self) -> None:
        """Finds the versions, and settles which of their weights get noise."""
        setup, entry = self.probes.setup, self.probes.entry
        head, base = setup.head, setup.base
        # A function that the head renamed is found under its old name, and a baseline that it dropped still counts.
        earlier = base.prepared.suite.models.get(self.name, entry) if base else entry
        named: dict[Role, tuple[Side | None, str | None]] = {
            "head": (head, entry.load),
            "base": (base, earlier.load),
            "baseline": (base or head, earlier.baseline or entry.baseline),
        }
        self.processes = {
            role: self.probes.of(role, side, path) for role, (side, path) in named.items() if side and path
        }
        self._load_and_survey()
        if base and entry.baseline and (failure := self.failures.pop("baseline", None)):
            self.notes.append(f"{self.name}: the head's baseline is used, as the base's fails: {failure}.")
            self.processes["baseline"] = self.probes.of("baseline", head, entry.baseline)
            self._load_and_survey()

    def _load_and_survey(self) -> None:
        self.loaded = self._ask([role for role in self.processes if role not in {*self.failures, "oracle"}], None)
        noisy, self.spared = noisy_and_spared([*self.loaded.values()])
        self.variant = self.variant._replace(noisy=noisy)
        self._survey()

    def at(self, lengths: Lengths, roles: Sequence[Role] = ()) -> "Versions":
        """The same versions, or some of them, on inputs of that size."""
        other = Versions(self.probes, self.variant._replace(lengths=lengths), gradients=self.gradients)
        other.loaded, other._moved = {role: self.loaded[role] for role in roles or self.surveys}, set(self._moved)
        other.processes = {role: self.processes[role] for role in other.loaded}
        other._survey()
        return other

    def _survey(self) -> None:
        """Runs each version by itself, and settles which layers there are and whose float64 self is the oracle."""
        self.surveys = self._ask([*self.loaded], messages.SurveyModel(self.gradients))
        for role, survey in list(self.surveys.items()):
            self.loaded[role] = self.processes[role].loaded
            if survey.chance:
                cause = f"the model is not deterministic: {survey.chance[1]}"
                self._leave_out(role, ModelFailure("exception", cause, survey.chance[0], is_random=True))
        head, base = self.surveys.get("head"), self.surveys.get("base")
        if head and base and matching.take_other_inputs(head.layers, base.layers):
            self._leave_out("base", ModelFailure("shape", "its inputs have other shapes", ROOT))
        if self.surveys:
            self.layers = [each for each in matching.matched_layers(self._layers) if each not in self._moved]
            plain = self.processes[self.plainest]
            self.processes["oracle"] = self.probes.of("oracle", plain.side, plain.path)

    def _ask(self, roles: Sequence[Role], request: Request[Answer] | None) -> dict[Role, Any]:
        """The answers of those that do not fail."""
        answers = self.ask(roles, self.variant.seed, request)
        self.failures |= {role: each for role, each in answers.items() if isinstance(each, ModelFailure)}
        return {role: each for role, each in answers.items() if role not in self.failures}

    def ask(
        self, roles: Sequence[Role], seed: int, request: Request[Answer] | None
    ) -> dict[Role, Answer | ModelFailure]:
        processes = {self.processes[role]: lambda computed: None for role in roles}
        answers = ask_each(processes, self.variant._replace(seed=seed), request) if roles else {}
        return {role: answers[self.processes[role]] for role in roles}

    def _leave_out(self, role: Role, why: ModelFailure) -> None:
        self.failures[role] = why
        del self.surveys[role]

    @property
    def _layers(self) -> list[matching.Layers]:
        return [each.layers for each in self.surveys.values()]

    @property
    def plainest(self) -> Role:
        order: list[Role] = ["baseline", "base", "head"]
        return next(role for role in order if role in self.surveys)

    @property
    def obstacle(self) -> str | None:
        """Why nothing can be judged, if that is known from the surveys."""
        head, surveys = self.failures.get("head"), self.surveys
        if head and "base" not in surveys and (self.probes.setup.base or head.layer is None or head.is_random):
            return str(head)
        if failure := self.failures.get("baseline"):
            return f"its baseline fails: {failure}"
        if (
            not head
            and "baseline" in surveys
            and matching.take_other_inputs(surveys["head"].layers, surveys["baseline"].layers)
        ):
            return "its function and its baseline's give inputs of different shapes"
        return None

    def rematch(self) -> None:
        """Drops the edges across which code has moved. Only versions that differ grossly somewhere pay for this."""
        if "head" in self.failures or not matching.differ_grossly(self._layers, self.layers, self.dtype):
            return
        seed, right = self.variant.seed, self.surveys[self.plainest].layers
        self.record(seed, self.layers, gradients=False)

        def replay(role: Role, layers: Collection[str]) -> dict[LayerResult, LayerErrors]:
            taped = TapedPass(str(self.probes.tape_file), [*layers], [*layers], gradients=False)
            reading = self._read([role], seed, taped, values=True)[role]
            return {} if reading.failure else reading.errors

        for role in self.surveys.keys() - {self.plainest}:
            found = matching.rematch(self.surveys[role].layers, right, self.layers, partial(replay, role))
            self._moved |= found.moved
            self.overwriters = found.overwriters if role == "head" else self.overwriters
        if self._moved & {*self.layers}:
            self.layers, self.probes.taped = [layer for layer in self.layers if layer not in self._moved], None

    def nearest_layer(self, name: str) -> str:
        layers = self.surveys["head"].layers if "head" in self.surveys else {}
        if name not in self.layers and name in layers:
            return min(matching.matched_callers(name, layers, self.layers))
        return next(each for each in ancestors(name) if each in self.layers)

    def has_gradient(self, layer: str) -> bool:
        return any(each[layer].differentiable for each in self._layers)

    def read(
        self, roles: Sequence[Role], seed: int, judged: Collection[str], *, values: bool, gradients: bool
    ) -> dict[Role, Reading]:
        """After `record`. The oracle's reading is that of its own formulas with each op rounded to the dtype."""
        return self._read(roles, seed, self._pass(judged, gradients=gradients), values=values)

    def _read(self, roles: Sequence[Role], seed: int, taped: TapedPass, *, values: bool) -> dict[Role, Reading]:
        assert self.probes.taped is not None
        scored: dict[Any, Any] = {}
        readings = {role: Reading(self.probes.taped[2], self.dtype, scored) for role in roles}
        request = messages.ReplayModel(taped, values, matching.narrowest_dtypes(self._layers), eps_judged(self.dtype))
        takers = {self.processes[role]: each.take for role, each in readings.items()}
        answers = ask_each(takers, self.variant._replace(seed=seed), request)
        for role, reading in readings.items():
            if isinstance(answer := answers[self.processes[role]], ModelFailure):
                reading.failure = answer
            else:
                reading.drop(answer)
        return readings

    def _pass(self, judged: Collection[str], *, gradients: bool) -> TapedPass:
        matched, judged = set(self.layers), set(judged)
        hooked = {
            layer
            for layers in self._layers
            for layer in self.layers
            if layer in judged or not matching.matched_callers(layer, layers, matched).isdisjoint(judged)
        }
        return TapedPass(str(self.probes.tape_file), sorted(hooked | {ROOT}), sorted(judged), gradients)

    def record(self, seed: int, judged: Collection[str], *, gradients: bool) -> None:
        """Raises NoOracle."""
        probes, source = self.probes, (self.processes["oracle"], self.variant._replace(seed=seed))
        held = probes.taped[1] if probes.taped and probes.taped[0] == source else None
        if held and {*held.judged} >= {*judged} and held.gradients >= gradients:
            return
        probes.taped, taped = None, self._pass(judged, gradients=gradients)
        self.ask_oracle(seed, messages.RecordModel(taped, seed, self.unwatched() if self.variant.lengths else []))
        probes.taped = source, taped, Tape(probes.tape_file)

    def unwatched(self) -> list[str]:
        """The weights whose gradients a search leaves out. Those of large ones would be most of its cost."""
        weights = self.loaded[self.plainest].weights
        first = {each.kind: name for name, each in reversed(weights.items()) if each.size <= _HUGE_WEIGHT}
        return [name for name, each in weights.items() if each.size > _SMALL_WEIGHT and first.get(each.kind) != name]

    def ask_oracle(self, seed: int, request: Request[Answer]) -> Answer:
        try:
            return self.processes["oracle"].ask(self.variant._replace(seed=seed), request)
        except ModelFailure as failure:
            if self.plainest == "baseline":
                raise NoOracle(f"its baseline cannot run in float64 on the CPU: {failure}") from failure
            advice = "name the same model in plain PyTorch as its 'baseline'"
            raise NoOracle(f"it cannot run in float64 on the CPU: {failure}; {advice}") from failure

    def remarks(self) -> Iterator[str]:
        yield from self.notes
        if "head" not in self.surveys:
            return
        name, matched, owner = self.name, set(self.layers), f"the {self.plainest}'s"
        if failure := self.failures.get("base"):
            yield f"{name} has nothing to be compared with, so it is judged as in a first run. The base's: {failure}."
        yield from (f"{name}: {each}, so the device was not tried on those." for each in self.surveys["head"].fallbacks)
        if unmatched := [(each, layers) for layers in self._layers for each in layers if each not in matched]:
            parents = {one for each, layers in unmatched for one in matching.matched_callers(each, layers, matched)}
            yield (
                f"{name}: modules that were renamed, fused or rewritten ({layers_in_words(dict(unmatched))}) "
                f"are matched at the nearest common parent: {layers_in_words(n for n in self.layers if n in parents)}."
            )
        head, right = self.loaded["head"].weights, self.loaded[self.plainest].weights
        if other := [each for each in head if right.get(each, head[each]).fingerprint != head[each].fingerprint]:
            yield (
                f"{name}: these weights differ from {owner}, so their gradients are not judged: "
                f"{layers_in_words(other)}. If that is not meant, have both functions draw or load the same weights."
            )
        if new := [each for each in head if each not in right]:
            lacking = layers_in_words(new)
            yield f"{name}: {owner} model lacks these weights, so their gradients are not judged: {lacking}."
        if self.spared:
            yield (
                f"{name}: these weights are constant, so a kernel could ignore them unseen. They got no noise, since "
                f"the versions hold them differently; draw them in its functions: {layers_in_words(self.spared)}."
            )
