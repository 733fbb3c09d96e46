"""The suite's models, for the accuracy engine."""

import contextlib
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from opgauge import dtypes
from opgauge.layer_names import ROOT, LayerCase, Lengths, layer_label, layers_in_words
from opgauge.records import Accuracy, CaseResult, Gap
from opgauge.suite.model import ModelEntry, Suite
from opgauge.verdicts.judging import OUT_OF_TIME, is_wrong
from opgauge.verdicts.rules import NO_VALUES
from opgauge.verdicts.scores import CaseInfo, Run, whole
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe.model_messages import ModelVariant, SampleOutputs
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.sources.models.process import ModelFailure
from opgauge_runner.sources.models.reproducer import LayerReproducer
from opgauge_runner.sources.models.scoring import LayerScorer
from opgauge_runner.sources.models.search import LengthSearch
from opgauge_runner.sources.models.timing import TimedModel
from opgauge_runner.sources.models.versions import ModelProbes, NoOracle, Versions
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.workload import Workload


def _dtypes(name: str, suite: Suite) -> list[str]:
    asked = (suite.models[name].dtypes or suite.dtypes or ["float32"]) if name in suite.models else []
    return [each for each in asked if each in dtypes.FLOATS]


def _has_gradients(name: str, suite: Suite) -> bool:
    own = suite.models[name].gradients if name in suite.models else False
    return suite.gradients if own is None else own


