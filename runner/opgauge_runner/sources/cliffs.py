"""Chooses the unlisted calls at which a changed kernel is timed too."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from opgauge.calls.results import Trace
from opgauge.cases.case import Case
from opgauge.cases.tolerances import Tolerance, searched_tolerance
from opgauge.errors import OpgaugeError
from opgauge.records import Gap
from opgauge.search.cliffs import Candidate, Cliffs, start_among, untimed
from opgauge.search.ids import as_searched
from opgauge.search.observing import Observation
from opgauge.search.sizing import Sizing
from opgauge.suite.named_sizes import named_sizes
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.probe_client.executor import Executor
from opgauge_runner.progress import Repeating
from opgauge_runner.sources.measuring import Measurer
from opgauge_runner.timing.workload import Workload, case_workload

_MOST_CALLS = 16  # of one kernel


class _TimeIsUp(Exception):
    pass


class CliffFinder:
    def __init__(
        self,
        job: Job,
        setup: Setup,
        measurer: Measurer,
        progress: Repeating,
        adopt: Callable[[Case, Tolerance], CaseInfo],
    ) -> None:
        self._job, self._setup, self._measurer, self._progress, self._adopt = job, setup, measurer, progress, adopt
        self.workloads: list[Workload] = []
        self.gaps: dict[str, list[Gap]] = defaultdict(list)
        self._sizings: dict[str, Sizing] = {}

    def sizing_of(self, start: Case) -> Sizing:
        if start.id not in self._sizings:
            self._sizings[start.id] = Sizing(untimed(start), self._observe)
        return self._sizings[start.id]

    def leave_out(self, name: str, why: str) -> None:
        self.gaps[name] = [Gap(part="search", reason=f"it was not timed at every unlisted size, since {why}")]

    def choose(self, name: str, timed: Sequence[Case]) -> Iterator[list[CaseInfo]]:
        """Beside the kernel's `timed` cases. Yields for the engine a call that turns out to be wrong."""
        changed, start = self._setup.changed, start_among(timed)
        assert changed is not None and start is not None
        plan = self._setup.plan.ops[name][0]
        seen, ends = (
            {case.operands for case in timed},
            time.monotonic() + plan.search_seconds,
        )
        count = 0
        try:
            for case, why in self._candidates(Cliffs(self.sizing_of(start)), ends):
                own = as_searched(replace(case, timed=True))
                if case.operands in seen or not (plan.admits(own) and self._job.wants(own.id)):
                    continue
                seen.add(case.operands)
                if time.monotonic() > ends:
                    raise _TimeIsUp
                if count == _MOST_CALLS:
                    return self.leave_out(name, f"it has more than {_MOST_CALLS} that deserve it")
                found = self._observe(case, both=True)
                if found.status == "wrong":
                    self.leave_out(name, f"it looked wrong in {as_searched(case).id}")
                    if "accuracy" in (self._job.checks or self._setup.plan.suite.checks):
                        yield [self._adopt(as_searched(case), self._tolerance(name))]
                    return
                if found.status == "right" and changed.may_affect(found.trace):
                    sizes = named_sizes(own, self._setup.head.suite.kernels[name])
                    info = case_info(own)._replace(depends_on=f"this call is not listed: {why}", sizes=sizes)
                    self.workloads.append(replace(case_workload(own, self._job.seed), found=info))
                    count += 1
        except _TimeIsUp:
            return self.leave_out(name, "the time for its search was spent")
        self.gaps[name] = []

    def _candidates(self, cliffs: Cliffs, ends: float) -> Iterator[Candidate]:
        """A threshold that only the base has may be the fast path that is gone."""
        at_thresholds: list[Candidate] = []
        for whose, side in (("head", self._setup.head), ("base", self._setup.base)):
            assert side is not None
            if side.suite.latency.exclusive:
                self._measurer.sides.restart()
            executor = Executor(side, traces=True)
            try:
                at_thresholds += cliffs.at_thresholds(partial(self._trace, executor, ends), whose)
            except _TimeIsUp:
                break
            finally:
                executor.restart()
        usual = list(cliffs.usual())
        room = _MOST_CALLS - len(usual)
        yield from (*at_thresholds[:room], *usual, *at_thresholds[room:])

    def _trace(self, executor: Executor, ends: float, case: Case) -> tuple[Trace, float] | None:
        if time.monotonic() > ends:
            raise _TimeIsUp
        self._progress.again()
        try:
            trial = self._measurer.trial(replace(case, origin="searched"), self._job.seed)
        except OpgaugeError:
            return None
        executor.launcher.probe  # noqa: B018  (starting it is no part of the call)
        started = time.monotonic()
        (results,) = executor.run([trial])
        return (results.trace, time.monotonic() - started) if results.trace and not results.failure else None

    def _tolerance(self, name: str) -> Tolerance:
        return searched_tolerance(self._setup.search_tolerance(name))

    def _observe(self, case: Case, *, both: bool = False) -> Observation:
        self._progress(f"Searching {case.op.name}", 0, 0)
        case, tolerance = as_searched(case), self._tolerance(case.op.name)
        return self._measurer.observe(case, case_info(case, tolerance), tolerance, self._job.seed, both=both)
