"""`opgauge demo`: the whole path, from commits to verdicts, on an example library."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from opgauge.client import Client
    from opgauge_examples.history import Commit

_PROJECT = "tinykernels"


def demo(
    exit_after: Annotated[bool, typer.Option("--exit", help="End instead of leaving the dashboard up.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 picks a free one.")] = 0,
) -> None:
    """Show opgauge on an example: a small kernel library and a dozen of its commits."""
    import secrets
    import tempfile

    from opgauge.client import Client
    from opgauge_cli.serving import running_service
    from opgauge_examples.history import build_repository

    token = secrets.token_urlsafe(32)
    with tempfile.TemporaryDirectory(prefix="opgauge-demo-") as folder:
        repository = Path(folder, _PROJECT)
        commits = build_repository(repository)
        typer.echo(f"Built the example library, with {len(commits)} commits, in {repository}")
        with running_service(data=Path(folder, "data"), port=port, token=token) as service:
            typer.echo(f"Started the service and a worker. Dashboard: {service.sign_in_url()}\n")
            with Client(service.url, token) as client:
                client.create_project(_PROJECT, str(repository))
                _judge_each(client, commits)
            if not exit_after:
                typer.echo(f"\nThe dashboard stays up until Ctrl-C: {service.sign_in_url()}")
                typer.echo(f"For the API at {service.url}: export OPGAUGE_TOKEN={token}")
                service.wait()


def _judge_each(client: "Client", commits: "list[Commit]") -> None:
    from itertools import pairwise

    from opgauge.report_text import Line
    from opgauge.units import counted
    from opgauge_cli.terminal import print_lines

    runs = [(head, client.submit(_PROJECT, head.sha, base.sha)) for base, head in pairwise(commits)]
    typer.echo(f"Submitted {len(runs)} commits over HTTP, each to be compared with its parent.")
    regressed = 0
    for commit, run in runs:
        client.wait(run.id)
        report = client.report(run.id)
        if report.verdict == "error":
            raise OpgaugeError(f"commit {commit.sha[:8]} could not be judged: {report.reason}")
        regressed += report.verdict == "regressed"
        size = f"({counted(len(report.cases), 'case')}, {report.seconds:.0f} s)"
        style = "green" if report.verdict == "passed" else "bold red"
        print_lines([Line(f"{commit.sha[:8]}  {report.verdict:<9}  {commit.subject}  {size}", style)])
        print_lines(Line(f"{'':21}{finding.summary}", "bold") for finding in report.findings)
    typer.echo(f"\n{regressed} of {len(runs)} commits regressed.")


def register(app: typer.Typer) -> None:
    app.command()(demo)
