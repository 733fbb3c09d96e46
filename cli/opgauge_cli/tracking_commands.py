"""The commands for a service's findings, forks and history. Each imports what it needs itself."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.local_commands import Repo
from opgauge_cli.service_commands import Only, ServiceUrl, connect

if TYPE_CHECKING:
    from opgauge.api.findings import Finding
    from opgauge.reporting.text import Line

Project = Annotated[str, typer.Option(help="The project's name.")]
FindingId = Annotated[int, typer.Argument(min=1, metavar="ID")]
FindingIds = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="By default all open findings.")]
Op = Annotated[str | None, typer.Option(help="Only this op; * is any text.")]
Kind = Annotated[Only | None, typer.Option(help="Only this kind.")]

findings = typer.Typer(no_args_is_help=True, help="List, accept and mute a service's findings.")


class State(StrEnum):
    open = "open"
    accepted = "accepted"
    fixed = "fixed"


@findings.command("list")
def list_findings(
    url: ServiceUrl,
    project: Project,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    pull_request: Annotated[int | None, typer.Option(help="A pull request's, not the default branch's.")] = None,
) -> None:
    """List findings, the newest first."""
    with connect(url) as client:
        _print(client.findings(project, state=state.value if state else None, pull_request=pull_request))


@findings.command()
def show(finding_id: FindingId, url: ServiceUrl) -> None:
    """Print a finding with its cases and its reproducer."""
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    with connect(url) as client:
        finding = client.finding(finding_id)
    script = [Line(), Line(finding.reproducer)] if finding.reproducer else []
    print_lines([*finding_lines(finding), *(Line(f"  {case}", "dim") for case in finding.cases), *script])


@findings.command()
def accept(finding_id: FindingId, url: ServiceUrl, note: Annotated[str, typer.Option(help="Why it is meant.")]) -> None:
    """Accept a finding as an intended trade-off."""
    with connect(url) as client:
        _print([client.accept(finding_id, note)])


@findings.command()
def reopen(finding_id: FindingId, url: ServiceUrl) -> None:
    """Take an acceptance back."""
    with connect(url) as client:
        _print([client.reopen(finding_id)])


@findings.command()
def mute(
    url: ServiceUrl,
    project: Project,
    until: Annotated[str, typer.Option(metavar="DATE", help="Such as 2027-03-01, in UTC.")],
    ids: FindingIds = None,
    op: Op = None,
    kind: Kind = None,
) -> None:
    """Keep findings from alarming until a date."""
    with connect(url) as client:
        _print(client.mute(project, until, ids=ids or None, op=op, kind=kind.value if kind else None))


@findings.command()
def unmute(url: ServiceUrl, project: Project, ids: FindingIds = None, op: Op = None, kind: Kind = None) -> None:
    """Let findings alarm again."""
    with connect(url) as client:
        _print(client.mute(project, None, ids=ids or None, op=op, kind=kind.value if kind else None))


def approve(
    url: ServiceUrl,
    approval_id: Annotated[int | None, typer.Argument(metavar="[ID]", help="With none, lists what waits.")] = None,
    project: Annotated[str | None, typer.Option(help="List only this project's.")] = None,
    decline: Annotated[bool, typer.Option("--decline", help="Refuse it instead.")] = False,
) -> None:
    """Let a pull request from a fork run on the workers."""
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    with connect(url) as client:
        decide = client.decline if decline else client.approve
        approvals = list(client.approvals(project)) if approval_id is None else [decide(approval_id)]
    lines = [
        Line(
            f"{each.id}  {each.state}  {each.project} #{each.pull_request} at {each.head[:12]}  "
            f"{each.author}: {each.title}"
        )
        for each in approvals
    ]
    print_lines(lines or [Line("No fork is waiting.")])


def backfill(
    commits: Annotated[str, typer.Argument(metavar="RANGE", help="Such as v1.0..main, or a branch for all of it.")],
    url: ServiceUrl,
    project: Project,
    repo: Repo = ".",
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Only every Nth commit, from the newest.")] = 1,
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
    shas = [commit.sha for commit in graph.read_commits(repository, "--first-parent", *selection)[::every]]
    if not 0 < len(shas) <= MAX_BACKFILL:
        raise OpgaugeError(f"{commits} has {counted(len(shas), 'commit')}; give 1 to {MAX_BACKFILL:,}, or use --every")
    with connect(url) as client:
        waiting = [run for run in client.backfill(project, shas, hardware=hardware or ()) if run.finished_at is None]
    typer.echo(f"{counted(len(waiting), 'commit')} to be measured, {len(shas) - len(waiting):,} done before.")


def finding_lines(finding: "Finding") -> "Iterator[Line]":
    from opgauge.reporting.text import Line

    state = f"muted until {finding.muted_until:%Y-%m-%d}" if finding.muted_until else finding.state
    yield Line(f"{finding.id}  {state}  {finding.summary}", "bold")
    if commit := finding.culprit_commit:
        yield Line(f"  culprit {commit.sha[:8]}  {commit.subject}")
    else:
        why = "bisecting" if finding.bisecting else finding.undecided
        yield Line(f"  in {finding.good[:8]}..{finding.bad[:8]}" + (f": {why}" if why else ""))
    if finding.note:
        yield Line(f"  note: {finding.note}")
    if finding.fixed_by:
        yield Line(f"  fixed by {finding.fixed_by[:8]}")


def _print(found: "Iterable[Finding]") -> None:
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    print_lines([line for finding in found for line in finding_lines(finding)] or [Line("No finding matches.")])


def register(app: typer.Typer) -> None:
    app.add_typer(findings, name="findings")
    for command in (approve, backfill):
        app.command()(command)
