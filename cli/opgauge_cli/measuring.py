"""Measures one job, and prints and writes its report."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from opgauge.errors import OpgaugeError
from opgauge_cli.outputs import Outputs

if TYPE_CHECKING:
    from opgauge.records import Report
    from opgauge_runner.job import BeforeTiming, Job


def measure_and_report(
    job: "Job",
    as_json: bool,
    outputs: Outputs,
    *,
    merge_base: bool = False,
    tick: Callable[[], None] = lambda: None,
    before_timing: "BeforeTiming | None" = None,
    is_stopped: Callable[[], bool] = lambda: False,
) -> "Report":
    """`tick` is called as the job goes on, and may end it by raising."""
    from opgauge.records import Report
    from opgauge_cli.terminal import print_found, print_report, progress_bar
    from opgauge_runner.job import measure

    outputs.check()
    try:
        with progress_bar() as show:

            def progress(stage: str, done: int, total: int) -> None:
                tick()
                show(stage, done, total)

            measurement = measure(
                _with_base(job, merge_base=merge_base),
                progress,
                before_timing=before_timing,
                found=print_found,
                is_stopped=is_stopped,
            )
            reproducers = {}
            if outputs.show_reproducers and not is_stopped():
                from opgauge_runner.worker.artifacts import reproducers_for

                reproducers = reproducers_for(job, measurement.report, progress)
    except OpgaugeError as error:
        # A script that reads the report gets one whatever happened.
        report = Report(verdict="error", reason=str(error).encode(errors="replace").decode())
        if as_json:
            print_report(report, as_json=True)
        outputs.write(report, {}, {})
        raise
    print_report(measurement.report, as_json=as_json)
    outputs.write(measurement.report, measurement.evidence, reproducers)
    return measurement.report


def _with_base(job: "Job", *, merge_base: bool) -> "Job":
    from dataclasses import replace

    from opgauge.revision_names import WORKING_TREE, pip_requirements
    from opgauge_runner.revisions import graph
    from opgauge_runner.revisions.sources import locate

    if job.base is None or job.base == WORKING_TREE or pip_requirements(job.base):
        if merge_base:
            raise OpgaugeError(f"--merge-base needs a git ref as the base, not {job.base!r}")
        return job
    repository = locate(job.repository)
    if merge_base:
        head = "HEAD" if job.head == WORKING_TREE else job.head
        return replace(job, base=graph.require_merge_base(repository, job.base, head))
    if graph.is_shallow(repository):
        graph.require(repository, job.base)  # says what to fetch
    return job
