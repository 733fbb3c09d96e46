"""`opgauge run` and `compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.measuring import measure_and_report
from opgauge_cli.options import (
    REVISION_HELP,
    Budget,
    CsvOption,
    EvidenceOption,
    HtmlOption,
    Json,
    JunitOption,
    MarkdownOption,
    MinSpeedup,
    OnlyOption,
    Pattern,
    Python,
    Repo,
    SearchOption,
    Seed,
    SizeOption,
    SuiteOption,
    Watch,
    sizes_of,
)
from opgauge_cli.outputs import Outputs
from opgauge_cli.stopping import stopped_by_signals

if TYPE_CHECKING:
    from opgauge.records import Report
    from opgauge_runner.job import Job


def run(
    revision: Annotated[str, typer.Argument(help=REVISION_HELP)] = ".",
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    seed: Seed = 0,
    budget: Budget = None,
    search: SearchOption = None,
    size: SizeOption = None,
    evidence: EvidenceOption = None,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    html: HtmlOption = None,
    csv: CsvOption = None,
    record_known: Annotated[
        bool, typer.Option("--record-known", help="List today's failures as known, in a file beside the suite.")
    ] = False,
    python: Python = None,
    watch: Watch = False,
) -> None:
    """Check one revision against its tolerances, and time it."""
    from opgauge_runner.job import Job

    job = Job(
        revision,
        None,
        repo,
        suite,
        checks=(only.value,) if only else None,
        pattern=pattern,
        seed=seed,
        budget=budget,
        search=search,
        sizes=sizes_of(size),
    )
    if watch and record_known:
        raise OpgaugeError("--watch and --record-known cannot be used together")
    report = _answer(job, as_json, Outputs(evidence, markdown, junit, html, csv), watch=watch)
    if record_known and report.verdict != "error":
        _record_known(job, report)
    else:
        raise typer.Exit(report.exit_status)


def compare(
    base: Annotated[str, typer.Argument(help=REVISION_HELP)],
    head: Annotated[str, typer.Argument(help="The revision to judge.")],
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    seed: Seed = 0,
    budget: Budget = None,
    search: SearchOption = None,
    size: SizeOption = None,
    evidence: EvidenceOption = None,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    html: HtmlOption = None,
    csv: CsvOption = None,
    min_speedup: MinSpeedup = None,
    merge_base: Annotated[
        bool, typer.Option("--merge-base", help="Compare with the commit where HEAD left BASE, as for a pull request.")
    ] = False,
    python: Python = None,
    watch: Watch = False,
    no_causes: Annotated[bool, typer.Option("--no-causes", help="Do not profile slowdowns.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Check also the kernels that the commit cannot have touched.")
    ] = False,
) -> None:
    """Compare two revisions on this machine."""
    from opgauge_runner.job import Job

    job = Job(
        head,
        base,
        repo,
        suite,
        checks=(only.value,) if only else None,
        pattern=pattern,
        seed=seed,
        budget=budget,
        profiles=not no_causes,
        search=search,
        sizes=sizes_of(size),
        checks_all=everything,
        min_speedup=min_speedup,
    )
    outputs = Outputs(evidence, markdown, junit, html, csv)
    raise typer.Exit(_answer(job, as_json, outputs, watch=watch, merge_base=merge_base).exit_status)


def _answer(job: "Job", as_json: bool, outputs: Outputs, *, watch: bool, merge_base: bool = False) -> "Report":
    if watch:
        from opgauge_cli import watching

        watching.watch(job, as_json, outputs, merge_base=merge_base)
    with stopped_by_signals() as is_stopped:
        return measure_and_report(job, as_json, outputs, merge_base=merge_base, is_stopped=is_stopped)


def _record_known(job: "Job", report: "Report") -> None:
    from opgauge.suite.reading import record_known_failures
    from opgauge.units import counted
    from opgauge_runner.job_setup import working_tree_suite

    suite = job.suite_file or working_tree_suite(job)
    if suite is None:
        raise OpgaugeError("known failures are recorded beside the suite file, and the working tree has none")
    judged = [(result.id, result.accuracy) for result in report.cases if result.accuracy]
    new = {case_id: each.reason for case_id, each in judged if each.verdict == "failed" and not each.known}
    path = record_known_failures(suite, new, {case_id for case_id, each in judged if each.verdict == "passed"})
    typer.echo(f"Recorded {counted(len(new), 'known failure')} in {path}", err=True)
