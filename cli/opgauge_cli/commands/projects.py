"""`opgauge projects` and `automate`."""

from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.options import AsJson, Project, ServiceUrl
from opgauge_cli.remote import connect, print_table

group = typer.Typer(name="projects", no_args_is_help=True, help="Register repositories with a service.")
Suite = Annotated[str | None, typer.Option(help="The suite file's path in the repository.")]
Packages = Annotated[list[str] | None, typer.Option("--package", help="What a pip: revision may name. Repeatable.")]
Public = Annotated[bool | None, typer.Option("--public/--private", help="Whether its runs can be read with no token.")]


@group.command("add")
def add_project(
    name: str,
    repository: Annotated[str, typer.Argument(help="A git URL, or a path that the workers can read.")],
    url: ServiceUrl,
    suite: Suite = None,
    packages: Packages = None,
    public: Public = None,
) -> None:
    """Register a repository."""
    with connect(url) as client:
        client.create_project(name, _absolute(repository), suite=suite, packages=packages or (), public=bool(public))
    typer.echo(f"Added {name}. Try: opgauge submit --url {url} --project {name} --base HEAD~1 --head HEAD --wait")


@group.command("change")
def change_project(
    name: str,
    url: ServiceUrl,
    repository: str | None = None,
    suite: Suite = None,
    packages: Packages = None,
    public: Public = None,
) -> None:
    """Change what is given, and leave the rest."""
    changes = {
        "repository": repository and _absolute(repository),
        "suite": suite,
        "packages": packages,
        "public": public,
    }
    with connect(url) as client:
        client.change_project(name, **{key: value for key, value in changes.items() if value is not None})
    typer.echo(f"Changed {name}.")


@group.command("rename")
def rename_project(name: str, new_name: str, url: ServiceUrl) -> None:
    """Give a project another name. It keeps its runs, findings and history."""
    with connect(url) as client:
        project = client.rename_project(name, new_name)
    typer.echo(f"Renamed {name} to {new_name}.")
    if project.forge:
        typer.echo(f"Its commit status is now opgauge/{new_name}; change the forge's required checks to match.")


@group.command("remove")
def remove_project(
    name: str,
    url: ServiceUrl,
    confirm: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name again, so that it is not asked for.")
    ] = None,
) -> None:
    """Remove a project with all its runs, results, findings and history."""
    with connect(url) as client:
        client.health(name)  # an unknown name is refused before the question
        if confirm is None:
            confirm = typer.prompt(f"This removes {name} and all that it holds, for good. Type its name to go on")
        if confirm.strip() != name:
            raise OpgaugeError(f"{confirm!r} is not {name!r}; nothing was removed")
        client.remove_project(name)
    typer.echo(f"Removed {name}.")


@group.command("list")
def list_projects(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the projects."""
    with connect(url) as client:
        print_table(client.projects(), ("name", "public", "repository"), as_json=as_json)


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
    with connect(url) as client:
        current = client.automate(project, **changes).model_dump(mode="json")
    typer.echo(yaml.safe_dump(current, sort_keys=False, allow_unicode=True, default_flow_style=None), nl=False)


def _absolute(repository: str) -> str:
    return str(Path(repository).resolve()) if Path(repository).is_dir() else repository
