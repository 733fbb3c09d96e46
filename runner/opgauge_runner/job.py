"""One job, from two names to a report. `opgauge compare` and a worker both make this call."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from opgauge.errors import OpgaugeError
from opgauge.records import Accuracy, CaseResult, Evidence, Latency, Report
from opgauge.suite.planning import Plan
from opgauge.verdicts.findings import by_importance, group_findings
from opgauge.verdicts.overall import overall, result_notes, software_notes, suite_notes
from opgauge_runner.accuracy import AccuracyCheck
from opgauge_runner.adopted.checks import check_adopted
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_setup import Job, Setup, set_up
from opgauge_runner.probe.system import steady_allocator
from opgauge_runner.progress import Progress, Repeating, silent
from opgauge_runner.scoring.scorer import Scorer
from opgauge_runner.timing.latency import LatencyCheck
from opgauge_runner.timing.workload import case_workload

__all__ = ["Job", "Measurement", "measure"]


@dataclass(frozen=True)
class Measurement:
    report: Report
    evidence: Evidence


def measure(job: Job, progress: Progress = silent, planned: Callable[[Plan], None] | None = None) -> Measurement:
    """Raises OpgaugeError where nothing can be run. Call it on the main thread: probes die with their thread.

    `planned` sees the cases before any is measured, and may end the job by raising.
    """
    started = time.monotonic()
    progress = Repeating(progress)
    steady_allocator()  # references make many large temporaries, and fresh pages cost more than the arithmetic
    with set_up(job, progress) as setup:
        if planned:
            planned(setup.plan)
        evidence: Evidence = {}
        deadline = time.monotonic() + (job.budget or math.inf)
        catalogued = _results(job, setup, evidence, progress)
        adopted = check_adopted(job, setup, progress, deadline)
        results = catalogued + adopted.results
        if job.shard[1] == 1 and all(each.accuracy and each.accuracy.verdict == "removed" for each in results):
            raise OpgaugeError(f"no case matches {job.pattern!r}" if job.pattern else "the suite has no case to run")
        base, head, plan = setup.base, setup.head, setup.plan
        findings = by_importance([*group_findings(catalogued, plan.cases), *adopted.findings])
        verdict, reason = overall(results, findings, setup.yardstick.fail_on, compared=base is not None)
        report = Report(
            verdict=verdict,
            reason=reason,
            notes=[*_comparison_notes(setup), *adopted.notes, *result_notes(results, plan)],
            findings=findings,
            repository=str(setup.repository),
            base=base.revision if base else None,
            head=head.revision,
            hardware=describe_hardware(head.description["accelerator"]),
            fail_on=setup.yardstick.fail_on,
            framework=plan.suite.framework,
            device=plan.suite.device,
            threads=plan.suite.latency.threads,
            seed=job.seed,
            seconds=round(time.monotonic() - started, 2),
            cases=results,
        )
    return Measurement(report, evidence)


def _comparison_notes(setup: Setup) -> Iterator[str]:
    if setup.base and setup.base_plan:
        yield from suite_notes(setup.base_plan, setup.plan)
        yield from software_notes(setup.base.revision, setup.head.revision)
        for name, error in setup.base.import_errors.items():
            yield f"{name} has nothing to be compared with: the base {error}"


def _results(job: Job, setup: Setup, evidence: Evidence, progress: Progress) -> list[CaseResult]:
    cases = list(setup.plan.cases.values())
    timed = [case for case in cases if case.timed]
    budget = job.budget or math.inf
    now = time.monotonic()
    with closing(Scorer(flushes=setup.yardstick.flushes_subnormals)) as scorer:
        check = AccuracyCheck(
            setup.head, setup.base, setup.plan, setup.tolerances, scorer, job.seed, progress, evidence
        )
        accuracy = check.run([case for case in cases if not case.timed], "Accuracy", now + budget / (2 if timed else 1))
        accuracy |= check.run(timed, "Checking timed outputs", now + budget)

    thresholds = setup.thresholds
    workloads = [
        replace(case_workload(case, job.seed), threshold=thresholds[case.id], paired=sides == 2)
        for case in timed
        if (sides := _sides_to_time(accuracy[case.id], setup))
    ]
    latency: dict[str, Latency] = {}
    for case_id, each in LatencyCheck(setup.head, setup.base, progress, now + budget).run(workloads).items():
        latency[case_id], accuracy[case_id] = each.latency, each.accuracy or accuracy[case_id]
        evidence[case_id] = evidence.get(case_id, {}) | each.evidence

    results = [
        CaseResult(
            id=case.id,
            op=case.op.name,
            dtype=case.dtype,
            accuracy=accuracy[case.id],
            latency=_unless_wrong(latency.get(case.id), accuracy[case.id]),
        )
        for case in cases
    ]
    removed = Accuracy(verdict="removed", reason="the head's suite no longer has this case")
    earlier = setup.base_plan.cases.values() if setup.base_plan else ()
    gone = [case for case in earlier if case.id not in setup.plan.cases]
    return results + [CaseResult(id=case.id, op=case.op.name, dtype=case.dtype, accuracy=removed) for case in gone]


def _sides_to_time(remark: Accuracy | None, setup: Setup) -> int:
    if remark is None:
        return 2 if setup.base else 1
    runs = [
        score is not None and score.fault not in ("exception", "crash", "timeout")
        for score in (remark.base, remark.head)
    ]
    return sum(runs) if runs[1] else 0


def _unless_wrong(latency: Latency | None, remark: Accuracy | None) -> Latency | None:
    if latency and latency.verdict == "faster" and remark and remark.verdict == "regressed":
        return latency.model_copy(update={"verdict": "unsure", "reason": f"its output is wrong; {latency.reason}"})
    return latency
