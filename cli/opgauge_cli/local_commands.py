"""The commands that need no service. Each imports what it needs itself, so that `--help` is instant."""

import json
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.outputs import Outputs
from opgauge_cli.service_commands import Only

if TYPE_CHECKING:
    from opgauge.records import Report
    from opgauge_runner.job import Job


def _duration(text: str) -> float:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(s|m|min|h|)\s*", text)
    if not found or not 0 < float(found[1]) < math.inf:
        raise typer.BadParameter("give seconds, or a time such as 90s, 5m or 1h")
    return float(found[1]) * {"m": 60, "min": 60, "h": 3600}.get(found[2], 1)


_REVISION = "A git ref, '.' for the working tree, or pip:REQUIREMENT."
Repo = Annotated[str, typer.Option(metavar="DIR", help="The repository under test.")]
SuiteOption = Annotated[Path | None, typer.Option(help="The suite file.", show_default="each revision's opgauge.yaml")]
OnlyOption = Annotated[Only | None, typer.Option(help="Make one kind of check only.")]
Pattern = Annotated[
    str | None, typer.Option("-k", metavar="PATTERN", help="Only cases whose id holds this; * is any text.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="Draws other inputs for the same cases.")]
Budget = Annotated[
    float | None,
    typer.Option(parser=_duration, metavar="TIME", help="Stop measuring after this long, such as 90s or 5m."),
]
EvidenceOption = Annotated[
    Path | None, typer.Option(help="Write timing samples and worst elements here, as gzipped JSON.")
]
MarkdownOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as Markdown.")]
JunitOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as JUnit XML.")]
HtmlOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report here, as a page with charts.")]


def run(
    revision: Annotated[str, typer.Argument(help=_REVISION)] = ".",
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    seed: Seed = 0,
    budget: Budget = None,
    evidence: EvidenceOption = None,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    html: HtmlOption = None,
    record_known: Annotated[
        bool, typer.Option("--record-known", help="List today's failures as known, in a file beside the suite.")
    ] = False,
) -> None:
    """Check one revision against its tolerances, and time it."""
    from opgauge_runner.job import Job

    job = Job(
        revision, None, repo, suite, checks=(only.value,) if only else None, pattern=pattern, seed=seed, budget=budget
    )
    report = _measure(job, as_json, Outputs(evidence, markdown, junit, html))
    if record_known and report.verdict != "error":
        _record_known(job, report)
    else:
        raise typer.Exit(report.exit_status)


def compare(
    base: Annotated[str, typer.Argument(help=_REVISION)],
    head: Annotated[str, typer.Argument(help="The revision to judge.")],
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    seed: Seed = 0,
    budget: Budget = None,
    evidence: EvidenceOption = None,
    markdown: MarkdownOption = None,
    junit: JunitOption = None,
    html: HtmlOption = None,
    merge_base: Annotated[
        bool, typer.Option("--merge-base", help="Compare with the commit where HEAD left BASE, as for a pull request.")
    ] = False,
) -> None:
    """Compare two revisions on this machine."""
    from opgauge_runner.job import Job

    job = Job(
        head, base, repo, suite, checks=(only.value,) if only else None, pattern=pattern, seed=seed, budget=budget
    )
    raise typer.Exit(
        _measure(job, as_json, Outputs(evidence, markdown, junit, html), merge_base=merge_base).exit_status
    )


def _measure(job: "Job", as_json: bool, outputs: Outputs, *, merge_base: bool = False) -> "Report":
    from opgauge.records import Report
    from opgauge_cli.terminal import print_report, progress_bar
    from opgauge_runner.job import measure
    from opgauge_runner.worker.artifacts import reproducers_for

    outputs.check()
    try:
        with progress_bar() as progress:
            measurement = measure(_with_base(job, merge_base=merge_base), progress)
            reproducers = reproducers_for(job, measurement.report, progress) if outputs.show_reproducers else {}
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


def repro(
    report: Annotated[Path, typer.Argument(help="A report, as --json prints it.")],
    case: Annotated[str, typer.Argument(help="A case's id, or an op's name for the first case of its finding.")],
    repo: Annotated[
        str | None, typer.Option(metavar="DIR", help="The repository.", show_default="the report's")
    ] = None,
) -> None:
    """Print a stand-alone script with the smallest input that shows a fault."""
    from pydantic import ValidationError

    from opgauge.records import Report
    from opgauge_cli.terminal import progress_bar
    from opgauge_runner.repro.reproduce import reproduce

    try:
        loaded = Report.model_validate_json(report.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OpgaugeError(f"cannot read the report {report}: {error.strerror}") from None
    except (ValidationError, UnicodeDecodeError):
        raise OpgaugeError(
            f"{report} is not a report; save one with 'opgauge compare --json BASE HEAD > FILE'"
        ) from None
    with progress_bar() as progress:
        script = reproduce(loaded, case, repo, progress)
    typer.echo(script, nl=False)


def audit(
    repo: Repo = ".", suite: SuiteOption = None, only: OnlyOption = None, pattern: Pattern = None, as_json: Json = False
) -> None:
    """Say which wrong kernels the suite's cases would let through."""
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.audit.auditing import audit_lines, audit_suite
    from opgauge_runner.job import Job

    if only is Only.latency:
        raise OpgaugeError("an audit is of the accuracy cases; leave out --only latency")
    with progress_bar() as progress:
        result = audit_suite(Job(".", None, repo, suite, checks=("accuracy",), pattern=pattern), progress)
    if as_json:
        typer.echo(result.model_dump_json())
    else:
        print_lines(audit_lines(result))
    raise typer.Exit(1 if result.verdict == "failed" else 0)


def ops(as_json: Json = False) -> None:
    """List the catalogue and the built-in suites."""
    from opgauge.reporting.catalogue import catalogue_lines, catalogue_listing
    from opgauge_cli.terminal import print_lines

    if as_json:
        typer.echo(json.dumps(catalogue_listing()))
    else:
        print_lines(catalogue_lines())


def doctor(as_json: Json = False) -> None:
    """Measure this machine's noise, and say what would lower it."""
    from opgauge_cli.terminal import print_lines, progress_bar
    from opgauge_runner.timing.doctor import diagnose, diagnosis_lines

    with progress_bar() as progress:
        diagnosis = diagnose(progress)
    if as_json:
        typer.echo(diagnosis.model_dump_json())
    else:
        print_lines(diagnosis_lines(diagnosis))


def register(app: typer.Typer) -> None:
    for command in (run, compare, repro, audit, ops, doctor):
        app.command()(command)
