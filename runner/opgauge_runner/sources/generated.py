"""The cases that opgauge makes itself: of the catalogue's ops, and of a suite's kernels."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opgauge import dtypes
from opgauge.calls.call import Call, Shapes
from opgauge.calls.results import Results
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.tolerances import Tolerance
from opgauge.cases.variations import is_strided, with_gradient, with_shapes
from opgauge.errors import OpgaugeError
from opgauge.oracles.catalogue import needs_extended_precision
from opgauge.records import Accuracy, Gap, Metric
from opgauge.search.cliffs import start_among
from opgauge.search.observing import path_of
from opgauge.suite.hosts import HOST_SIZE, small_shapes
from opgauge.suite.huge import is_huge
from opgauge.suite.left_out import left_out
from opgauge.suite.named_sizes import named_sizes
from opgauge.thresholds import THRESHOLDS
from opgauge.units import counted, listed
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.chance import badness
from opgauge.verdicts.judging import is_wrong, judge_timed
from opgauge.verdicts.rules import NO_VALUES
from opgauge.verdicts.scores import CaseInfo, Run
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe import messages
from opgauge_runner.probe_client.executor import digest_of_results
from opgauge_runner.probe_client.processes import ProbeFailed
from opgauge_runner.probe_client.side import Side
from opgauge_runner.progress import Repeating
from opgauge_runner.sources.cliffs import CliffFinder
from opgauge_runner.sources.launching import Launches
from opgauge_runner.sources.measuring import Measurer
from opgauge_runner.sources.recompiling import recompiling
from opgauge_runner.sources.searching import Searcher
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.workload import Contender, Workload, case_workload

_MOST_FURTHER_HOSTS = 3
_REMOVED = Accuracy(verdict="removed", reason="the head no longer has this kernel")
_TOO_PRECISE = Accuracy(verdict="unjudged", reason="this machine has no precision beyond float64 to judge float64 by")


class GeneratedSource(Source):
    stage = "Accuracy"
    batch_size = 2**21  # input elements
    batch_cases = 64
    starts_broad = True

    def __init__(self, job: Job, setup: Setup, progress: Repeating) -> None:
        self._job, self._setup = job, setup
        plan = setup.plan
        self._by_op: dict[str, list[Case]] = defaultdict(list)
        for case in plan.cases.values():
            self._by_op[case.op.name].append(case)
        self.required = [name for name in plan.suite.kernels if name in self._by_op or name in plan.caseless]
        # As in the edit loop, where the same few cases are run again and again.
        self._measurer = Measurer(setup, keeps_all=job.pattern is not None and len(self._by_op) == 1)
        self._untouched = set(setup.untouched)
        self._cases = {name: case for name, case in plan.cases.items() if self.owns(case)}
        self._tolerances = setup.tolerances
        self._searcher = Searcher(job, setup, self._measurer, progress, self._adopt)
        self._launches = Launches(job, setup, self._measurer, progress, self._adopt)
        self._cliffs = CliffFinder(job, setup, self._measurer, progress, self._adopt)
        self._recompiling: dict[str, tuple[Metric, str]] = {}
        self._gaps: dict[str, list[Gap]] = defaultdict(list)

    def owns(self, case: Case) -> bool:
        return not is_huge(case)

    def cases(self) -> list[CaseInfo]:
        """What changed goes first."""
        plan, base_plan, changed, head = self._setup.plan, self._setup.base_plan, self._setup.changed, self._setup.head
        earlier = filter(self.owns, base_plan.cases.values()) if base_plan else ()
        gone = (case for case in earlier if not (case.id in plan.cases or case.op.name in plan.caseless or case.timed))
        nearness = {name: changed.nearness(facts.code) for name, facts in head.kernels.items() if changed}
        due = [case for case in self._cases.values() if case.op.name not in self._untouched or _is_listed_call(case)]
        due.sort(key=lambda case: (case.op.name in self._untouched, nearness.get(case.op.name, math.inf)))
        return [*map(self._info, due), *(case_info(case)._replace(settled=_REMOVED) for case in gone)]

    def _info(self, case: Case) -> CaseInfo:
        info = case_info(case, self._tolerances[case.id])._replace(settled=_settled(case))
        if kernel := self._setup.plan.suite.kernels.get(case.op.name):
            is_row = bool(case.op.listed) and not case.is_unlisted and _is_listed_call(case)
            info = info._replace(is_row=is_row, sizes=named_sizes(case, kernel) if is_row or case.timed else {})
        if case.id in self._setup.plan.dropped:
            is_gone = case.op.name in self._setup.head.import_errors
            return info._replace(if_refused="removed", is_listed=False, settled=_REMOVED if is_gone else info.settled)
        return info

    def _adopt(self, case: Case, tolerance: Tolerance) -> CaseInfo:
        """A case that was not planned."""
        self._cases[case.id], self._tolerances[case.id] = case, tolerance
        return self._info(case)

    def measure(self, cases: Sequence[CaseInfo], seed: int) -> Iterator[Run]:
        own = [(self._cases[case.id], self._tolerances[case.id]) for case in cases]
        return self._measurer.measure(own, seed, by_bits=cases[0].op in self._untouched)

    def further(self, verdicts: Mapping[str, Accuracy]) -> Generator[Sequence[CaseInfo], None, None]:
        for name in sorted(self._untouched):
            own = [verdicts[case.id] for case in self._by_op[name] if case.id in verdicts]
            # Other bits, or a line that the commit changed, show that it was touched after all.
            traces = [self._measurer.traces[case.id] for case in self._by_op[name] if case.id in self._measurer.traces]
            if (
                any(each.bits_changed for each in own)
                or any(map(is_wrong, own))
                or any(each.steps.keys() & self._setup.head.watched for each in traces)
            ):
                self._untouched.remove(name)
                yield [
                    self._info(case) for case in self._by_op[name] if case.id in self._cases and case.id not in verdicts
                ]
        kernels = [name for name in self._setup.plan.ops if name in self._by_op and name not in self._untouched]
        timed = self._to_time_further(kernels)
        if self._job.case_ids is None:
            for name in kernels:
                yield from self._on_other_paths(name, verdicts)
            for name in kernels:
                yield from self._searcher.search(name, self._judged(name, verdicts), verdicts)
                yield from self._launches.check(name, self._judged(name, verdicts), verdicts)
        for name in kernels:
            if any(is_wrong(each) and not each.known for _, each in self._judged(name, verdicts)):
                self._cliffs.gaps.pop(name, None)  # its speed is not what matters
                continue
            self._check_compilations(name)
            if name in timed:
                yield from self._cliffs.choose(name, timed[name])

    def _is_speed_compared(self, name: str) -> bool:
        setup = self._setup
        is_in_both = setup.base and name in setup.base.kernels and name in setup.head.kernels
        is_asked = "latency" in (self._job.checks or setup.plan.suite.checks)
        return bool(is_in_both and is_asked and setup.changed and setup.changed.may_affect(None))

    def _to_time_further(self, kernels: Sequence[str]) -> dict[str, list[Case]]:
        """The timed cases of each kernel that is due unlisted ones. Until it has those, that is a gap."""
        found = {}
        for name in filter(self._is_speed_compared, kernels if self._job.case_ids is None else ()):
            if start_among(timed := [case for case in self._by_op[name] if case.timed and self.owns(case)]):
                found[name] = timed
                self._cliffs.leave_out(name, "the time budget was spent")
        return found

    def _check_compilations(self, name: str) -> None:
        """Its finding goes with a timed case, or in an interpreter with a listed one."""
        base, head, own = self._setup.base, self._setup.head, list(filter(self.owns, self._by_op[name]))
        start = start_among([case for case in own if case.timed] or list(filter(_is_listed_call, own)))
        if not (base and start and self._is_speed_compared(name)):
            return
        if head.suite.latency.exclusive:
            self.restart()
        try:
            if found := recompiling(base, head, start, self._cliffs.sizing_of, self._job.seed):
                self._recompiling[start.id] = found
        except (ProbeFailed, OpgaugeError) as error:
            self._gaps[name].append(Gap(part="search", reason=f"its compilations were not counted: {error}"))

    def recompiling(self) -> Mapping[str, tuple[Metric, str]]:
        return self._recompiling

    def _judged(self, name: str, verdicts: Mapping[str, Accuracy]) -> list[tuple[Case, Accuracy]]:
        return [
            (case, verdicts[case.id]) for case in self._cases.values() if case.op.name == name and case.id in verdicts
        ]

    def _on_other_paths(self, name: str, verdicts: Mapping[str, Accuracy]) -> Iterator[Sequence[CaseInfo]]:
        """Values and layouts were varied at small sizes. A listed call that takes another path gets its own."""
        traces, added = self._measurer.traces, 0

        def paths(cases: Iterable[Case]) -> set[object]:
            taken = [case for case in cases if case.id in traces and verdicts.get(case.id) and verdicts[case.id].head]
            return {each for case in taken for each in (*path_of(traces[case.id]), case.dtype)}

        hosts = {case.shapes for case in self._by_op[name] if case.values not in ("normal", GIVEN) or is_strided(case)}
        varied = paths(case for case in self._by_op[name] if case.shapes in hosts)
        for plan in self._setup.plan.ops[name]:
            for shapes in (
                sorted(plan.op.listed, key=lambda each: sum(map(math.prod, each)))
                if plan.has_variations and hosts
                else ()
            ):
                listed = [
                    case
                    for case in self._by_op[name]
                    if case.op is plan.op and case.argument_shapes == shapes and _is_listed_call(case)
                ]
                if not listed or (own := paths(listed)) <= varied:
                    continue
                if (added := added + 1) > _MOST_FURTHER_HOSTS:
                    reason = f"values and layouts were not varied on the path that {listed[0].id} takes"
                    self._gaps[name].append(Gap(part="search", reason=reason))
                    return
                smaller = [
                    small_shapes(plan.op, listed[0].dtype, shapes, most)
                    for most in (HOST_SIZE, 4 * HOST_SIZE, 16 * HOST_SIZE, 64 * HOST_SIZE)
                ]
                host = next(
                    (each for each in smaller if each == shapes or self._takes(listed, each, own - varied)), shapes
                )
                cases = [case for case in plan.varied_at(host) if case.id not in verdicts and self._job.wants(case.id)]
                varied |= own
                yield [self._adopt(case, self._tolerances[listed[0].id]) for case in cases]

    def _takes(self, listed: Sequence[Case], shapes: Shapes, path: set[object]) -> bool:
        """Whether the listed calls still take that path at those shapes."""
        try:
            trials = [self._measurer.trial(with_shapes(case, shapes), self._job.seed) for case in listed]
        except OpgaugeError:
            return False
        found = [sides[-1] for sides in self._measurer.sides.stream(trials)]
        return path <= {
            each
            for case, own in zip(listed, found, strict=True)
            if not own.failure
            for each in (*path_of(own.trace), case.dtype)
        }

    def restart(self) -> None:
        self._measurer.sides.restart()

    def close(self) -> None:
        self._measurer.close()

    def searched(self, op: str) -> int:
        return self._searcher.judged.get(op, 0)

    def is_unchanged(self, op: str) -> bool:
        changed, traces = self._setup.changed, self._measurer.traces
        own = [traces[case.id] for case in self._by_op.get(op, ()) if case.id in traces]
        return op in self._untouched or bool(changed and own and not any(map(changed.may_affect, own)))

    def left_out(self, op: str) -> Iterable[Gap]:
        job, suite, gradients = self._job, self._setup.plan.suite, self._setup.head.abilities.gradients
        if op not in self._by_op:
            reason = self._setup.plan.caseless.get(op, "the head's suite no longer has it")
            return [Gap(part="accuracy", reason=reason)]
        if op in self._untouched:
            return ()
        checks = job.checks or suite.checks
        filtered, interpreter = bool(job.pattern or job.case_ids), self._setup.interpreter
        gaps = left_out(
            suite, checks, self._by_op[op], has_gradients=gradients, filtered=filtered, interpreter=interpreter
        )
        ruled_out = [Gap(part="checks", reason=each) for each in self._setup.head.description.ruled_out]
        return [
            *gaps,
            *ruled_out,
            *self._launches.gaps[op],
            *self._gaps[op],
            *self._searcher.gaps[op],
            *self._cliffs.gaps[op],
        ]

    def notes(self) -> Iterator[str]:
        yield from self._measurer.notes
        yield from self._launches.notes()
        if any(case.op.tf32 for case in self._cases.values()):
            yield f"The suite allows TF32, so errors in float32 sums count in units of {THRESHOLDS.tf32:,} ULP."
        if spared := [name for name in self._by_op if name in self._untouched]:
            count = counted(len(spared), "kernel")
            yield (
                f"The commit cannot have touched {count} ({listed(spared)}). "
                "Only their listed calls ran, and gave the same bits; --all checks everything."
            )

    def workloads(self, verdicts: Mapping[str, Accuracy]) -> Iterator[Workload]:
        thresholds = self._setup.thresholds
        for case in (case for case in self._cases.values() if case.timed and case.id in verdicts):
            accuracy = verdicts[case.id]
            base, head = (score and score.fault not in NO_VALUES for score in (accuracy.base, accuracy.head))
            # A call with no right value to be held to can still be timed.
            if head or (accuracy.verdict == "unjudged" and not accuracy.head and self._has_inputs(case)):
                is_raced = (not is_wrong(accuracy) or accuracy.known) and case.origin != "searched"
                plain = self._setup.kernels.contender(case) if is_raced else None
                rivals = self._setup.kernels.rivals(case) if is_raced and case.op.name not in self._untouched else {}
                yield replace(
                    case_workload(case, self._job.seed),
                    threshold=thresholds[case.id],
                    paired=bool(base if head else self._setup.base),
                    judge=partial(self._judge_timed, case) if head else None,
                    baseline=plain and _contender(*plain),
                    rivals={
                        name: each if isinstance(each, str) else _contender(*each) for name, each in rivals.items()
                    },
                    judge_rival=partial(self._judge_rival, case),
                    is_quoted=bool(case.op.listed) and not self.is_unchanged(case.op.name),
                )
        yield from self._cliffs.workloads

    def _has_inputs(self, case: Case) -> bool:
        try:
            return bool(self._measurer.trial(case, self._job.seed))
        except OpgaugeError:
            return False

    def _judge_timed(self, case: Case, base: Sequence[Results], head: Sequence[Results]) -> Accuracy | None:
        if set(map(digest_of_results, head)) <= set(map(digest_of_results, base)):
            return None
        trial, info, tolerance = self._measurer.trial(case, self._job.seed), self._info(case), self._tolerances[case.id]
        try:
            bases, heads = (
                [self._measurer.worst_score(trial, each, tolerance, info if not base else None) for each in side]
                for side in (base, head)
            )
        except OpgaugeError as error:
            return Accuracy(verdict="unjudged", reason=str(error))
        return judge_timed(info, bases, heads, self._setup.plan.known_reason(case.id))

    def _judge_rival(self, case: Case, outcomes: Sequence[Results]) -> str | None:
        """As a first run would judge it. Raises OpgaugeError where the oracle cannot."""
        trial, info, tolerance = self._measurer.trial(case, self._job.seed), self._info(case), self._tolerances[case.id]
        worst = max((self._measurer.worst_score(trial, each, tolerance, info) for each in outcomes), key=badness)
        return (worst.symptom or worst.detail or worst.fault) if worst.fault else None


def _contender(side: Side, call: Call) -> Contender:
    return Contender(side, partial(messages.MakeCall, call))


def _is_listed_call(case: Case) -> bool:
    """One of the calls that the suite gives, or for a catalogue op's shapes the first."""
    first = (case.op.family.gradients if case.gradient else case.op.family.settings)[:1]
    is_plain = case.values == GIVEN or (
        case.values == "normal" and not is_strided(case) and case.op.arguments[0].example is None
    )
    is_own_size = case.argument_shapes in (case.op.listed or [each.shapes for each in first])
    is_whole = not case.gradient or case.gradient == with_gradient(case).gradient
    return is_plain and is_own_size and is_whole and not (case.timed or case.options or case.must_raise)


def _settled(case: Case) -> Accuracy | None:
    if case.unsupported:
        return Accuracy(verdict="unsupported", reason=case.unsupported)
    return _TOO_PRECISE if not dtypes.HAS_EXTENDED_PRECISION and needs_extended_precision(case) else None
