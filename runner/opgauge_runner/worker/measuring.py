"""One assignment, inside the job process."""

import math
import os
import shutil
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from opgauge.api.jobs import Artifacts
from opgauge.api.protocol import without_credentials
from opgauge.api.worker_protocol import Assignment, Commits, Delivery
from opgauge.errors import OpgaugeError
from opgauge.records import Evidence, Report
from opgauge.revision_names import pip_requirements
from opgauge.suite.planning import Plan
from opgauge_runner.cache import private_cache
from opgauge_runner.job import Job, measure
from opgauge_runner.job_setup import head_suite_of
from opgauge_runner.revisions import graph
from opgauge_runner.revisions.hooks import BuildHooks
from opgauge_runner.revisions.sources import commit_of, fetching_once, locate
from opgauge_runner.worker import health
from opgauge_runner.worker.artifacts import artifacts_for, artifacts_of_error, with_chosen_base
from opgauge_runner.worker.channel import Channel, Closed
from opgauge_runner.worker.outcomes import error_report

# A shard costs a start of the framework, so each should have some seconds of work.
CASES_PER_SHARD = 5000
CASES_PER_TIMED_CASE = 200
PROGRESS_SECONDS = 0.5
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR", "CCACHE_DIR", "SCCACHE_DIR", "CUDA_CACHE_PATH")


class _Large(Exception):
    """Its argument is the number of shards."""


class Link:
    """The worker, as its job process sees it."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._said = ("", 0.0)

    def progress(self, stage: str, done: int, total: int) -> None:
        if stage != self._said[0] or time.monotonic() - self._said[1] > PROGRESS_SECONDS:
            self._said = (stage, time.monotonic())
            self.channel.send("progress", [stage, done, total])

    def log(self, text: str) -> None:
        self.channel.send("log", text)

    def pin(self, commits: Commits) -> Commits:
        self.channel.send("pin", commits.model_dump())
        return Commits.model_validate(self._answer().body)

    def fetch(self, key: str, archive: Path) -> bool:
        self.channel.send("fetch", key)
        if (file := self._answer().file) is None:
            return False
        with file, archive.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        return True

    def share(self, key: str, archive: Path) -> None:
        with archive.open("rb") as file:
            self.channel.send("share", key, file)

    def _answer(self) -> Any:
        return self.channel.receive()


def carry_out(assignment: Assignment, link: Link) -> None:
    """Ends with one message: `split`, `trouble` or `delivery`."""
    with _cache_for(assignment), fetching_once():
        evidence: Evidence = {}
        artifacts = None
        try:
            report, evidence, artifacts = _measured(assignment, link)
        except _Large as large:
            return link.channel.send("split", large.args[0])
        except OpgaugeError as error:
            report = error_report(str(error))
        except Closed:
            raise
        except Exception as error:
            link.log(traceback.format_exc())
            report = error_report(f"the worker failed with {error!r}; the run's log has the traceback")
        # On a full disk a build fails and a JIT compiler raises, which is no commit's fault.
        if report.verdict != "passed" and (trouble := health.full_disk()):
            return link.channel.send("trouble", trouble.model_dump())
    delivery = Delivery(lease="unknown", report=report, evidence=evidence, artifacts=artifacts)
    try:
        text = delivery.model_dump_json()
    except ValueError as error:
        text = Delivery(lease="unknown", report=error_report(f"the report cannot be sent: {error}")).model_dump_json()
    return link.channel.send("delivery", {"text": text, "may_have_hung": health.may_have_hung(report)})


@contextmanager
def _cache_for(assignment: Assignment) -> Iterator[None]:
    if not assignment.untrusted:
        yield
        return
    with private_cache() as folder:  # the process ends with this job, so its environment is not put back
        os.environ.update({name: str(folder / name.lower()) for name in _CACHE_VARIABLES}, CCACHE_REMOTE_STORAGE="")
        yield


def _measured(assignment: Assignment, link: Link) -> tuple[Report, Evidence, Artifacts]:
    link.progress("Checking out", 0, 0)
    asked = Job(
        head=assignment.head,
        base=assignment.base,
        repository=assignment.repository,
        suite_in_repository=assignment.suite_path or Job.suite_in_repository,
        suite_text=assignment.suite_text,
        checks=tuple(assignment.checks) if assignment.checks else None,
        case_ids=None if assignment.case_ids is None else frozenset(assignment.case_ids),
        shard=(assignment.shard, assignment.shards),
        hooks=BuildHooks(link.log, link),
        checks_all=assignment.options.checks_all,
        first_cases=tuple(assignment.options.first_cases),
    )
    asked = with_chosen_base(asked, assignment.options)
    pinned = link.pin(Commits(head=_commit(asked, asked.head), base=_commit(asked, asked.base)))
    job = replace(asked, head=pinned.head or asked.head, base=pinned.base or asked.base)
    with suppress(OpgaugeError):  # measuring says what is wrong
        link.channel.send("exercise", health.exercise_for(head_suite_of(job).suite, trusted=not assignment.untrusted))

    def split_if_large(plan: Plan) -> None:
        work = sum(CASES_PER_TIMED_CASE if case.timed else 1 for case in plan.cases.values())
        ops = len({case.op.name for case in plan.cases.values()})
        wanted = max(math.floor(work / CASES_PER_SHARD), assignment.least_shards)
        if (shards := min(wanted, assignment.most_shards, ops)) > 1:
            raise _Large(shards)

    try:
        measurement = measure(job, link.progress, split_if_large, is_stopped=link.channel.told_to_stop.is_set)
    except OpgaugeError as error:
        return error_report(str(error)), {}, artifacts_of_error(job, pinned, assignment.options, link.progress)
    report = measurement.report
    artifacts = artifacts_for(job, assignment.options, report, link.progress)
    wanted = assignment.options.base not in ("given", "merge_base") and assignment.base
    if wanted and not pip_requirements(wanted) and graph.resolve(locate(job.repository), wanted) != pinned.base:
        instead = f"it is compared with {pinned.base[:8]}" if pinned.base else "it is held to its tolerances alone"
        report.notes.append(f"{wanted[:12]} is gone from the repository, or comes after the head, so {instead}.")
    as_asked = {
        "head": report.head and report.head.model_copy(update={"name": asked.head}),
        "base": report.base and report.base.model_copy(update={"name": asked.base or job.base}),
        "repository": without_credentials(assignment.repository),
    }
    return report.model_copy(update=as_asked), measurement.evidence, artifacts


def _commit(job: Job, name: str | None) -> str | None:
    return None if name is None or pip_requirements(name) else commit_of(locate(job.repository), name)
