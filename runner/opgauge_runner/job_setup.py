"""What comes before any measuring: the sources, their suites, the builds, the probes' parents and the cases."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from opgauge.cases.tolerances import Tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import Check
from opgauge.suite.model import Suite
from opgauge.suite.planning import Plan, matches, plan_suite
from opgauge.suite.reading import SUITE_NAME, SuiteFile
from opgauge_runner.probe_client.repository_code import ProbedCode
from opgauge_runner.probe_client.side import Parents, Side
from opgauge_runner.progress import Repeating
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.preparation import prepare
from opgauge_runner.revisions.sources import Source, locate, obtain
from opgauge_runner.revisions.suites import SuiteChoice
from opgauge_runner.sources.baselines.kernels import Baselines


class Target(NamedTuple):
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
    target: Target | None = None  # in place of the suite's own
    hooks: BuildHooks | None = None

    def wants(self, case_id: str) -> bool:
        return matches(self.pattern, case_id) and (self.case_ids is None or case_id in self.case_ids)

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
    baselines: Baselines

    @property
    def yardstick(self) -> Suite:
        """A commit must not pass by loosening what it is held to."""
        return (self.base_plan or self.plan).suite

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
    with running(job, repository, revisions, progress) as setup:
        yield setup


@contextmanager
def running(
    job: Job, repository: Path, revisions: list[tuple[Source, SuiteFile]], progress: Repeating
) -> Iterator[Setup]:
    """`revisions` is the head, and then the base if there is one."""
    prepared = [prepare(source, suite_file, repository, progress, job.hooks) for source, suite_file in revisions]
    suite = prepared[0].suite
    with Parents(suite, progress.again) as parents:
        sides = [Side(each, suite, parents, prepared) for each in prepared]
        head, base = sides[0], sides[1] if len(sides) > 1 else None
        progress(f"Starting {suite.framework}", 0, 0)
        for side in sides:
            side.description  # noqa: B018  (it imports the kernels)
        for name, error in head.import_errors.items():
            # Where the base has the kernel, losing it is the head's regression.
            if base is None or name in base.import_errors:
                raise OpgaugeError(f"{head.prepared.name}: {error}")
        modules = [name for side in sides for name in side.description["imports"]]
        if suite.latency.gradients or (suite.gradients and "accuracy" in (job.checks or suite.checks)):
            modules += head.description["gradient_imports"]
        parents.preload(modules)
        with closing(ProbedCode(sides[::-1])) as code, closing(Baselines(sides[::-1], code)) as baselines:

            def plan(own: Suite) -> Plan:
                return plan_suite(own, head.abilities, code, job.checks or own.checks, job.wants, baselines.ops(own))

            head_plan, base_plan = plan(suite), None
            if base:
                base_plan = head_plan if base.prepared.suite == suite else plan(base.prepared.suite)
            plans = [each for each in (head_plan, base_plan) if each]
            mine = job.share_of(case.op.name for each in plans for case in each.cases.values())
            for each in plans:
                each.keep_ops(mine)
            yield Setup(repository, head, base, head_plan, base_plan, baselines)


def head_suite_of(job: Job) -> SuiteFile:
    choice = _suite_choice(job, locate(job.repository))
    return choice.of_head(obtain(choice.repository, job.head))


def working_tree_suite(job: Job) -> Path | None:
    return _suite_choice(job, locate(job.repository)).in_working_tree()


def _suite_choice(job: Job, repository: Path) -> SuiteChoice:
    return SuiteChoice(repository, Path(job.repository), job.suite_in_repository, job.suite_file, job.suite_text)
