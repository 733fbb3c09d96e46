"""`opgauge connect` and `approve`."""

import secrets
from enum import StrEnum
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import Project, ServiceUrl
from opgauge_cli.remote import connect


class ForgeChoice(StrEnum):
    github = "github"
    gitlab = "gitlab"
    gitea = "gitea"


_PUBLIC_APIS = {ForgeChoice.github: "https://api.github.com", ForgeChoice.gitlab: "https://gitlab.com/api/v4"}
_EVENTS = {
    ForgeChoice.github: "pushes, pull requests, merge groups",
    ForgeChoice.gitlab: "push, tag push, merge request, pipeline",
    ForgeChoice.gitea: "push, delete, pull request, pull request synchronized",
}


def connect_forge(
    forge: Annotated[ForgeChoice, typer.Argument(help="For Forgejo, gitea.")],
    repository: Annotated[str, typer.Argument(metavar="OWNER/NAME", help="The repository on the forge.")],
    url: ServiceUrl,
    project: Project,
    forge_token: Annotated[
        str,
        typer.Option(envvar="OPGAUGE_FORGE_TOKEN", prompt=True, hide_input=True, help="Posts statuses and comments."),
    ],
    api_url: Annotated[
        str | None, typer.Option(help="The API of a forge that you host.", show_default="github.com's or gitlab.com's")
    ] = None,
    new_secret: Annotated[bool, typer.Option("--new-secret", help="Replace the webhook's secret too.")] = False,
) -> None:
    """Have a project answer a forge's pushes and pull requests. Run it again to renew the forge's token."""
    if not (api_url := api_url or _PUBLIC_APIS.get(forge)):
        raise OpgaugeError("give the address of your Gitea or Forgejo, as in --api-url https://HOST/api/v1")
    settings = {"kind": forge.value, "api_url": api_url, "repository": repository, "token": forge_token.strip()}
    secret = None
    with connect(url) as client:
        if not client.change_project(project, forge=settings).has_webhook_secret or new_secret:
            client.change_project(project, webhook_secret=(secret := secrets.token_urlsafe(32)))
        typer.echo(f"{project} answers to {repository}. Give that repository this webhook:")
        typer.echo(f"  URL     {client.url}/api/v1/hooks/{forge.value}/{project}")
    typer.echo(f"  Secret  {secret or 'as before; --new-secret replaces it'}")
    typer.echo(f"  Events  {_EVENTS[forge]}")


def approve(
    url: ServiceUrl,
    approval_id: Annotated[
        int | None, typer.Argument(metavar="[ID]", help="With none, lists what waits or was declined.")
    ] = None,
    project: Annotated[str | None, typer.Option(help="List only this project's.")] = None,
    decline: Annotated[bool, typer.Option("--decline", help="Refuse it instead.")] = False,
) -> None:
    """Let a pull request from a fork run on the workers."""
    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    with connect(url) as client:
        decide = client.decline if decline else client.approve
        approvals = (
            [*client.approvals(project), *client.approvals(project, declined=True)]
            if approval_id is None
            else [decide(approval_id)]
        )
    lines = [
        Line(
            f"{each.id}  {each.state}  {each.project} #{each.pull_request} at {each.head[:12]}  "
            f"{each.author}: {each.title}"
        )
        for each in approvals
    ]
    print_lines(lines or [Line("No fork is waiting.")])
