"""What a worker does beside measuring: choose the base before a job, and tell of its commits and reproducers."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from opgauge.api.jobs import (
    MAX_COMMITS,
    MAX_LINE,
    MAX_REPRODUCER_LENGTH,
    MAX_REPRODUCERS,
    MAX_TAGS,
    Artifacts,
    BranchLine,
    JobOptions,
)
from opgauge.api.worker_protocol import Commits
from opgauge.errors import OpgaugeError
from opgauge.records import Report
from opgauge.units import counted
from opgauge_runner.job import Job
from opgauge_runner.job_setup import set_up
from opgauge_runner.progress import Progress, Repeating
from opgauge_runner.repro.reproduce import reproduce
from opgauge_runner.revisions import graph
from opgauge_runner.revisions.sources import git, locate
from opgauge_runner.worker.outcomes import sendable

_LONGEST_TAG = 100

log = logging.getLogger(__name__)


def with_chosen_base(job: Job, options: JobOptions) -> Job:
    if options.base == "given":
        return job
    repository = locate(job.repository)
    head = _fetched(repository, job, job.head)
    if head is None:
        return job  # measuring says what is missing
    if options.base == "merge_base":
        _fetched(repository, job, job.base or "HEAD")
        return replace(job, base=graph.require_merge_base(repository, job.base or "HEAD", head))
    tip = graph.default_tip(repository, options.default_branch)
    known = (_fetched(repository, job, name) for name in filter(None, [job.base, *options.other_bases]))
    given = next((base for base in known if base and not _comes_later(repository, base, head, tip)), None)
    fork_point = tip and graph.merge_base(repository, tip, head)
    return replace(job, base=given or (fork_point != head and fork_point) or graph.resolve(repository, f"{head}^"))


def _comes_later(repository: Path, commit: str, head: str, tip: str | None) -> bool:
    """Whether the default branch has it after the head, as where the head's push was delivered late."""
    after_head = commit != head and graph.merge_base(repository, commit, head) == head
    return after_head and tip is not None and graph.merge_base(repository, commit, tip) == commit


def artifacts_for(job: Job, options: JobOptions, report: Report, progress: Progress) -> Artifacts:
    reproducers = reproducers_for(job, report, progress) if options.reproducers else {}
    if report.head is None or report.head.commit is None or report.repository is None:
        return Artifacts(reproducers=reproducers)
    base = report.base.commit if report.base else None
    told = commits_for(Path(report.repository), base, report.head.commit, options)
    if len(told.commits) == MAX_COMMITS:
        report.notes.append(f"Only the newest {MAX_COMMITS:,} commits since the base can be searched for a culprit.")
    return told.model_copy(update={"reproducers": reproducers})


def artifacts_of_error(job: Job, pinned: Commits, options: JobOptions, progress: Progress) -> Artifacts:
    """Which commit went unjudged, and whether its base is to blame, so that the service can choose another."""
    if pinned.head is None:
        return Artifacts()
    told = commits_for(locate(job.repository), pinned.base, pinned.head, options)
    if not (options.other_bases and pinned.base) or _builds(job, pinned.base, progress):
        return told
    return told.model_copy(update={"base_failed": _builds(job, pinned.head, progress)})


def _builds(job: Job, commit: str, progress: Progress) -> bool:
    try:
        with set_up(replace(job, head=commit, base=None), Repeating(progress)):
            return True
    except OpgaugeError:
        return False


def commits_for(repository: Path, base: str | None, head: str, options: JobOptions) -> Artifacts:
    placed = graph.positions(repository, options.default_branch)
    line = list(placed)
    between = base and graph.read_commits(repository, f"--max-count={MAX_COMMITS}", f"{base}..{head}", placed=placed)
    return Artifacts(
        base=graph.read_commits(repository, "--max-count=1", base, placed=placed)[0] if base else None,
        commits=between or graph.read_commits(repository, "--max-count=1", head, placed=placed),
        line=BranchLine(root=line[0], length=len(line), newest=line[::-1][:MAX_LINE]) if line else None,
        tags=_tags(repository),
    )


def _tags(repository: Path) -> dict[str, str]:
    fields = "--format=%(refname:strip=2) %(*objectname) %(objectname)"  # an annotated tag has both
    listed = git(repository, "for-each-ref", "--sort=-creatordate", f"--count={MAX_TAGS}", fields, "refs/tags")
    rows = (line.split(" ") for line in listed.split("\n") if line and line.isprintable())
    return {name: tagged or own for name, tagged, own in rows if len(name) <= _LONGEST_TAG}


def _fetched(repository: Path, job: Job, name: str) -> str | None:
    """After a force push no ref leads to the commit before it, but most forges still hand it out by name."""
    if not graph.resolve(repository, name) and not Path(job.repository).expanduser().is_dir():
        with suppress(OpgaugeError):
            git(repository, "fetch", "--quiet", "--no-write-fetch-head", "--", "origin", name)
    return graph.resolve(repository, name)


def reproducers_for(job: Job, report: Report, progress: Progress) -> dict[str, str]:
    """Adds to the report's notes why a finding has none."""
    slower = {case.id for case in report.cases if case.latency and case.latency.verdict == "slower"}
    leads = [finding.cases[0] for finding in report.findings if finding.kind == "accuracy"]
    leads += [finding.cases[0] for finding in report.findings if finding.cases[0] in slower.difference(leads)]
    scripts = {}
    for case in leads[:MAX_REPRODUCERS]:
        try:
            script = reproduce(report, case, job.repository, progress)
            if len(script) > MAX_REPRODUCER_LENGTH:
                raise OpgaugeError("it would be too long to keep; `opgauge repro` prints it")
            scripts[case] = script
        except Exception as error:  # the verdict stands without one
            progress("Reproducing", 0, 0)  # raises again if it was the caller that ended the job
            if not isinstance(error, OpgaugeError):
                log.exception("no reproducer for %s", case)
            report.notes.append(sendable(f"{case} has no reproducer: {str(error) or repr(error)}")[:500])
    if more := len(leads[MAX_REPRODUCERS:]):
        report.notes.append(f"No reproducer was made for {counted(more, 'more finding')}; `opgauge repro` makes one.")
    return scripts
