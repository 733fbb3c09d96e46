"""Has each kernel searched, and hands what looks wrong to the engine."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from opgauge.cases.axes import is_within_limits
from opgauge.cases.case import GIVEN, Case
from opgauge.cases.tolerances import Tolerance, searched_tolerance
from opgauge.cases.variations import is_strided
from opgauge.records import Accuracy, Gap
from opgauge.search.explaining import Explainer
from opgauge.search.exploring import Search, effort_for, start_of
from opgauge.search.ids import rebuilt_case
from opgauge.search.observing import Observation
from opgauge.suite.op_plan import OpPlan
from opgauge.units import format_seconds, listed
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.judging import is_wrong
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.cache import cache_folder, key_of
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.sources.measuring import Measurer

_MOST_SUSPECTS = 6
_MOST_REMEMBERED = 8  # cases of one kernel


class _CapReached(Exception):
    pass


class Searcher:
    def __init__(
        self,
        job: Job,
        setup: Setup,
        measurer: Measurer,
        progress: Repeating,
        adopt: Callable[[Case, Tolerance], CaseInfo],
    ) -> None:
        self._job, self._setup, self._measurer, self._progress, self._adopt = job, setup, measurer, progress, adopt
        self.judged: dict[str, int] = {}
        self.gaps: dict[str, list[Gap]] = defaultdict(list)

    def search(
        self, name: str, planned: Sequence[tuple[Case, Accuracy]], verdicts: Mapping[str, Accuracy]
    ) -> Iterator[list[CaseInfo]]:
        """`planned` are the kernel's cases so far. The engine adds to `verdicts` those of what this yields."""
        plans = self._setup.search_plans(name)
        accuracies = [(case, each) for case, each in planned if not case.timed]
        if not (plans and plans[0].search_seconds and any(each.head for _, each in accuracies)):
            return
        wrong = [
            (case, each)
            for case, each in accuracies
            if is_wrong(each)
            or (each.known and each.head and each.head.gross and each.excused_by != "shared_with_plain")
        ]
        if any(
            not case.is_unlisted
            and (not each.known or (case.values in ("normal", GIVEN) and not is_strided(case) and not case.gradient))
            for case, each in wrong
        ):
            self._leave_out(name, "it was not searched, since it is wrong at a listed size")
            return
        search = self._search_of(name, plans, accuracies, wrong)
        self._ends, self._cap = time.monotonic() + plans[0].search_seconds, plans[0].search_seconds
        try:
            yield from self._run(name, search, plans, verdicts)
        except _CapReached:
            self._cut_short(name, search, f"by the cap of {format_seconds(self._cap)}")
        except OutOfTime:
            self._cut_short(name, search, "as the time was up")
            raise
        finally:
            self.judged[name] = search.judged
        for sizing in search.sizings.values():
            if fixed := [each.name for each in sizing.fixed]:
                self._leave_out(
                    name, f"the search left {listed(fixed)} as listed, finding no other length that its oracle takes"
                )
            for axis, length in sizing.too_dear.items():
                self._leave_out(
                    name, f"the search left out {length:,} for {axis.name}, a number of its code, as too slow"
                )

    def _cut_short(self, name: str, search: Search, why: str) -> None:
        self._leave_out(name, f"its search was cut short after {search.judged} of {search.effort} cases, {why}")

    def _leave_out(self, name: str, reason: str) -> None:
        if (gap := Gap(part="search", reason=reason)) not in self.gaps[name]:
            self.gaps[name].append(gap)

    def _search_of(
        self,
        name: str,
        plans: Sequence[OpPlan],
        planned: Sequence[tuple[Case, Accuracy]],
        wrong: Sequence[tuple[Case, Accuracy]],
    ) -> Search:
        changed, traces = self._setup.changed, self._measurer.traces
        counts = [changed.changed_lines_in(traces[case.id]) for case, _ in planned if changed and case.id in traces]
        # A change that no line shows, as of a constant or of compiled code, is one all the same.
        lines = (
            None
            if self._setup.base is None
            else max(
                [
                    *counts,
                    int(
                        any(each.bits_changed for _, each in planned)
                        or not (changed and changed.files and counts)
                        or changed.touches(traces[case.id] for case, _ in planned if case.id in traces)
                    ),
                ]
            )
        )
        has_gradients = any(case.gradient and each.head for case, each in planned)
        avoided = {case.values for case, _ in wrong if not case.is_unlisted and not is_strided(case)} - {"normal"}
        if self._setup.base is None and (unvouched := plans[0].compared_classes):
            avoided |= set(unvouched)
            self._leave_out(
                name, f"{listed(unvouched)} inputs are tried only against a base, as a lossy op may saturate"
            )
        return Search(
            plans,
            lambda case: self._observe(plans, case),
            effort_for(lines),
            self._job.seed,
            gradients=has_gradients
            and not any(
                case.gradient and case.values in ("normal", GIVEN) and not case.is_unlisted and not is_strided(case)
                for case, _ in wrong
            ),
            avoided=avoided,
            wants=self._job.wants,
            changed_lines_in=changed.changed_lines_in if changed else lambda trace: 0,
            steers=self._job.steers,
        )

    def _observe(self, plans: Sequence[OpPlan], case: Case) -> Observation:
        if time.monotonic() > self._ends:
            raise _CapReached
        self._progress(f"Searching {case.op.name}", 0, 0)
        tolerance = searched_tolerance(self._setup.search_tolerance(case.op.name))
        return self._measurer.observe(case, self._info(case, case_info(case, tolerance)), tolerance, self._job.seed)

    def _info(self, case: Case, info: CaseInfo) -> CaseInfo:
        """A head that states a limit, and refuses what lies outside it, has removed those calls."""
        starts = (start_of(plan) for plan in self._setup.plan.ops[case.op.name][:1] if plan.dtypes)
        is_ruled_out = self._setup.base and any(
            not each.op.space or not is_within_limits(case, each) for each in starts
        )
        return info._replace(if_refused="removed") if is_ruled_out else info

    def _handed(self, case: Case) -> CaseInfo:
        return self._info(case, self._adopt(case, searched_tolerance(self._setup.search_tolerance(case.op.name))))

    def _run(
        self, name: str, search: Search, plans: Sequence[OpPlan], verdicts: Mapping[str, Accuracy]
    ) -> Iterator[list[CaseInfo]]:
        memory = _Memory(self._setup.repository, name)
        for case_id in dict.fromkeys([*self._job.first_cases, *memory.read()]):
            found = rebuilt_case(plans, case_id) if case_id.startswith(f"{name}/") else None
            if not found or found[0].values in search.avoided or not is_within_limits(found[0], start_of(found[1])):
                continue
            if search.try_case(found[1], found[0]).was_taken and case_id in self._job.first_cases:
                yield [self._handed(found[0])]  # a finding waits to hear that its case has got better
        suspects, has_shown_shared = 0, False
        for case, plan, observation in search.run():
            if observation.status == "shared":
                if not has_shown_shared:
                    yield [self._handed(case)]
                has_shown_shared = True
                continue
            yield [self._handed(case)]
            if is_wrong(verdicts[case.id]):
                memory.add(case.id)
                self._ends = max(self._ends, time.monotonic() + self._cap / 2)
                with suppress(_CapReached):  # the finding stands without
                    smallest, depends_on, limit = Explainer(
                        search.sizing_of(plan), partial(search.try_case, plan)
                    ).explain(case)
                    yield [self._handed(smallest)._replace(depends_on=depends_on, limit=limit)]
                    memory.add(smallest.id)
                return
            if (suspects := suspects + 1) == _MOST_SUSPECTS:
                self._leave_out(name, f"its search ended after {suspects} cases that looked wrong on one seed only")
                return


class _Memory:
    """The searched cases of one kernel that once failed in this repository."""

    def __init__(self, repository: Path, kernel: str) -> None:
        self._file = cache_folder("failed") / key_of(repository.resolve(), kernel)

    def read(self) -> list[str]:
        return self._file.read_text(encoding="utf-8", errors="replace").split("\n") if self._file.is_file() else []

    def add(self, case_id: str) -> None:
        self._file.write_text(
            "\n".join(list(dict.fromkeys([case_id, *self.read()]))[:_MOST_REMEMBERED]), encoding="utf-8"
        )
