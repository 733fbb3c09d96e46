"""Checks of how a kernel is launched: in each autotune configuration, as a registered op, and beside other rows."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from opgauge.cases.case import Case
from opgauge.cases.tolerances import Tolerance, searched_tolerance
from opgauge.cases.variations import with_gradient
from opgauge.records import Accuracy, Gap
from opgauge.search.exploring import start_of
from opgauge.search.ids import as_searched
from opgauge.search.observing import Observation
from opgauge.search.sizing import Sizing
from opgauge.suite.fields import INVARIANTS, SEARCH_SECONDS
from opgauge.suite.hosts import HOST_SIZE
from opgauge.suite.invariant_cases import invariant_cases, is_plain_call
from opgauge.suite.op_plan import OpPlan
from opgauge.units import counted, format_seconds, listed
from opgauge.verdicts.case_info import case_info
from opgauge.verdicts.judging import is_wrong
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.job_setup import Job, Setup
from opgauge_runner.progress import OutOfTime, Repeating
from opgauge_runner.sources.measuring import Measurer

_FEWEST_ELEMENTS = 256  # fewer may fit in any tile
_MOST_ELEMENTS = 2**18
_CAPS = 4  # the search's cap, so many times over
_LOST = {"not_deterministic": "is no longer deterministic", "depends_on_batch": "is no longer batch-invariant"}


class Launches:
    def __init__(
        self,
        job: Job,
        setup: Setup,
        measurer: Measurer,
        progress: Repeating,
        adopt: Callable[[Case, Tolerance], CaseInfo],
    ) -> None:
        self._job, self._setup, self._measurer, self._progress, self._adopt = job, setup, measurer, progress, adopt
        self.gaps: dict[str, list[Gap]] = defaultdict(list)
        self._forced: Counter[str] = Counter()
        self._lost: list[str] = []

    def notes(self) -> Iterator[str]:
        yield from self._lost
        if forced := self._forced:
            yield f"{counted(forced.total(), 'autotune configuration')} of {listed(forced)} ran, each by itself."

    def check(
        self, name: str, judged: Sequence[tuple[Case, Accuracy]], verdicts: Mapping[str, Accuracy]
    ) -> Iterator[list[CaseInfo]]:
        """`judged` are the kernel's cases so far. The engine adds to `verdicts` those of what this yields."""
        ran = [case for case, each in judged if each.head and each.head.outputs and is_plain_call(case)]
        ran.sort(key=lambda case: (case.size < _FEWEST_ELEMENTS, bool(case.gradient), case.size))
        traced = [case for case in ran if case.id in self._measurer.traces]
        wrong = [case for case, each in judged if is_wrong(each) and not case.options and case.mode == "eager"]
        try:
            yield from self._opcheck(name, traced)
            yield from self._configurations(
                name, traced, min(wrong, key=lambda case: case.size, default=None), verdicts
            )
            if self._setup.base and not wrong and any(each.bits_changed for _, each in judged):
                self._note_lost_invariants(name, ran)
        except OutOfTime:
            traces = [self._measurer.traces[case.id] for case in traced]
            if any(each.configurations or each.custom_ops for each in traces):
                self._leave_out(name, "the time was up before its configurations and registered ops were all checked")
            raise

    def _leave_out(self, name: str, reason: str) -> None:
        self.gaps[name].append(Gap(part="checks", reason=reason))

    def _tolerance(self, case: Case) -> Tolerance:
        own = self._setup.search_tolerance(case.op.name)
        return searched_tolerance(own) if case.origin == "searched" else own

    def _opcheck(self, name: str, traced: Sequence[Case]) -> Iterator[list[CaseInfo]]:
        checked: set[str] = set()
        kind = "all" if self._setup.search_plans(name)[0].gradients else "forward"
        for host in traced:
            case, ops = replace(host, options={"opcheck": kind}), self._measurer.traces[host.id].custom_ops
            if not checked.issuperset(ops) and self._job.wants(case.id):
                checked.update(ops)
                yield [self._adopt(case, self._tolerance(case))]

    def _note_lost_invariants(self, name: str, ran: Sequence[Case]) -> None:
        """Those that the suite does not ask for, at a small size."""
        unasked = [each for each in INVARIANTS if each not in self._setup.plan.suite.kernels[name].invariants]
        own = [
            case for case in ran if (case.op, case.dtype, case.keywords) == (ran[0].op, ran[0].dtype, ran[0].keywords)
        ]
        cases = [case for case in invariant_cases(own, unasked, 4 * HOST_SIZE) if not case.unsupported]
        lost = {}
        for base, head in self._measurer.sides.stream([self._measurer.trial(case, self._job.seed) for case in cases]):
            if head.damage and head.damage[0] in _LOST and not (base.damage or base.failure):
                lost[head.damage[0]] = head.damage[1]
        for kind, particulars in lost.items():
            self._lost.append(f"{name} {_LOST[kind]}: {particulars}. To make that a failure, see 'invariants'.")

    def _configurations(
        self, name: str, traced: Sequence[Case], wrong: Case | None, verdicts: Mapping[str, Accuracy]
    ) -> Iterator[list[CaseInfo]]:
        """Each on a small call and on one with partial tiles, and first on a call that has gone wrong."""
        listed_hosts: dict[str, Case] = {}
        for case in traced:
            for each in self._measurer.traces[case.id].configurations:
                listed_hosts.setdefault(each, case)
        tuners = Counter(each.partition("+")[0] for each in listed_hosts)
        names = [each for each in listed_hosts if tuners[each.partition("+")[0]] > 1]
        if not names:
            return
        seconds = _CAPS * (self._setup.search_plans(name)[0].search_seconds or SEARCH_SECONDS)
        observe, ends, rejected = cache(self._observe), time.monotonic() + seconds, Counter[str]()
        hosts = _Hosts(self._setup.search_plans(name), self._observe)
        forced = 0
        for done, each in enumerate(names):
            if time.monotonic() > ends:
                cut = f"{len(names) - done} of its {len(names)} autotune configurations"
                self._leave_out(
                    name, f"{cut} did not run within {format_seconds(seconds)}; a longer 'search' allows more"
                )
                break
            own = hosts.of(each, listed_hosts[each])
            own = [wrong, *own] if wrong and wrong.size <= max(_MOST_ELEMENTS, own[0].size) else own
            found = {host: observe(host, each) for host in own}
            if any(seen.was_taken for seen in found.values()):
                forced += 1
            else:
                rejected[found[own[0]].reason] += 1
            if host := next((host for host, seen in found.items() if seen.status == "wrong"), None):
                tuner = [other for other in names if other.partition("+")[0] == each.partition("+")[0]]
                on_host = {other: observe(host, other) for other in tuner}
                if info := self._blamed(host, each, on_host) or (host is not wrong and self._handed(host, each)):
                    yield [info]
                    if is_wrong(verdicts[info.id]):
                        return
                wrong = None  # whatever is wrong there is so in every configuration
        self._forced += Counter({name: forced})
        for reason, count in rejected.items():
            self._leave_out(name, f"{count} of its {len(names)} autotune configurations did not run: {reason}")
        if hosts.has_whole_tiles_only:
            self._leave_out(name, "its autotune configurations ran at no size that leaves partial tiles")

    def _info(self, case: Case, info: CaseInfo) -> CaseInfo:
        """The call itself was taken, so an exception in one configuration is no refusal."""
        return info._replace(if_refused=None) if case.options else info

    def _observe(self, host: Case, configuration: str | None = None) -> Observation:
        case = replace(host, options={"config": configuration}) if configuration else host
        if configuration and not self._job.wants(case.id):
            return Observation("invalid", reason="no such case was selected")
        self._progress(f"Forcing the configurations of {case.op.name}", 0, 0)
        tolerance = self._tolerance(case)
        return self._measurer.observe(case, self._info(case, case_info(case, tolerance)), tolerance, self._job.seed)

    def _handed(self, host: Case, configuration: str) -> CaseInfo:
        case = replace(host, options={"config": configuration})
        return self._info(case, self._adopt(case, self._tolerance(case)))

    def _blamed(self, host: Case, configuration: str, on_host: Mapping[str, Observation]) -> CaseInfo | None:
        """Where another configuration gets the same call right."""
        counts = Counter(each.status for each in on_host.values())
        if not counts["right"]:
            return None
        words = f"wrong in {counts['wrong']} of the {len(on_host)} configurations of {configuration.partition('+')[0]}"
        return self._handed(host, configuration)._replace(depends_on=words, complexity=())


