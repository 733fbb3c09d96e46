"""What comes before any measuring: the sources, their suites, the builds, the probes' parents and the cases."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from opgauge.cases.case import SEARCHED
from opgauge.cases.memory import memory_limit
from opgauge.cases.tolerances import Tolerance, searched_tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import Check
from opgauge.search.ids import rebuilt_case
from opgauge.suite.held import changed_keys, dropped_kernels, held_suite
from opgauge.suite.model import Suite
from opgauge.suite.op_plan import OpPlan
from opgauge.suite.planning import Plan, matches, narrowed, plan_suite
from opgauge.suite.reading import SUITE_NAME, SuiteFile, overruled
from opgauge_runner.changed_code import ChangedCode
from opgauge_runner.oracles.kernels import Kernels
from opgauge_runner.probe_client.side import Parents, Side
from opgauge_runner.progress import Repeating
from opgauge_runner.revisions.definitions import is_edited
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.preparation import prepare
from opgauge_runner.revisions.sources import RevisionSource, locate, obtain
from opgauge_runner.revisions.suites import SuiteChoice

_LEAST_SECONDS_OF_AN_ORACLE = 2


class FrameworkDevice(NamedTuple):
    framework: str
    device: str
    mode: str

    def imposed_on(self, suite_file: SuiteFile) -> SuiteFile:
        suite = suite_file.suite
        options = suite.options if (self.framework, self.device) == (suite.framework, suite.device) else {}
        changes = {"framework": self.framework, "device": self.device, "modes": [self.mode], "options": options}
        return replace(suite_file, suite=suite.model_copy(update=changes))


@dataclass(frozen=True)
class Job:
    head: str
    base: str | None = None
    repository: str = "."  # a path or a git URL
    suite_file: Path | None = None  # on this machine; it serves both sides, unless it is the head's own
    suite_in_repository: str = SUITE_NAME
    suite_text: str | None = None
    checks: tuple[Check, ...] | None = None  # by default the suite's
    pattern: str | None = None
    seed: int = 0
    budget: float | None = None  # seconds of measuring
    case_ids: frozenset[str] | None = None  # only these
    shard: tuple[int, int] = (0, 1)  # which of how many; an op is never split
    target: FrameworkDevice | None = None  # in place of the suite's own
    hooks: BuildHooks | None = None
    profiles: bool = True  # each slowdown, for its causes
    search: float | None = None  # seconds for each kernel, in place of the suite's; 0 turns it off
    sizes: Mapping[str, Any] = field(default_factory=dict)  # in place of the kernels' own, by the axis's name
    min_speedup: float | None = None  # that the geometric mean must be shown to reach
    checks_all: bool = False  # also the kernels that the commit cannot have touched
    further_cases: tuple[str, ...] = ()  # beside the planned ones, such as one that a search found
    first_cases: tuple[str, ...] = ()  # searched cases that once failed
    steers: bool = True  # the search, by the paths that its cases take

    def wants(self, case_id: str) -> bool:
        return matches(self.pattern, case_id) and (self.case_ids is None or case_id in self.case_ids)

    def may_want(self, op: str, ops: Iterable[str]) -> bool:
        """For an op that has no case to ask about. A pattern leaves it out only by naming another of the ops."""
        start = (self.pattern or "").partition("/")[0]
        is_named = matches(start, op) or not any(matches(start, other) for other in ops)
        return is_named and (self.case_ids is None or any(each.startswith(f"{op}/") for each in self.case_ids))

    def share_of(self, ops: Iterable[str]) -> set[str]:
        """Those of the ops that belong to this shard."""
        index, count = self.shard
        return set(sorted(set(ops))[index::count])


@dataclass(frozen=True)
class Setup:
    repository: Path
    head: Side
    base: Side | None
    plan: Plan
    base_plan: Plan | None
    kernels: Kernels
    changed: ChangedCode | None = None
    untouched: Collection[str] = ()  # kernels that get only their listed calls
    mended: set[str] = field(default_factory=set)  # kernels that were judged by the head's oracle after all

    def changes(self, name: str) -> list[str]:
        """The keys of a kernel whose value, or whose function, is another in the head than in the base."""
        if self.base is None or name not in self.base.prepared.suite.kernels:
            return []
        base, head = self.base.prepared, self.head.prepared
        earlier, kernel = base.suite.kernels[name], head.suite.kernels[name]
        paths = [(key, getattr(earlier, key)) for key in ("reference", "baseline", "validate", "examples")]
        paths += [("inputs", entry.generator) for entry in earlier.inputs]
        edited = (key for key, path in paths if path and is_edited(path, base, head, beside=earlier.call))
        return list(dict.fromkeys([*changed_keys(name, earlier, kernel), *edited]))

    @property
    def interpreter(self) -> str | None:
        """What runs either side's kernels in place of the device, if anything does."""
        return _interpreter_of([self.head, self.base])

    @property
    def held(self) -> Suite:
        """A commit must not pass by loosening what it is held to."""
        return (self.base_plan or self.plan).suite

    def search_plans(self, name: str) -> Sequence[OpPlan]:
        """The base's, so that a commit cannot hide what it breaks behind a limit."""
        earlier = self.base_plan.ops.get(name) if self.base_plan else None
        return earlier if earlier and earlier[0].search_seconds else self.plan.ops.get(name, ())

    def search_tolerance(self, name: str) -> Tolerance:
        return self.search_plans(name)[0].tolerance

    @property
    def tolerances(self) -> dict[str, Tolerance]:
        return self.plan.tolerances | (self.base_plan.tolerances if self.base_plan else {})

    @property
    def thresholds(self) -> dict[str, float]:
        plans = [plan for plan in (self.plan, self.base_plan) if plan]
        return {case_id: plan.suite.latency.threshold for plan in plans for case_id in plan.cases}


