"""`opgauge submit`, `backfill` and `runs`."""

from enum import StrEnum
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import AsJson, Only, Project, Repo, ServiceUrl
from opgauge_cli.remote import connect, print_log, print_table

if TYPE_CHECKING:
    from opgauge.records import Check

# How long `submit` tries to reach a service that is being restarted.
SUBMIT_SECONDS = 5
group = typer.Typer(name="runs", no_args_is_help=True, help="List, follow, cancel and retry a service's runs.")


class Priority(StrEnum):
    pull_request = "pull_request"
    push = "push"
    bisection = "bisection"
    schedule = "schedule"


def submit(
    url: ServiceUrl,
    project: Annotated[str, typer.Option(help="A project registered with the service.")],
    head: Annotated[str, typer.Option(help="The revision to judge: a git ref or pip:REQUIREMENT.")],
    base: Annotated[str | None, typer.Option(help="The revision to compare it with.")] = None,
    hardware: Annotated[
        list[str] | None, typer.Option(help="A worker's name or label. Repeat it for several.", show_default="any")
    ] = None,
    only: Annotated[Only | None, typer.Option(help="Make one kind of check only.")] = None,
    priority: Annotated[Priority, typer.Option(help="Its place in the queue, in this order.")] = Priority.push,
    shards: Annotated[
        int | None, typer.Option(help="Split it over this many like workers.", show_default="by its size")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print the report, and exit with its verdict.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="As --wait, with the workers' log meanwhile.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the run as JSON, or with --wait each report on a line.")
    ] = False,
) -> None:
    """Start a run on a service, as from CI."""
    import time
    import uuid

    from opgauge.client import Unreachable

    key, deadline = str(uuid.uuid4()), time.monotonic() + SUBMIT_SECONDS
    with connect(url) as client:
        while True:
            try:
                checks: list[Check] | None = [only.value] if only else None
                run = client.submit(
                    project, head, base, hardware=hardware, checks=checks, priority=priority.value, shards=shards,
                    idempotency_key=key,
                )  # fmt: skip
                break
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
        if run.waiting and "no worker" in run.waiting:
            typer.echo(f"For now, {run.waiting}.", err=True)
        if not (wait or follow):
            typer.echo(run.model_dump_json() if as_json else f"Run {run.id} is {run.status}: {run.url}")
            return
        typer.echo(f"Waiting for run {run.id}: {run.url}", err=True)
        if follow:
            print_log(client, run.id, follow=True, err=True)
        if (run := client.wait(run.id)).status == "cancelled":
            raise OpgaugeError(f"run {run.id} was cancelled")
        reports = {each.hardware: client.report(run.id, hardware=each.hardware) for each in run.reports}

    from opgauge_cli.terminal import print_report

    for name, report in reports.items():
        if len(reports) > 1 and not as_json:
            typer.echo(f"\nOn {name}:")
        print_report(report, as_json=as_json)
    raise typer.Exit(max(report.exit_status for report in reports.values()))


def backfill(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="Such as v1.0..main, or a branch for all of it.")],
    url: ServiceUrl,
    project: Project,
    repo: Repo = ".",
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Only every Nth commit, from the newest.")] = 1,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="At most the newest N of them.")] = None,
    hardware: Annotated[list[str] | None, typer.Option(help="A worker's name or label. Repeatable.")] = None,
) -> None:
    """Have past commits measured, to give a project a history."""
    from opgauge.api.findings import MAX_BACKFILL
    from opgauge.units import counted
    from opgauge_runner.revisions import graph
    from opgauge_runner.revisions.sources import locate

    repository = locate(repo)
    start, dots, end = commits.rpartition("..")
    selection = [graph.require(repository, end or "HEAD"), *([f"^{graph.require(repository, start)}"] if dots else [])]
    shas = [commit.sha for commit in graph.read_commits(repository, "--first-parent", *selection)[::every][:last]]
    if not 0 < len(shas) <= MAX_BACKFILL:
        raise OpgaugeError(f"{commits} has {counted(len(shas), 'commit')}; give 1 to {MAX_BACKFILL:,}, or use --every")
    with connect(url) as client:
        waiting = [run for run in client.backfill(project, shas, hardware=hardware or ()) if run.finished_at is None]
    typer.echo(f"{counted(len(waiting), 'commit')} to be measured, {len(shas) - len(waiting):,} done before.")


@group.command("list")
def list_runs(
    url: ServiceUrl,
    project: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """List the newest runs."""
    columns = ("id", "project", "base", "head", "status", "verdict", "waiting")
    with connect(url) as client:
        print_table(islice(client.runs(project), limit), columns, as_json=as_json)


@group.command("log")
def show_log(
    run: int, url: ServiceUrl, follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it ends.")] = False
) -> None:
    """Print what a run's workers logged."""
    with connect(url) as client:
        print_log(client, run, follow=follow, err=False)


@group.command("cancel")
def cancel_run(run: int, url: ServiceUrl) -> None:
    """End a run, and stop its workers' jobs."""
    with connect(url) as client:
        typer.echo(f"Run {run} is {client.cancel(run).status}.")


@group.command("retry")
def retry_run(run: int, url: ServiceUrl) -> None:
    """Start a new run of the same commits."""
    with connect(url) as client:
        again = client.retry(run)
    typer.echo(f"Run {again.id} is {again.status}: {again.url}")


@group.command("remove")
def remove_import(run: int, url: ServiceUrl) -> None:
    """Remove an import. A run that was measured stays."""
    with connect(url) as client:
        client.remove_import(run)
    typer.echo(f"Run {run} is removed.")
