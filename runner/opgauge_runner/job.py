"""One job, from two names to a report. `opgauge compare` and a worker both make this call."""

import errno
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, ChangedFile, Evidence, Finding, Report
from opgauge.suite.fields import COMPILE
from opgauge.suite.held import tolerance_notes
from opgauge.suite.planning import Plan
from opgauge.units import listed
from opgauge.verdicts.findings import group_findings
from opgauge.verdicts.notes import oracle_notes, result_notes, software_notes, suite_notes
from opgauge.verdicts.overall import overall
from opgauge.verdicts.speedups import with_claim
from opgauge_runner import cache
from opgauge_runner.accuracy import AccuracyCheck, breadth_first
from opgauge_runner.device_lock import using_device
from opgauge_runner.hardware import describe_hardware
from opgauge_runner.job_results import Gathered
from opgauge_runner.job_setup import Job, Setup, set_up
from opgauge_runner.probe.system import steady_allocator
from opgauge_runner.progress import OutOfTime, Progress, Repeating, silent
from opgauge_runner.revisions.graph import has_uncommitted_changes
from opgauge_runner.sources.mended import mended_sources
from opgauge_runner.sources.selection import sources_of
from opgauge_runner.sources.source import Source
from opgauge_runner.timing.latency import LatencyCheck
from opgauge_runner.timing.workload import Workload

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
    *,
    found: Callable[[Finding], None] = lambda finding: None,
    is_stopped: Callable[[], bool] = lambda: False,
) -> Measurement:
    """Raises OpgaugeError where nothing can be run. Call it on the main thread: probes die with their thread.

    `planned` sees the cases before any is measured, and may end the job by raising. `before_timing` sees what the
    accuracy check has found, where timing is still to come. `found` sees each op's first finding once it is confirmed.
    When `is_stopped` says so, the job ends with what it has judged.
    """
    started = time.monotonic()
    progress = Repeating(progress, is_stopped)
    steady_allocator()  # references make many large temporaries, and fresh pages cost more than the arithmetic
    try:
        with set_up(job, progress) as setup:
            if job.min_speedup and (setup.interpreter or "latency" not in (job.checks or setup.plan.suite.checks)):
                why = f"{setup.interpreter} is never timed" if setup.interpreter else "only accuracy is checked"
                raise OpgaugeError(f"a speed-up cannot be shown, since {why}")
            if planned:
                planned(setup.plan)
            with progress.until(time.monotonic() + (job.budget or math.inf)):
                gathered = _check(job, setup, progress, before_timing, found)
            return Measurement(_report(job, setup, gathered, started, was_stopped=is_stopped()), gathered.evidence)
    except OutOfTime:
        raise OpgaugeError("the run was stopped before anything was judged") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OpgaugeError(f"{error}; make room, or move OPGAUGE_CACHE_DIR or TMPDIR to another disk") from None


def _check(
    job: Job, setup: Setup, progress: Repeating, before_timing: BeforeTiming | None, found: Callable[[Finding], None]
) -> Gathered:
    """Each source's accuracy, and then the time of all their timed cases together, which share one error rate."""
    gathered = Gathered(setup.plan.known_reason, found)
    shared = partial(using_device, setup.head, progress, alone=False)

    def check_accuracy(sources: list[Source]) -> list[Source]:
        compared, known = setup.base is not None, setup.plan.known_reason
        checks = [
            AccuracyCheck(each, compared, job.seed, progress, known, shared, gathered.announce) for each in sources
        ]
        for check in breadth_first(checks):
            with suppress(OutOfTime):  # it was stopped before it had listed its cases
                gathered.add_accuracy(check.source, check.run(), check.cases, check.evidence)
        return sources

    with ExitStack() as stack:
        sources = check_accuracy(stack.enter_context(sources_of(job, setup, progress)))
        with suppress(OutOfTime):
            sources += check_accuracy(stack.enter_context(mended_sources(job, setup, progress, gathered.accuracy)))
        timing = LatencyCheck(setup.head, setup.base, progress, progress.deadline, job.profiles, job.min_speedup)
        workloads: dict[str, Workload] = {}
        with progress.without_deadline(), suppress(OutOfTime):
            workloads = {each.id: each for source in sources for each in source.workloads(gathered.accuracy)}
            workloads |= _claimed(workloads, sources, gathered) if job.min_speedup else {}
            if before_timing and workloads and not setup.interpreter:
                cases = [each for each in gathered.cases() if each.id not in workloads]
                before_timing(cases, group_findings(cases, gathered.infos))
            timing.run([] if setup.interpreter else list(workloads.values()))
        gathered.add_timings(timing.results, [each.found for each in workloads.values() if each.found])
        for source in sources:
            gathered.add_recompiling(source.recompiling())
        gathered.notes += [*(note for source in sources for note in source.notes()), *timing.notes]
    return gathered


