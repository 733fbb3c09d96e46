"""`--watch`: the same job again whenever a file is saved. Only the framework's import is kept from one to the next."""

import contextlib
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import typer

from opgauge.errors import OpgaugeError
from opgauge.names import harmless
from opgauge.records import CaseResult, Finding, Report
from opgauge.reporting.text import Line, total_lines
from opgauge.revision_names import WORKING_TREE
from opgauge_cli.measuring import measure_and_report
from opgauge_cli.outputs import Outputs
from opgauge_cli.terminal import print_lines
from opgauge_runner.cache import drop_superseded
from opgauge_runner.job import Job
from opgauge_runner.revisions.interpreter import forget_interpreter
from opgauge_runner.revisions.sources import locate
from opgauge_runner.revisions.watching import Watcher


class _SavedAgain(BaseException):
    """Not an Exception, so that nothing on its way takes it for a failure of its own."""


def watch(job: Job, as_json: bool, outputs: Outputs, *, merge_base: bool = False) -> NoReturn:
    if job.head != WORKING_TREE:
        raise OpgaugeError(f"--watch follows the working tree, so the revision to judge must be '.', not {job.head!r}")
    outputs.check()
    written = [path.resolve() for path in vars(outputs).values() if path]
    watcher = Watcher(locate(job.repository), [job.suite_file] if job.suite_file else [], written)

    def give_up_if_saved() -> None:
        if watcher.has_changed():
            raise _SavedAgain

    early = None if as_json else _print_accuracy
    answer = partial(measure_and_report, merge_base=merge_base, tick=give_up_if_saved, before_timing=early)
    status = 2
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            status = 2  # until these files have been judged
            forget_interpreter()  # a package may have been installed meanwhile
            try:
                status = answer(job, as_json, outputs).exit_status
                drop_superseded()
            except OpgaugeError as error:
                typer.echo(f"opgauge: {harmless(str(error))}", err=True)
            except _SavedAgain:
                typer.echo("A file was saved; starting over.", err=True)
                continue
            sys.stdout.flush()
            typer.echo(f"\nWatching for a saved file since {time.strftime('%X')}. Ctrl-C stops.\n", err=True)
            watcher.wait()
    raise typer.Exit(status)


def _print_accuracy(cases: Sequence[CaseResult], findings: Sequence[Finding]) -> None:
    """No verdict yet, since timing can still show a fault."""
    totals = total_lines(Report(verdict="error", cases=list(cases)))
    print_lines([*(Line(finding.summary, "bold red") for finding in findings), *totals, Line()])
    sys.stdout.flush()
