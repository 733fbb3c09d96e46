"""The suite's models, for the accuracy engine."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opgauge import dtypes
from opgauge.layer_names import ROOT, LayerCase
from opgauge.records import Accuracy, CaseResult, Gap
from opgauge.suite.model import Suite
from opgauge.verdicts.blame import LAYER_FACTS
from opgauge.verdicts.rules import NO_VALUES
from opgauge.verdicts.scores import CaseInfo, Run, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import Progress
from opgauge_runner.sources.models.reproducer import LayerReproducer
from opgauge_runner.sources.models.scoring import LayerScorer
from opgauge_runner.sources.models.timing import TimedModel
from opgauge_runner.sources.models.versions import NoOracle, Versions, has_gradients
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.workload import Workload


def dtypes_of(name: str, suite: Suite) -> list[str]:
    return [each for each in suite.models[name].dtypes or suite.dtypes or ["float32"] if each in dtypes.FLOATS]


@dataclass
class _Model:
    """In one dtype."""

    versions: Versions
    scorer: LayerScorer
    timed: dict[str, TimedModel] = field(default_factory=dict)  # by case


class ModelSource(Source):
    stage = "Models"

    def __init__(self, job: Job, setup: Setup, progress: Progress) -> None:
        self._job, self._setup, self._progress = job, setup, progress
        self._suite = setup.plan.suite
        self._checks = job.checks or self._suite.checks
        self._scratch = tempfile.TemporaryDirectory(prefix="opgauge-", ignore_cleanup_errors=True)
        self._models: dict[tuple[str, str], _Model] = {}
        self._present: _Model | None = None
        self._names = [name for name in self._suite.models if name in job.share_of(self._suite.models)]

    def cases(self) -> list[CaseInfo]:
        found: list[CaseInfo] = []
        for name in self._names:
            for dtype in dtypes_of(name, self._suite):
                if self._job.case_ids is None or any(
                    each.startswith(f"{name}/{dtype}/") for each in self._job.case_ids
                ):
                    self._progress(f"Loading {name} in {dtype}", 0, 0)
                    found += self._cases_of(self._model(name, dtype))
        is_whole = self._job.pattern is None and self._job.case_ids is None
        self.required = self._names if is_whole else {case.op for case in found if self._job.wants(case.id)}
        return found

    def _model(self, name: str, dtype: str) -> _Model:
        """Only one model's processes run at a time."""
        setup, is_new = self._setup, (name, dtype) not in self._models
        if is_new:
            versions = Versions(name, dtype, setup.head, setup.base, Path(self._scratch.name), self._job.seed)
            versions.gradients &= "accuracy" in self._checks
            self._models[name, dtype] = _Model(versions, LayerScorer(versions))
        model = self._models[name, dtype]
        if self._present and self._present is not model:
            self._present.versions.close()
        self._present = model
        if is_new:
            model.versions.survey()
            if "accuracy" in self._checks and not model.versions.obstacle:
                with contextlib.suppress(NoOracle):  # each case will say so
                    model.versions.rematch()
        return model

    def _cases_of(self, model: _Model) -> list[CaseInfo]:
        versions = model.versions
        name, dtype = versions.name, versions.dtype
        if obstacle := versions.obstacle:
            whole = self._info(LayerCase(name, dtype, ROOT), 0)
            return [whole._replace(settled=Accuracy(verdict="unjudged", reason=obstacle))]
        layers = [*versions.layers]
        if not versions.surveys:  # so only the layer in which it stopped is known
            layers = versions.layers = [*dict.fromkeys([versions.failures["head"].layer or ROOT, ROOT])]
        listed = [LayerCase(name, dtype, layer) for layer in layers]
        listed += [case._replace(gradient=True) for case in listed if versions.has_gradient(case.layer)]
        # A layer that a bisection asks for may have another name here, and is then judged as the one around it.
        asked = filter(None, map(LayerCase.of, sorted(self._job.case_ids or ())))
        listed += [case for case in asked if case[:2] == (name, dtype) and case.layer not in layers]
        wanted = [case for case in listed if "accuracy" in self._checks and self._job.wants(case.id)]
        found = [self._info(case, order, size=case is wanted[-1]) for order, case in enumerate(wanted)]
        for gradients in (False, True)[: 1 + self._suite.latency.gradients] if "latency" in self._checks else ():
            case_id = f"{name}/{dtype}/timed{'/grad' * gradients}"
            where = "forward and backward" if gradients else "end to end"
            if self._job.wants(case_id):
                found.append(CaseInfo(case_id, name, dtype, LAYER_FACTS, "timed", where=where, complexity=(2,)))
                model.timed[case_id] = TimedModel(versions, found[-1], gradients=gradients)
        return found

    def _info(self, case: LayerCase, order: int, *, size: bool = False) -> CaseInfo:
        """One pass scores all of a model's layers, so only the last of them fills the batch."""
        return CaseInfo(
            case.id,
            case.model,
            case.dtype,
            LAYER_FACTS,
            "gradients" if case.gradient else "forward",
            where="in the gradient" * case.gradient,
            complexity=(case.gradient, dtypes.FLOATS.index(case.dtype), order),
            size=size,
        )

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> list[Run]:
        model = self._model(cases[0].op, cases[0].dtype)
        if cases[0].kind == "timed":
            return [whole(model.timed[case.id].scores(seed)) for case in cases]
        layers = [*filter(None, (LayerCase.of(case.id) for case in cases))]
        return list(map(whole, model.scorer.scores(layers, seed)))

    def restart(self) -> None:
        if self._present:
            self._present.versions.restart()

    def close(self) -> None:
        for model in self._models.values():
            model.versions.close()
        self._scratch.cleanup()

    def left_out(self, op: str) -> Iterator[Gap]:
        own = [model.versions for (name, _), model in self._models.items() if name == op]
        if not dtypes_of(op, self._suite):
            yield Gap(part="accuracy", reason="the suite names no float dtype")
        if "accuracy" not in self._checks:
            yield Gap(part="accuracy", reason="only latency was asked for")
        elif not all(each.gradients for each in own):
            yield Gap(part="gradients", reason="the suite turns them off")
        elif any(each.surveys and not any(map(each.has_gradient, each.layers)) for each in own):
            yield Gap(part="gradients", reason="none of its layers has one")
        if "latency" not in self._checks:
            yield Gap(part="timing", reason="only accuracy was asked for")

    def notes(self) -> list[str]:
        notes = [note for model in self._models.values() for note in model.versions.remarks()]
        if self._names and self._suite.modes != ["eager"]:
            notes.append("Models run as their functions give them; the suite's modes do not apply to them.")
        return [*dict.fromkeys([*self._removals(), *notes])]

    def _removals(self) -> Iterator[str]:
        base, head = self._setup.held, self._suite
        for name, earlier in base.models.items():
            if name not in head.models:
                yield f"The head's suite removes the model {name}."
                continue
            if fewer := [each for each in dtypes_of(name, base) if each not in dtypes_of(name, head)]:
                yield f"The head's suite no longer checks {name} in {', '.join(fewer)}."
            if has_gradients(name, base) and not has_gradients(name, head):
                yield f"The head's suite no longer checks the gradients of {name}."
            if earlier.baseline and earlier.baseline != head.models[name].baseline:
                yield f"The head changes the baseline of {name}; the base's is used where it runs."

    def workloads(self, verdicts: Mapping[str, Accuracy]) -> Iterator[Workload]:
        if self._present:
            self._present.versions.close()
        threshold = self._setup.held.latency.threshold
        wrong = [name for name, each in verdicts.items() if each.verdict in ("regressed", "failed") and not each.known]
        for (name, dtype), model in self._models.items():
            is_wrong = any(each.startswith(f"{name}/{dtype}/") for each in wrong)
            for case_id, timed in model.timed.items():
                head = verdicts[case_id].head
                if "head" in model.versions.surveys and not (head and head.fault in NO_VALUES):
                    yield timed.workload(threshold, self._setup.plan.known_reason(case_id), is_wrong=is_wrong)

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        if result.op not in self._suite.models:
            return None
        case = LayerCase.of(result.id) or LayerCase(result.op, result.dtype, ROOT)
        versions = self._model(case.model, case.dtype).versions
        return LayerReproducer(self._setup, versions, result, self._progress).script(case)
