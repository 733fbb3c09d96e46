"""The commands that set a project up to run by itself. Each imports what it needs, so that `--help` is instant."""

import secrets
from enum import StrEnum
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli import service_commands
from opgauge_cli.service_commands import ServiceUrl
from opgauge_cli.tracking_commands import Project


class Forge(StrEnum):
    github = "github"
    gitlab = "gitlab"
    gitea = "gitea"


_PUBLIC_APIS = {Forge.github: "https://api.github.com", Forge.gitlab: "https://gitlab.com/api/v4"}
_EVENTS = {
    Forge.github: "pushes, pull requests, merge groups",
    Forge.gitlab: "push, tag push, merge request",
    Forge.gitea: "push, delete, pull request, pull request synchronized",
}


def connect(
    forge: Annotated[Forge, typer.Argument(help="For Forgejo, gitea.")],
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
    with service_commands.connect(url) as client:
        if not client.change_project(project, forge=settings).has_webhook_secret or new_secret:
            client.change_project(project, webhook_secret=(secret := secrets.token_urlsafe(32)))
        typer.echo(f"{project} answers to {repository}. Give that repository this webhook:")
        typer.echo(f"  URL     {client.url}/api/v1/hooks/{forge.value}/{project}")
    typer.echo(f"  Secret  {secret or 'as before; --new-secret replaces it'}")
    typer.echo(f"  Events  {_EVENTS[forge]}")


def automate(
    url: ServiceUrl,
    project: Project,
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Values are YAML, as in 'branches=[main]'.")
    ] = None,
) -> None:
    """Show or change what a project does by itself: branches, bisection, the schedule, announcements."""
    import yaml

    from opgauge.api.findings import Automation
    from opgauge.names import unknown_name

    changes, defaults = {}, Automation().model_dump()
    for key, equals, text in (setting.partition("=") for setting in settings or ()):
        if key not in defaults or not equals:
            raise OpgaugeError(f"give {key}=VALUE" if key in defaults else unknown_name("setting", key, defaults))
        try:
            # All text, which the service converts, so that the tag 1.10 does not become 1.1.
            value = text if text.startswith(("*", "!")) else yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError:
            raise OpgaugeError(f"{key}: {text!r} is not YAML; in a list, quote what starts with * or !") from None
        is_single = isinstance(defaults[key], list) and isinstance(value, str)
        changes[key] = defaults[key] if value in (None, "null") else [value] if is_single else value
    with service_commands.connect(url) as client:
        current = client.automate(project, **changes).model_dump(mode="json")
    typer.echo(yaml.safe_dump(current, sort_keys=False, allow_unicode=True, default_flow_style=None), nl=False)


def register(app: typer.Typer) -> None:
    for command in (connect, automate):
        app.command()(command)
