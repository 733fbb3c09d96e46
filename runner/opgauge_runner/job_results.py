"""What a job has found so far, gathered from its sources and its timing."""

from collections.abc import Callable, Collection, Mapping, Sequence

from opgauge.records import Accuracy, CaseResult, Coverage, Evidence, Latency
from opgauge.verdicts.coverage import coverage_of
from opgauge.verdicts.judging import case_result
from opgauge.verdicts.scores import CaseInfo
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.results import Timed


class Results:
    def __init__(self, known_reason: Callable[[str], str | None]) -> None:
        self.infos: dict[str, CaseInfo] = {}
        self.accuracy: dict[str, Accuracy] = {}
        self.evidence: Evidence = {}
        self.notes: list[str] = []
        self._latency: dict[str, Latency] = {}
        self._sources: dict[str, Source] = {}  # by op
        self._known_reason = known_reason

    def add_accuracy(
        self, source: Source, verdicts: Mapping[str, Accuracy], infos: Mapping[str, CaseInfo], evidence: Evidence
    ) -> None:
        self.accuracy |= verdicts
        self.infos |= infos
        self.evidence |= evidence
        self._sources |= dict.fromkeys([*(case.op for case in infos.values()), *source.required], source)

    def add_timings(self, timings: Mapping[str, Timed]) -> None:
        for case_id, timed in timings.items():
            self._latency[case_id] = timed.latency
            self.evidence[case_id] = self.evidence.get(case_id, {}) | timed.evidence
            if timed.accuracy and self.accuracy[case_id].verdict not in ("regressed", "failed"):
                self.accuracy[case_id] = timed.accuracy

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
                op, by_op[op], self.infos, [*source.left_out(op)], required=self._is_required(op, by_op[op])
            ).model_copy(update={"own_yardstick": op in mended})
            for op, source in self._sources.items()
        ]

    def _is_required(self, op: str, results: Sequence[CaseResult]) -> bool:
        listed = self._known_reason(op) or self._known_reason(f"{op}/")
        all_listed = results and all(self._known_reason(each.id) for each in results)
        return op in self._sources[op].required and not (listed or all_listed)