def _claimed(workloads: Mapping[str, Workload], sources: Sequence[Source], gathered: Gathered) -> dict[str, Workload]:
    """Those of the listed calls of changed kernels, or of all if none changed."""
    ops = {name: case.op for name, case in gathered.infos.items() if name in workloads and not case.is_searched}
    changed = {op for op in set(ops.values()) if not any(each.is_unchanged(op) for each in sources)}
    return {name: replace(workloads[name], is_claimed=True) for name, op in ops.items() if op in changed or not changed}


def _report(job: Job, setup: Setup, results: Gathered, started: float, *, was_stopped: bool) -> Report:
    base, head, suite, fail_on = setup.base, setup.head, setup.plan.suite, setup.held.fail_on
    cases = results.cases()
    coverage = results.coverage(cases, setup.mended)
    is_empty = all(each.accuracy and each.accuracy.verdict == "removed" for each in cases)
    if is_empty and job.shard[1] == 1 and not any(each.missing for each in coverage):
        raise OpgaugeError(f"no case matches {job.pattern!r}" if job.pattern else "the suite has no case to run")
    findings = group_findings(cases, results.infos)
    verdict, reason = overall(cases, findings, coverage, fail_on, compared=base is not None)
    if was_stopped and verdict in ("passed", "error"):
        verdict, reason = "error", "the run was stopped before it had judged everything"
    report = Report(
        verdict=verdict,
        reason=reason,
        notes=[*_setup_notes(setup), *results.notes, *result_notes(cases, setup.plan, compared=base is not None)],
        findings=findings,
        coverage=coverage,
        changes=_changes(job, setup),
        repository=str(setup.repository),
        base=base.revision if base else None,
        head=head.revision,
        hardware=describe_hardware(head.description.accelerator),
        fail_on=fail_on,
        framework=suite.framework,
        device=head.description.device,
        threads=suite.latency.threads,
        seed=job.seed,
        seconds=round(time.monotonic() - started, 2),
        cases=cases,
    )
    timed = {name for name, case in results.infos.items() if case.kind == "timed" and not case.is_searched}
    return with_claim(report, job.min_speedup, timed) if job.min_speedup else report


def _changes(job: Job, setup: Setup) -> list[ChangedFile]:
    suite = setup.plan.suite
    if setup.changed is None or "accuracy" not in (job.checks or suite.checks) or job.case_ids is not None:
        return []
    has_untraced = suite.modes != ["eager"] or not (suite.kernels or suite.pytest or suite.models)
    oracles = [path for each in suite.kernels.values() for path in each.oracle_paths]
    oracles += (path for each in setup.head.suite.kernels.values() for path in each.rivals.values() if path != COMPILE)
    oracles += filter(None, (each.baseline for each in suite.models.values()))
    return setup.changed.changes(setup.head.loaded_files or (), oracles, has_untraced=has_untraced)


def _setup_notes(setup: Setup) -> Iterator[str]:
    if setup.base and setup.changed and setup.base.prepared.key == setup.head.prepared.key:
        hint = " The working tree has changes that are not committed; name it as '.'." * (
            not setup.head.prepared.source.revision.snapshot and has_uncommitted_changes(setup.repository)
        )
        yield f"Both sides are the same revision, so nothing can have regressed.{hint}"
    if circular := sorted(setup.kernels.circular):
        yield f"The oracle of {listed(circular)} runs the kernel itself, which shows its rounding and no wrong formula."
    if setup.interpreter:
        yield f"No GPU ran: the kernels ran in {setup.interpreter}, untimed, which shows no device's rounding or races."
    yield from dict.fromkeys(note for side in (setup.head, setup.base) if side for note in side.notes)
    yield from cache.repairs()
    if setup.base and setup.base_plan:
        yield from suite_notes(setup.base_plan, setup.plan)
        yield from tolerance_notes(setup.base.prepared.suite, setup.head.prepared.suite)
        for name in setup.plan.suite.kernels:
            yield from oracle_notes(name, setup.changes(name), mended=name in setup.mended)
        yield from software_notes(setup.base.revision, setup.head.revision)
        for name, error in setup.base.import_errors.items():
            yield f"{name} has nothing to be compared with, so it is held to its tolerance: the base {error}"