@contextmanager
def set_up(job: Job, progress: Repeating) -> Iterator[Setup]:
    progress("Checking out", 0, 0)
    repository = locate(job.repository)
    head, *bases = [obtain(repository, name) for name in (job.head, job.base) if name is not None]
    choice = _suite_choice(job, repository)
    head_suite = choice.of_head(head)
    revisions = [(head, head_suite), *(choice.of_base(base, head, head_suite) for base in bases)]
    if job.target:
        revisions = [(source, job.target.imposed_on(suite_file)) for source, suite_file in revisions]
    revisions = [
        (source, overruled(suite_file, job.search, job.sizes, must_fit=source is head))
        for source, suite_file in revisions
    ]
    with running(job, repository, revisions, progress) as setup:
        yield setup


@contextmanager
def running(
    job: Job,
    repository: Path,
    revisions: list[tuple[RevisionSource, SuiteFile]],
    progress: Repeating,
    *,
    own_oracles: bool = False,
) -> Iterator[Setup]:
    """`revisions` is the head, and then the base if there is one."""
    prepared = [prepare(source, suite_file, repository, progress, job.hooks) for source, suite_file in revisions]
    suite = prepared[0].suite
    dropped = dropped_kernels(prepared[1].suite, suite) if prepared[1:] else {}
    modes = list(dict.fromkeys(mode for each in prepared for mode in each.suite.modes))
    of_both = (
        suite.model_copy(update={"kernels": suite.kernels | dropped, "modes": modes})
        if dropped or modes != suite.modes
        else suite
    )
    with Parents(suite, progress.again) as parents:
        sides = [Side(each, of_both, parents, prepared) for each in prepared]
        head, base = sides[0], sides[1] if len(sides) > 1 else None
        progress(f"Starting {suite.framework}", 0, 0)
        for side in sides:
            side.description  # noqa: B018  (it imports the kernels)
        errors = {name: error for name, error in head.import_errors.items() if name not in dropped}
        for error in errors.values():
            # Otherwise its cases say so: as the head's regression, or as unjudged beside the other kernels' verdicts.
            if base is None or len(errors.keys() & base.import_errors) == len(suite.kernels):
                raise OpgaugeError(f"{head.prepared.name}: {error}")
        if (interpreter := _interpreter_of(sides)) and "accuracy" not in (job.checks or suite.checks):
            raise OpgaugeError(f"the kernels run in {interpreter}, whose times say nothing of a device")
        modules = [name for side in sides for name in side.description.imports]
        if suite.gradients and suite.models:
            modules += head.description.gradient_imports
        parents.preload([*modules, *(["opgauge_runner.probe.models.host"] if suite.models else [])])
        with _within_memory(suite), planned(job, repository, head, base, own_oracles=own_oracles) as setup:
            yield setup


