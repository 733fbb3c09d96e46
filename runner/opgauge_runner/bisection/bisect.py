"""`opgauge bisect`: the search for culprits, with every comparison made on this machine."""

import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from opgauge.api.jobs import Commit
from opgauge.bisection.culprits import Blame, CulpritSearch
from opgauge.bisection.lines import Graph
from opgauge.bisection.readings import read
from opgauge.bisection.search import Step
from opgauge.errors import OpgaugeError
from opgauge.records import CaseResult, Finding, Record, Report
from opgauge.reporting.text import Line, failing_findings
from opgauge.revision_names import WORKING_TREE, pip_requirements
from opgauge.units import counted, format_seconds
from opgauge_runner.bisection.undoing import undoing
from opgauge_runner.job import Job, measure
from opgauge_runner.progress import Progress
from opgauge_runner.revisions import graph
from opgauge_runner.revisions.sources import locate

_SUSPECTS_SHOWN = 8


class Culprit(Record):
    commit: str
    subject: str
    author: str
    cases: list[str]
    findings: list[Finding]


class Range(Record):
    """A regression that could not be pinned on one commit."""

    good: str
    bad: str
    commits: list[str]
    reason: str
    cases: list[str]
    findings: list[Finding]


class Bisection(Record):
    verdict: Literal["passed", "regressed", "error"]
    reason: str = ""
    notes: list[str] = Field(default=[])  # of the comparison of the two ends
    culprits: list[Culprit] = Field(default=[])  # oldest first
    ranges: list[Range] = Field(default=[])
    skipped: dict[str, str] = Field(default={})  # commits that could not be measured, and why
    errors: dict[str, str] = Field(default={})  # by case, what the bad commit raises or dies of
    builds: int = 0  # the commits that were checked out and built, both ends among them
    seconds: float = 0.0


def bisect(job: Job, most_builds: int, progress: Progress) -> Bisection:
    """The job's base is the good commit and its head the bad one; its budget is for the search between them."""
    started = time.monotonic()
    repository = locate(job.repository)
    good, bad = _ends(repository, job)
    commits = graph.read_commits(repository, f"{good}..{bad}")
    ends = measure(replace(job, base=good, head=bad, budget=None), progress).report
    if ends.verdict == "error" and not failing_findings(ends):
        raise OpgaugeError(ends.reason)
    undoing_of = cache(partial(undoing, repository, end=bad))
    search = CulpritSearch(Graph(commits), good, bad, ends, failing_findings(ends), most_builds, undoing_of)
    deadline = time.monotonic() + (job.budget or math.inf)
    skipped: dict[str, str] = {}
    while time.monotonic() < deadline and (step := search.next_step()):

        def show(stage: str, done: int, total: int, at: str = f"{step.base[:8]} → {step.head[:8]}") -> None:
            progress(f"{at}: {stage}", done, total)

        try:
            report = measure(
                replace(job, base=step.base, head=step.head, case_ids=step.cases, budget=None, profiles=False), show
            ).report
        except OpgaugeError as error:
            report = Report(verdict="error", reason=str(error).encode(errors="replace").decode())
        if reason := _why_untestable(step, report, ends):
            skipped.setdefault(step.base if step.base in skipped else step.head, reason)
        search.comparisons.record(step, report)
    blames = search.blames()
    return Bisection(
        verdict="regressed" if blames else "passed",
        notes=ends.notes,
        errors={each.id: text for each in ends.cases if (text := _error_of(each)) and _is_blamed(each, blames)},
        culprits=list(_culprits(blames, commits)),
        ranges=[
            Range(
                good=each.good,
                bad=each.bad,
                commits=each.suspects,
                reason=each.reason,
                cases=each.finding.cases,
                findings=[each.finding],
            )
            for each in blames
            if each.culprit is None
        ],
        skipped=skipped,
        builds=len(search.comparisons.built),
        seconds=round(time.monotonic() - started, 2),
    )


