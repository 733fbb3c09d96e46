"""`opgauge audit`."""

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Json, Only, OnlyOption, Pattern, Python, Repo, SuiteOption


def audit(
    repo: Repo = ".",
    suite: SuiteOption = None,
    only: OnlyOption = None,
    pattern: Pattern = None,
    as_json: Json = False,
    python: Python = None,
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