@contextmanager
def planned(job: Job, repository: Path, head: Side, base: Side | None, *, own_oracles: bool) -> Iterator[Setup]:
    """The head's cases. Their references and baselines are the base's, unless the head is to have its own."""
    sides = [base, head] if base and not own_oracles else [head]
    interpreter = _interpreter_of([head, base])
    abilities = replace(
        head.abilities, defaults={**head.abilities.defaults, **(base.abilities.defaults if base else {})}
    )
    changed = ChangedCode(base.prepared, head.prepared) if base and not own_oracles else None
    if changed:
        head.watched = changed.lines
    with closing(Kernels(sides)) as kernels:
        kernels.limit_each_request(max(job.budget or math.inf, _LEAST_SECONDS_OF_AN_ORACLE))

        def plan(suite: Suite) -> Plan:
            checks = [each for each in job.checks or suite.checks if each == "accuracy" or not interpreter]
            chosen = narrowed(suite, job.pattern)
            return replace(plan_suite(chosen, abilities, partial(kernels.ops, suite), checks, job.wants), suite=suite)

        suite = head.prepared.suite
        held = held_suite(base.prepared.suite, suite, only_tolerances=own_oracles) if base else suite
        head_plan, base_plan = plan(held), None
        if base and own_oracles:
            base_plan = Plan(base.prepared.suite)
        elif base:
            base_plan = head_plan if base.prepared.suite == held else plan(base.prepared.suite)
            renamed = base.prepared.suite.kernels.keys() - head.suite.kernels.keys()
            head_plan = head_plan if base_plan is head_plan else head_plan.with_those_of(base_plan, renamed)
        plans = [each for each in (head_plan, base_plan) if each]
        _add_unplanned(job, head_plan, base_plan)
        ops = {case.op.name for each in plans for case in each.cases.values()}
        ops |= {name for name in head_plan.caseless if job.may_want(name, {*ops, *suite.kernels})}
        for each in plans:
            each.keep_ops(ops if own_oracles else job.share_of(ops))
        is_whole = (
            job.checks_all or job.pattern or job.case_ids is not None or "accuracy" not in (job.checks or suite.checks)
        )
        untouched = changed.untouched(suite) if changed and not is_whole else set()
        yield Setup(repository, head, base, head_plan, base_plan, kernels, changed, untouched)


def _add_unplanned(job: Job, plan: Plan, base_plan: Plan | None) -> None:
    """The cases that are asked for by id, and that a search once found."""
    asked = [*(job.case_ids or ()), *job.further_cases, *[str(job.pattern)] * str(job.pattern).endswith(f"/{SEARCHED}")]
    for case_id in sorted(each for each in asked if each not in plan.cases and job.wants(each)):
        name = case_id.partition("/")[0]
        if found := rebuilt_case(
            [*(base_plan.ops.get(name, ()) if base_plan else ()), *plan.ops.get(name, ())], case_id
        ):
            case, own = found
            plan.cases[case_id] = case
            plan.tolerances[case_id] = searched_tolerance(own.tolerance) if case.origin == "searched" else own.tolerance


def _within_memory(suite: Suite) -> AbstractContextManager[None]:
    free = psutil.virtual_memory().available
    stated = (suite.memory_limit_gb or math.inf) * 1e9
    return memory_limit(min(stated, free), "the suite allows" if stated < free else "this machine has free")


def _interpreter_of(sides: Iterable[Side | None]) -> str | None:
    return next((side.description.interpreter for side in sides if side and side.description.interpreter), None)


def head_suite_of(job: Job) -> SuiteFile:
    choice = _suite_choice(job, locate(job.repository))
    return choice.of_head(obtain(choice.repository, job.head))


def working_tree_suite(job: Job) -> Path | None:
    return _suite_choice(job, locate(job.repository)).in_working_tree()


def _suite_choice(job: Job, repository: Path) -> SuiteChoice:
    return SuiteChoice(repository, Path(job.repository), job.suite_in_repository, job.suite_file, job.suite_text)
