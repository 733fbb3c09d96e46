"""One job, from two names to a report. `opgauge compare` and a worker both make this call."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, Evidence, Finding, Report
from opgauge.suite.planning import Plan
from opgauge.suite.yardstick import tolerance_notes
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.notes import result_notes, software_notes, suite_notes, yardstick_notes
from opgauge.verdicts.overall import overall
from opgauge_runner import cache
from opgauge_runner.accuracy import AccuracyCheck
from opgauge_runner.device_lock import using_device
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_results import Results
from opgauge_runner.job_setup import Job, Setup, set_up
from opgauge_runner.probe.system import steady_allocator
from opgauge_runner.progress import Progress, Repeating, silent
from opgauge_runner.sources.mended import mended_sources
from opgauge_runner.sources.selection import sources_of
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.latency import LatencyCheck

__all__ = ["Job", "Measurement", "measure"]

BeforeTiming = Callable[[list[CaseResult], list[Finding]], None]


@dataclass(frozen=True)
class Measurement:
    report: Report
    evidence: Evidence


def measure(
    job: Job,
    progress: Progress = silent,
    planned: Callable[[Plan], None] | None = None,
    before_timing: BeforeTiming | None = None,
) -> Measurement:
    """Raises OpgaugeError where nothing can be run. Call it on the main thread: probes die with their thread.

    `planned` sees the cases before any is measured, and may end the job by raising. `before_timing` sees what the
    accuracy check has found, where timing is still to come.
    """
    started = time.monotonic()
    progress = Repeating(progress)
    steady_allocator()  # references make many large temporaries, and fresh pages cost more than the arithmetic
    with set_up(job, progress) as setup:
        if planned:
            planned(setup.plan)
        results = _check(job, setup, progress, before_timing)
        return Measurement(_report(job, setup, results, started), results.evidence)


def _check(job: Job, setup: Setup, progress: Progress, before_timing: BeforeTiming | None) -> Results:
    """Each source's accuracy, and then the time of all their timed cases together, which share one error rate."""
    deadline = time.monotonic() + (job.budget or math.inf)
    results = Results(setup.plan.known_reason)
    shared = partial(using_device, setup.head, progress, alone=False)

    def check_accuracy(sources: list[Source]) -> list[Source]:
        for source in sources:
            check = AccuracyCheck(source, setup.base is not None, job.seed, progress, setup.plan.known_reason, shared)
            results.add_accuracy(source, check.run(deadline), check.cases, check.evidence)
        return sources

    with ExitStack() as stack:
        sources = check_accuracy(stack.enter_context(sources_of(job, setup, progress, deadline)))
        sources += check_accuracy(stack.enter_context(mended_sources(job, setup, results.accuracy)))
        workloads = {each.id: each for source in sources for each in source.workloads(results.accuracy)}
        timing = LatencyCheck(setup.head, setup.base, progress, deadline, job.profiles)
        if before_timing and workloads and not setup.interpreter:
            cases = [each for each in results.cases() if each.id not in workloads]
            before_timing(cases, group_findings(cases, results.infos))
        results.add_timings(timing.run([] if setup.interpreter else list(workloads.values())))
        results.notes += [*(note for source in sources for note in source.notes()), *timing.notes]
    return results


def _report(job: Job, setup: Setup, results: Results, started: float) -> Report:
    base, head, suite, fail_on = setup.base, setup.head, setup.plan.suite, setup.yardstick.fail_on
    cases = results.cases()
    coverage = results.coverage(cases, setup.mended)
    is_empty = all(each.accuracy and each.accuracy.verdict == "removed" for each in cases)
    if is_empty and job.shard[1] == 1 and not any(each.missing for each in coverage):
        raise OpgaugeError(f"no case matches {job.pattern!r}" if job.pattern else "the suite has no case to run")
    findings = group_findings(cases, results.infos)
    verdict, reason = overall(cases, findings, coverage, fail_on, compared=base is not None)
    return Report(
        verdict=verdict,
        reason=reason,
        notes=[*_setup_notes(setup), *results.notes, *result_notes(cases, setup.plan, compared=base is not None)],
        findings=findings,
        coverage=coverage,
        repository=str(setup.repository),
        base=base.revision if base else None,
        head=head.revision,
        hardware=describe_hardware(head.description["accelerator"]),
        fail_on=fail_on,
        framework=suite.framework,
        device=head.description["device"],
        threads=suite.latency.threads,
        seed=job.seed,
        seconds=round(time.monotonic() - started, 2),
        cases=cases,
    )


def _setup_notes(setup: Setup) -> Iterator[str]:
    if setup.interpreter:
        yield f"The kernels ran in {setup.interpreter}, untimed: that shows neither a device's rounding nor its races"
    yield from dict.fromkeys(note for side in (setup.head, setup.base) if side for note in side.notes)
    yield from cache.repairs()
    if setup.base and setup.base_plan:
        yield from suite_notes(setup.base_plan, setup.plan)
        yield from tolerance_notes(setup.base.prepared.suite, setup.head.prepared.suite)
        for name in setup.plan.suite.kernels:
            yield from yardstick_notes(name, setup.changes(name), mended=name in setup.mended)
        yield from software_notes(setup.base.revision, setup.head.revision)
        for name, error in setup.base.import_errors.items():
            yield f"{name} has nothing to be compared with, so it is held to its tolerance: the base {error}"
