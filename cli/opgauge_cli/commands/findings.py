"""`opgauge findings`."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge_cli.options import Only, Project, ServiceUrl
from opgauge_cli.remote import connect

if TYPE_CHECKING:
    from opgauge.api.findings import TrackedFinding
    from opgauge.reporting.text import Line

FindingId = Annotated[int, typer.Argument(min=1, metavar="ID")]
FindingIds = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="By default all open findings.")]
Op = Annotated[str | None, typer.Option(help="Only this op; * is any text.")]
Kind = Annotated[Only | None, typer.Option(help="Only this kind.")]
group = typer.Typer(name="findings", no_args_is_help=True, help="List, accept and mute a service's findings.")


class State(StrEnum):
    open = "open"
    accepted = "accepted"
    fixed = "fixed"


@group.command("list")
def list_findings(
    url: ServiceUrl,
    project: Project,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    pull_request: Annotated[int | None, typer.Option(help="A pull request's, not the default branch's.")] = None,
) -> None:
    """List findings, the newest first."""
    with connect(url) as client:
        _print(client.findings(project, state=state.value if state else None, pull_request=pull_request))


@group.command()
def show(finding_id: FindingId, url: ServiceUrl) -> None:
    """Print a finding with its cases and its reproducer."""
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    with connect(url) as client:
        finding = client.finding(finding_id)
    script = [Line(), Line(finding.reproducer)] if finding.reproducer else []
    print_lines([*finding_lines(finding), *(Line(f"  {case}", "dim") for case in finding.cases), *script])


@group.command()
def accept(finding_id: FindingId, url: ServiceUrl, note: Annotated[str, typer.Option(help="Why it is meant.")]) -> None:
    """Accept a finding as an intended trade-off."""
    with connect(url) as client:
        _print([client.accept(finding_id, note)])


@group.command()
def reopen(finding_id: FindingId, url: ServiceUrl) -> None:
    """Take an acceptance back."""
    with connect(url) as client:
        _print([client.reopen(finding_id)])


@group.command()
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


@group.command()
def unmute(url: ServiceUrl, project: Project, ids: FindingIds = None, op: Op = None, kind: Kind = None) -> None:
    """Let findings alarm again."""
    with connect(url) as client:
        _print(client.mute(project, None, ids=ids or None, op=op, kind=kind.value if kind else None))


def finding_lines(finding: "TrackedFinding") -> "Iterator[Line]":
    from opgauge.reporting.text import Line

    until = f" until {finding.muted_until:%Y-%m-%d}" if finding.standing == "muted" else ""
    yield Line(f"{finding.id}  {finding.standing.replace('_', ' ')}{until}  {finding.summary}", "bold")
    if commit := finding.culprit_commit:
        yield Line(f"  culprit {commit.sha[:8]}  {commit.subject}")
    else:
        why = "bisecting" if finding.bisecting else finding.undecided
        yield Line(f"  in {finding.good[:8]}..{finding.bad[:8]}" + (f": {why}" if why else ""))
    if finding.doubt:
        yield Line(f"  not confirmed: {finding.doubt}")
    if finding.note:
        yield Line(f"  note: {finding.note}")
    if finding.fixed_by:
        fix = f"in {finding.fixed_after[:8]}.." if finding.fixed_after else "by "
        yield Line(f"  fixed {fix}{finding.fixed_by[:8]}")


def _print(found: "Iterable[TrackedFinding]") -> None:
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    print_lines([line for finding in found for line in finding_lines(finding)] or [Line("No finding matches.")])