def _why_untestable(step: Step, report: Report, ends: Report) -> str | None:
    results = {result.id: result for result in report.cases}
    originals = {result.id: result for result in ends.cases}
    for finding in ends.findings:
        for case in sorted(step.cases.intersection(finding.cases)):
            if (result := results.get(case)) is None:
                return report.reason or f"it has no case {case}"
            if read(finding.kind, result, originals[case]) == "untestable":
                told = result.accuracy or result.latency
                return f"{case}: {_error_of(result) or (told and (told.reason or told.verdict)) or 'it was not timed'}"
    return None


def _error_of(result: CaseResult) -> str | None:
    head = result.accuracy and result.accuracy.head
    return head.detail if head and head.fault in ("exception", "crash", "timeout") else None


def _is_blamed(result: CaseResult, blames: list[Blame]) -> bool:
    return any(result.id == blame.finding.cases[0] for blame in blames)


def _ends(repository: Path, job: Job) -> tuple[str, str]:
    assert job.base is not None
    for name in (job.base, job.head):
        if name == WORKING_TREE or pip_requirements(name):
            raise OpgaugeError(f"a bisection is between two commits, and {name!r} is none; give a git ref such as HEAD")
    good, bad = (graph.require(repository, name) for name in (job.base, job.head))
    fork_point = graph.require_merge_base(repository, job.base, job.head)
    if good == bad:
        raise OpgaugeError(f"{job.base!r} and {job.head!r} are the same commit")
    if fork_point == bad:
        raise OpgaugeError(f"{job.head!r} is older than {job.base!r}; give the good commit first")
    if fork_point != good:
        raise OpgaugeError(
            f"{job.base!r} is not an ancestor of {job.head!r}; start from their merge base, {fork_point[:12]}"
        )
    return good, bad


def _culprits(blames: list[Blame], commits: list[Commit]) -> Iterator[Culprit]:
    for commit in reversed(commits):
        if findings := [blame.finding for blame in blames if blame.culprit == commit.sha]:
            cases = list(dict.fromkeys(case for finding in findings for case in finding.cases))
            yield Culprit(
                commit=commit.sha, subject=commit.subject, author=commit.author, cases=cases, findings=findings
            )


def bisection_lines(result: Bisection) -> Iterator[Line]:
    yield from (Line(f"Note: {note}", "yellow") for note in result.notes)
    if result.verdict == "passed":
        yield Line("PASSED  nothing regresses between the two commits", "bold green")
    for culprit in result.culprits:
        yield Line(f"CULPRIT  {culprit.commit[:12]}  {culprit.subject}  ({culprit.author})", "bold red")
        yield from _finding_lines(culprit.findings, result.errors)
    for each in result.ranges:
        yield Line(f"RANGE  {each.good[:12]}..{each.bad[:12]}: {each.reason}", "bold yellow")
        shown = " ".join(commit[:12] for commit in each.commits[:_SUSPECTS_SHOWN])
        yield Line(f"  {counted(len(each.commits), 'commit')}: {shown}{' …' * (len(each.commits) > _SUSPECTS_SHOWN)}")
        yield from _finding_lines(each.findings, result.errors)
    for commit, reason in result.skipped.items():
        yield Line(f"Skipped {commit[:12]}: {_in_one_line(reason)}", "dim")
    yield Line(f"{counted(result.builds, 'commit')} built, in {format_seconds(result.seconds)}", "dim")


def _in_one_line(reason: str) -> str:
    """Of a log, the line that names the error."""
    first, *log = [line.strip() for line in reason.splitlines() if line.strip()]
    telling = [line for line in log if re.search(r"(Error|Exception|\berror): ", line)] or log
    return ": ".join([first.partition(". Its log")[0].rstrip(":"), *telling[-1:]])


def _finding_lines(findings: list[Finding], errors: dict[str, str]) -> Iterator[Line]:
    for finding in findings:
        more = f" and {counted(len(finding.cases) - 1, 'more case')}" if len(finding.cases) > 1 else ""
        yield Line(f"  {finding.summary}", "bold")
        yield Line(f"    {finding.cases[0]}{more}", "dim")
        if (error := errors.get(finding.cases[0])) and error not in finding.summary:
            yield Line(f"    {error}")
    yield Line()
