"""`opgauge repro`: runs a report's case again, shrinks it, and proves the script on both revisions."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opgauge.cases.trial import Trial
from opgauge.errors import OpgaugeError
from opgauge.names import unknown_name
from opgauge.records import METHOD_VERSION, CaseResult, Report, Revision
from opgauge.suite.reading import SuiteFile, parse_suite
from opgauge.verdicts.findings import accuracy_counts
from opgauge_runner.accuracy import AccuracyCheck
from opgauge_runner.job_setup import Job, Setup, running
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.repro.reproduction import Reproduction, source_of
from opgauge_runner.repro.slowdown import slowdown_script
from opgauge_runner.revisions.sources import locate, obtain_again
from opgauge_runner.scripts.proof import run_script
from opgauge_runner.scripts.search_path import with_search_path
from opgauge_runner.sources.generated import GeneratedSource
from opgauge_runner.sources.selection import sources_of


def reproduce(report: Report, wanted: str, repository: str | None, progress: Progress) -> str:
    result = _find(report, wanted)
    assert report.head is not None
    is_regressed = not _is_faulty(result) or (result.accuracy and result.accuracy.verdict == "regressed")
    if not repository:
        repository = (
            report.repository
            if report.repository and (Path(report.repository).exists() or ":" in report.repository)
            else "."
        )
    folder = locate(repository)
    # All cases are planned, since a fault may need some of those before it.
    job = Job(report.head.name, checks=("accuracy", "latency"), seed=report.seed, further_cases=(result.id,))
    own_oracles = any(each.own_yardstick for each in report.coverage if each.op == result.op)
    # A fault that the base has too is held to the tolerance alone.
    sides = [report.head, *([report.base] if report.base and is_regressed else [])]
    revisions = [(obtain_again(folder, side), _suite_of(side)) for side in sides]
    progress = Repeating(progress)
    with running(job, folder, revisions, progress, own_oracles=own_oracles) as setup:
        return with_search_path(_script(report, result, job, setup, progress), setup.head.prepared)


def _script(report: Report, result: CaseResult, job: Job, setup: Setup, progress: Repeating) -> str:
    if not _is_faulty(result):
        return _timing_script(report, result, setup, progress)
    with sources_of(job, setup, progress) as sources:
        if script := next(filter(None, (source.reproducer(result, report.seed) for source in sources)), None):
            return script
    if result.id not in setup.plan.cases:
        raise OpgaugeError(f"this version of opgauge no longer makes the case {result.id}; run the comparison again")
    trial = Trial.of(setup.plan.cases[result.id], report.seed, flushes=setup.held.flushes_subnormals)
    if report.method < METHOD_VERSION:  # it names no result and no rule, and its inputs may have been others
        check = AccuracyCheck(
            GeneratedSource(
                replace(job, case_ids=frozenset([result.id])),
                replace(setup, plan=replace(setup.plan, cases={result.id: trial.case}), base_plan=None),
                progress,
            ),
            setup.base is not None,
            report.seed,
        )
        with closing(check.source):
            result = result.model_copy(update={"accuracy": check.run()[result.id]})
        if not _is_faulty(result):
            raise OpgaugeError(f"{result.id} does not fail on this machine, or not every time")
    return Reproduction(setup, result, report.seed, progress).script(trial)


def _suite_of(revision: Revision) -> SuiteFile:
    suite = parse_suite(revision.suite)
    return SuiteFile(suite.suite, suite.text, Path(revision.suite_path) if revision.suite_path else None)


def _find(report: Report, wanted: str) -> CaseResult:
    results = {result.id: result for result in report.cases}
    leads = {finding.op: finding.cases[0] for finding in report.findings if _is_slower(results.get(finding.cases[0]))}
    leads |= {finding.op: finding.cases[0] for finding in report.findings if finding.kind == "accuracy"}
    result = results.get(leads.get(wanted, wanted))
    if result is None and any(each.op == wanted for each in report.cases):
        others = f"; these have: {', '.join(leads)}" if leads else ""
        raise OpgaugeError(f"{wanted} has no accuracy finding and no slowdown in this report{others}")
    if result is None:
        raise OpgaugeError(unknown_name("case", wanted, results) if results else "the report has no cases")
    if not _is_faulty(result) and not _is_slower(result):
        raise OpgaugeError(f"{result.id} has no accuracy fault and no slowdown to reproduce")
    return result


def _is_faulty(result: CaseResult) -> bool:
    """A fault that is known gives way to a slowdown."""
    accuracy = result.accuracy
    if accuracy is None or (_is_slower(result) and not accuracy_counts(result)):
        return False
    return accuracy.verdict == "regressed" or bool(accuracy.head and accuracy.head.fault)


def _is_slower(result: CaseResult | None) -> bool:
    return bool(result and result.latency and result.latency.verdict == "slower")


def _timing_script(report: Report, result: CaseResult, setup: Setup, progress: Progress) -> str:
    assert result.latency is not None and setup.base is not None
    if result.id not in setup.plan.cases:
        raise OpgaugeError(f"{result.id} is no case of a kernel or of an op, so there is no script that times it")
    trial, sides = Trial.of(setup.plan.cases[result.id], report.seed), [setup.head, setup.base]

    def run(script: str) -> list[str]:
        progress("Trying the script", 0, 0)
        runs = [run_script(script, side) for side in sides]
        if failed := next((each for each in runs if each.returncode), None):
            raise OpgaugeError(f"a script that times {result.id} failed: {failed.stderr.strip()[-300:]}")
        return [each.stdout for each in runs]

    function, prelude = source_of(setup.head, trial.case.call), setup.head.description.script
    if function is None:
        raise OpgaugeError(f"the head cannot make the call of {result.id} here")
    return slowdown_script(report, result.latency, trial, function, prelude, run)