class _Hosts:
    """The calls on which a configuration is forced."""

    def __init__(self, plans: Sequence[OpPlan], observe: Callable[[Case], Observation]) -> None:
        self._plans, self._observe = plans, observe
        self._seen: dict[str, tuple[Case, Observation]] = {}
        self._sizings: dict[OpPlan, Sizing] = {}
        self.has_whole_tiles_only = False

    def _tried(self, case: Case) -> tuple[Case, Observation]:
        case = as_searched(case)
        if case.id not in self._seen:
            self._seen[case.id] = case, self._observe(case)
        return self._seen[case.id]

    def of(self, configuration: str, listed_host: Case) -> list[Case]:
        """`listed_host` is a planned call that launches its tuner."""
        plan = next((each for each in self._plans if each.op.label == listed_host.op.label and each.op.space), None)
        hosts = []
        if plan:
            if plan not in self._sizings:
                self._sizings[plan] = Sizing(start_of(plan), lambda case: self._tried(case)[1])
            sizing = self._sizings[plan]
            for case in (sizing.small, _with_partial_tiles(sizing, configuration)):
                case = replace(case, keywords={**case.keywords, **listed_host.keywords})
                host, seen = self._tried(with_gradient(case) if listed_host.gradient else case)
                hosts += [host] if seen.was_taken and seen.trace and configuration in seen.trace.configurations else []
        hosts = list(dict.fromkeys(hosts)) or [listed_host]
        self.has_whole_tiles_only |= all(shape[-1] % 16 == 0 for each in hosts for shape in each.shapes if shape)
        return hosts


def _with_partial_tiles(sizing: Sizing, configuration: str) -> Case:
    """Each axis a step longer, and those along rows also longer than the configuration's largest tile."""
    values = [each.partition("=")[2] for each in configuration.split("+")]
    case, tile = sizing.small, max((int(each) for each in values if each.isdigit()), default=1)
    for axis in sizing.axes:
        if not axis.is_split and (step := sizing.step(axis)):
            now = axis.value(sizing.small)
            is_along_rows = any(index == len(case.shapes[operand]) - 1 for operand, index in axis.places)
            lengths = [max(now, -(-tile // step) * step) + step] * is_along_rows + [now + step]
            moved = (sizing.moved(case, axis, length) for length in lengths)
            case = next((each for each in moved if each and each.size <= max(_MOST_ELEMENTS, 2 * case.size)), case)
    return case