class ModelSource(Source):
    stage = "Models"
    starts_broad = True

    def __init__(self, job: Job, setup: Setup, progress: Repeating) -> None:
        self._job, self._setup, self._progress, self._deadline = job, setup, progress, progress.deadline
        self._suite, self._held = suite, held = setup.plan.suite, setup.held
        self._checks = job.checks or suite.checks
        self._scratch = tempfile.TemporaryDirectory(prefix="opgauge-", ignore_cleanup_errors=True)
        # The base's cases run too, so that a commit cannot hide a fault by dropping them.
        renamed = {each.load for name, each in suite.models.items() if name not in held.models}
        dropped = {name: each for name, each in held.models.items() if each.load not in renamed}
        entries: dict[str, ModelEntry] = (
            {**suite.models, **dropped, **suite.models} if "accuracy" in self._checks else suite.models
        )
        self._probes = {
            name: ModelProbes(name, each, setup, Path(self._scratch.name))
            for name, each in entries.items()
            if name in job.share_of(entries)
        }
        self._present: ModelProbes | None = None
        self._scorers: dict[tuple[str, str, Lengths], LayerScorer | None] = {}
        self._timed: dict[str, TimedModel] = {}  # by case
        self._searches: dict[str, list[LengthSearch]] = defaultdict(list)
        self._wrong: set[str] = set()  # the models that are so at their listed size

    def cases(self) -> list[CaseInfo]:
        """A model's are not known until it has run."""
        is_whole = self._job.pattern is None and self._job.case_ids is None
        self.required = [name for name in self._probes if is_whole and name in self._suite.models]
        return []

    def breadth(self) -> Iterator[list[CaseInfo]]:
        job = self._job
        for name in self._probes:
            for dtype in dict.fromkeys([*_dtypes(name, self._suite), *_dtypes(name, self._held)]):
                if job.case_ids is None or any(each.startswith(f"{name}/{dtype}/") for each in job.case_ids):
                    try:
                        with self._progress.until(self._deadline):
                            self._progress(f"Loading {name} in {dtype}", 0, 0)
                            found = self._cases_of(name, dtype)
                    except OutOfTime:
                        found = [_settled(name, dtype, OUT_OF_TIME)]
                    if name in self._suite.models and any(job.wants(case.id) for case in found):
                        self.required = [*dict.fromkeys([*self.required, name])]
                    yield found

    def _scorer(self, name: str, dtype: str, lengths: Lengths = ()) -> LayerScorer | None:
        """None for a size that plain code refuses. Only one model's processes run at a time."""
        if self._present and self._present.name != name:
            self._present.close()
        self._present = self._probes[name]
        if (name, dtype, lengths) not in self._scorers:
            if lengths:
                versions = _taking(self._listed(name, dtype).versions, lengths)
            else:
                gradients = "accuracy" in self._checks and any(
                    _has_gradients(name, each) for each in (self._suite, self._held)
                )
                versions = Versions(self._present, ModelVariant(dtype, self._job.seed), gradients=gradients)
                versions.load()
                self._note_what_ran(versions)
            if versions and "accuracy" in self._checks and not versions.obstacle:
                with contextlib.suppress(NoOracle):  # each case will say so
                    versions.rematch()
            self._scorers[name, dtype, lengths] = LayerScorer(versions) if versions else None
        return self._scorers[name, dtype, lengths]

    def _listed(self, name: str, dtype: str) -> LayerScorer:
        scorer = self._scorer(name, dtype)
        assert scorer is not None
        return scorer

    def _note_what_ran(self, versions: Versions) -> None:
        head, changed, survey = self._setup.head, self._setup.changed, versions.surveys.get("head")
        if "head" in versions.loaded:
            head.loaded_files = [*(head.loaded_files or ()), *versions.loaded["head"].watched_files]
        if changed:
            changed.has_untraced |= survey is None or survey.is_compiled

    def _cases_of(self, name: str, dtype: str) -> list[CaseInfo]:
        job, scorer = self._job, self._listed(name, dtype)
        versions, is_asked = scorer.versions, dtype in _dtypes(name, self._suite)
        failure = versions.failures.get("head")
        if not is_asked and failure and failure.is_refusal:
            reason = f"the head's suite drops it, and the model refuses it: {failure}"
            return [_settled(name, dtype, Accuracy(verdict="removed", reason=reason))]
        if obstacle := versions.obstacle:
            return [_settled(name, dtype, Accuracy(verdict="unjudged", reason=obstacle))]
        found: list[CaseInfo] = []
        # A layer that a bisection asks for may have another name here, and is then judged as the one around it.
        asked = filter(None, map(LayerCase.of, [*sorted(job.case_ids or ()), job.pattern or ""]))
        by_size: dict[Lengths, list[LayerCase]] = defaultdict(list, {(): scorer.cases()})
        for case in (each for each in asked if each[:2] == (name, dtype)):
            by_size[case.lengths] += [case] if case.lengths or case.layer not in versions.layers else []
        for lengths, cases in by_size.items() if "accuracy" in self._checks else ():
            if own := self._scorer(name, dtype, lengths):
                found += self._infos(own, [case for case in cases if job.wants(case.id)])
        if versions.probes.entry.gradients and versions.gradients and not any(each.gradient for each in by_size[()]):
            reason = "the suite asks for its gradients, and none of its layers has one"
            found += [_settled(name, dtype, Accuracy(verdict="unjudged", reason=reason), gradient=True)]
        is_timed = is_asked and "latency" in self._checks
        for gradients in (False, True)[: 1 + self._suite.latency.gradients] if is_timed else ():
            timed = TimedModel(versions, gradients=gradients)
            if job.wants(timed.case.id):
                found.append(timed.case)
                self._timed[timed.case.id] = timed
        return found

    def _infos(self, scorer: LayerScorer, cases: Sequence[LayerCase]) -> list[CaseInfo]:
        """What the head's suite drops or rules out, the head may refuse."""
        name, variant = scorer.versions.name, scorer.versions.variant
        limits = scorer.versions.probes.entry.sizes
        is_kept = variant.dtype in _dtypes(name, self._suite) and all(
            limits[axis].limits.admit(length) for axis, length in variant.lengths if axis in limits
        )
        return [
            info
            if is_kept and (info.kind == "forward" or _has_gradients(name, self._suite))
            else info._replace(if_refused="removed", is_listed=False)
            for info in scorer.infos(cases)
        ]

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> list[Run]:
        layers = [*filter(None, (LayerCase.of(case.id) for case in cases))]
        scorer = self._scorer(cases[0].op, cases[0].dtype, layers[0].lengths if layers else ())
        assert scorer is not None
        return scorer.runs(layers, seed) if layers else [whole(self._timed[case.id].scores(seed)) for case in cases]

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        job, spent = self._job, defaultdict[str, float](float)
        own = [(case, each) for case_id, each in verdicts.items() if (case := LayerCase.of(case_id))]
        self._wrong = {case.model for case, each in own if is_wrong(each) and not each.known}
        judged = dict.fromkeys(case[:2] for case, each in own if each.head and each.head.outputs and not case.lengths)
        # The model whose processes are running goes first.
        for name, dtype in sorted(judged, key=lambda each: self._probes[each[0]] is not self._present):
            # The base's settings, so that a commit cannot hide what it breaks behind a limit.
            suites = [each for each in (self._held, self._suite) if name in each.models]
            held = next((each for each in suites if each.search_seconds(each.models[name])), None)
            if held is None or job.case_ids is not None or name in self._wrong:
                continue
            at, started = partial(self._scorer, name, dtype), time.monotonic()
            search = LengthSearch(self._listed(name, dtype), held.models[name], at, self._infos, job, self._progress)
            self._searches[name].append(search)
            yield from search.run(held.search_seconds(held.models[name]) - spent[name], verdicts)
            spent[name] += time.monotonic() - started

    def searched(self, op: str) -> int:
        return sum(each.judged for each in self._searches[op])

    def restart(self) -> None:
        if self._present:
            self._present.restart()

    def close(self) -> None:
        for probes in self._probes.values():
            probes.close()
        self._scratch.cleanup()

    def _listed_scorers(self) -> list[LayerScorer]:
        return [each for (*_, lengths), each in self._scorers.items() if each and not lengths]

    def left_out(self, op: str) -> Iterator[Gap]:
        scorers = [each for each in self._listed_scorers() if each.versions.name == op]
        if op in self._suite.models and not _dtypes(op, self._suite):
            yield Gap(part="accuracy", reason="the suite names no float dtype")
        if "accuracy" not in self._checks:
            yield Gap(part="accuracy", reason="only latency was asked for")
        elif not all(each.versions.gradients for each in scorers):
            yield Gap(part="gradients", reason="the suite turns them off")
        elif any(each.versions.surveys and not any(case.gradient for case in each.cases()) for each in scorers):
            yield Gap(part="gradients", reason="none of its layers has one")
        if noise := [f"{each.name} in {layer_label(each.layer)}" for scorer in scorers for each in scorer.noise]:
            yield Gap(part="outputs", reason=f"not judged, as zero by cancellation: {layers_in_words(noise)}")
        if op in self._wrong:
            yield Gap(part="search", reason="it was not searched, since it is wrong at its listed size")
        for reason in dict.fromkeys(gap for search in self._searches[op] for gap in search.gaps):
            yield Gap(part="search", reason=reason)
        if "latency" not in self._checks:
            yield Gap(part="timing", reason="only accuracy was asked for")

    def notes(self) -> list[str]:
        notes = [*self._suite_notes(), *(note for each in self._listed_scorers() for note in each.versions.remarks())]
        if self._probes and self._suite.modes != ["eager"]:
            notes.append("Models run as their functions give them; the suite's modes do not apply to them.")
        for versions in (each.versions for each in self._listed_scorers() if each.versions.name in self._wrong):
            if noisy := layers_in_words(versions.variant.noisy):
                notes.append(f"{versions.name}: these constant weights got noise after it was loaded: {noisy}.")
        return [*dict.fromkeys(notes)]

    def _suite_notes(self) -> Iterator[str]:
        base, head = self._held, self._suite
        for name, earlier in base.models.items():
            if name not in head.models:
                yield f"The head's suite removes the model {name}."
                continue
            if fewer := [each for each in _dtypes(name, base) if each not in _dtypes(name, head)]:
                yield f"The head's suite no longer checks {name} in {', '.join(fewer)}."
            if _has_gradients(name, base) and not _has_gradients(name, head):
                yield f"The head's suite no longer checks the gradients of {name}."
            if earlier.baseline and earlier.baseline != head.models[name].baseline:
                yield f"The head changes the baseline of {name}; the base's is used where it runs."

    def workloads(self, verdicts: Mapping[str, Accuracy]) -> Iterator[Workload]:
        if self._present:
            self._present.close()
        wrong = [name for name, each in verdicts.items() if is_wrong(each) and not each.known]
        for case_id, timed in self._timed.items():
            head, case = verdicts[case_id].head, timed.case
            if "head" in timed.versions.surveys and not (head and head.fault in NO_VALUES):
                has_fault = any(each.startswith(f"{case.op}/{case.dtype}/") for each in wrong)
                known = self._setup.plan.known_reason(case_id)
                yield timed.workload(self._held.latency.threshold, known, is_wrong=has_fault)

    def reproducer(self, result: CaseResult, seed: int) -> str | None:
        if result.op not in self._probes:
            return None
        case = LayerCase.of(result.id) or LayerCase(result.op, result.dtype, ROOT)
        scorer = self._scorer(case.model, case.dtype, case.lengths)
        return LayerReproducer(self._setup, scorer.versions, result, self._progress).script(case) if scorer else None


def _settled(name: str, dtype: str, accuracy: Accuracy, *, gradient: bool = False) -> CaseInfo:
    case = LayerCase(name, dtype, ROOT, gradient)
    return CaseInfo(case.id, name, dtype, kind="gradients" if gradient else "forward", is_listed=True, settled=accuracy)


def _taking(listed: Versions, lengths: Lengths) -> Versions | None:
    """None where that size is no case, since plain code refuses it."""
    if "head" not in listed.surveys or not dict(lengths).keys() <= listed.loaded["head"].axes.keys():
        return None
    versions = listed.at(lengths)
    plain = versions.failures.get(listed.plainest)
    if plain and listed.plainest == "head" and not plain.is_refusal:  # a device may crash where the CPU raises
        try:
            listed.processes["oracle"].ask(versions.variant, SampleOutputs())
        except ModelFailure as failure:
            return None if failure.is_refusal else versions
        return versions
    head = versions.failures.get("head")
    return None if plain or (head and (head.is_out_of_memory or head.layer is None)) else versions
