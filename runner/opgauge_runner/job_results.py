"""What a job has found so far, gathered from its sources and its timing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from opgauge.records import Accuracy, CaseResult, Coverage, Evidence, Finding, Latency, Metric, Score
from opgauge.verdicts.coverage import coverage_of
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.judging import case_result, is_wrong
from opgauge.verdicts.latency import stands_out
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.results import Timed

_RIGHT_ON_BOTH_SIDES = Accuracy(verdict="same", head=Score(within_tolerance=True))


class Gathered:
    def __init__(self, known_reason: Callable[[str], str | None], found: Callable[[Finding], None]) -> None:
        self._found, self._announced = found, set[str]()
        self.infos: dict[str, CaseInfo] = {}
        self.accuracy: dict[str, Accuracy] = {}
        self.evidence: Evidence = {}
        self.notes: list[str] = []
        self._latency: dict[str, Latency] = {}
        self._sources: dict[str, Source] = {}  # by op
        self._searched: Counter[str] = Counter()
        self._searched_timed: Counter[str] = Counter()
        self._known_reason = known_reason

    def announce(self, batch: Sequence[CaseInfo], verdicts: Mapping[str, Accuracy]) -> None:
        """Each op's first finding, as soon as there is one."""
        fresh = {case.id: case for case in batch if case.id in verdicts and case.op not in self._announced}
        wrong = [case_result(case, verdicts[name], None) for name, case in fresh.items() if is_wrong(verdicts[name])]
        for finding in group_findings(wrong, fresh):
            self._announced.add(finding.op)
            self._found(finding)

    def add_accuracy(
        self, source: Source, verdicts: Mapping[str, Accuracy], infos: Mapping[str, CaseInfo], evidence: Evidence
    ) -> None:
        self.accuracy |= verdicts
        self.infos |= infos
        self.evidence |= evidence
        # The first source of an op knows most of what was left out.
        self._sources = dict.fromkeys(
            [*self._sources, *(case.op for case in infos.values()), *source.required], source
        ) | ({} if source.replaces else self._sources)
        for op in {case.op for case in infos.values()}:
            self._searched[op] += source.searched(op)

    def add_timings(self, timings: Mapping[str, Timed], found: Sequence[CaseInfo] = ()) -> None:
        """Of the cases that were `found` for timing alone, most are only counted."""
        listed: dict[str, list[Latency]] = defaultdict(list)
        for case in (self.infos[name] for name in timings if name in self.infos):
            listed[case.op].append(timings[case.id].latency)
        for case in (each for each in found if each.id in timings and each.id not in self.infos):
            timed = timings[case.id]
            self._searched_timed[case.op] += bool(timed.latency.ratio)
            if timed.accuracy or stands_out(timed.latency, listed[case.op]):
                self.infos[case.id], self.accuracy[case.id] = case, _RIGHT_ON_BOTH_SIDES
        for case_id, timed in (each for each in timings.items() if each[0] in self.infos):
            self._latency[case_id] = timed.latency
            self.evidence[case_id] = self.evidence.get(case_id, {}) | timed.evidence
            if timed.accuracy and self.accuracy[case_id].verdict not in ("regressed", "failed"):
                self.accuracy[case_id] = timed.accuracy

    def add_recompiling(self, found: Mapping[str, tuple[Metric, str]]) -> None:
        for case_id, (metric, reason) in found.items():
            latency = self._latency.get(case_id, Latency(verdict="measured"))
            reason = "; ".join(filter(None, [reason, latency.reason]))
            self._latency[case_id] = latency.model_copy(update={"compilations": metric, "reason": reason})

    def cases(self) -> list[CaseResult]:
        judged = [(case, self.accuracy[name], self._latency.get(name)) for name, case in self.infos.items()]
        wrong = {(c.op, c.dtype) for c, each, _ in judged if each.verdict == "regressed" and each.rank != "negligible"}
        return [
            case_result(case, accuracy, latency, regressed_elsewhere=(case.op, case.dtype) in wrong)
            for case, accuracy, latency in judged
        ]

    def coverage(self, cases: Sequence[CaseResult], mended: Collection[str]) -> list[Coverage]:
        by_op: dict[str, list[CaseResult]] = {op: [] for op in self._sources}
        for result in cases:
            by_op[result.op].append(result)
        return [
            coverage_of(
                op,
                by_op[op],
                self.infos,
                [*source.left_out(op)],
                required=self._is_required(op, by_op[op]),
                searched=self._searched[op],
            ).model_copy(
                update={
                    "own_yardstick": op in mended,
                    "unchanged": source.is_unchanged(op),
                    "searched_timed": self._searched_timed[op],
                }
            )
            for op, source in self._sources.items()
        ]

    def _is_required(self, op: str, results: Sequence[CaseResult]) -> bool:
        listed = self._known_reason(op) or self._known_reason(f"{op}/")
        all_listed = results and all(self._known_reason(each.id) for each in results)
        return op in self._sources[op].required and not (listed or all_listed)
