"""`opgauge projects`, `runs`, `hardware`, `tokens`, `export`, `backup` and `restore`."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.service_commands import DataFolder, ServiceUrl, connect, data_folder, print_log

if TYPE_CHECKING:
    from pydantic import BaseModel

projects = typer.Typer(no_args_is_help=True, help="Register repositories with a service.")
runs = typer.Typer(no_args_is_help=True, help="List, follow, cancel and retry a service's runs.")
hardware = typer.Typer(no_args_is_help=True, help="List, drain and revoke a service's workers.")
tokens = typer.Typer(no_args_is_help=True, help="Make, list and revoke a service's tokens.")

AsJson = Annotated[bool, typer.Option("--json", help="Print a JSON list.")]
Suite = Annotated[str | None, typer.Option(help="The suite file's path in the repository.")]
Packages = Annotated[list[str] | None, typer.Option("--package", help="What a pip: revision may name. Repeatable.")]
Public = Annotated[bool | None, typer.Option("--public/--private", help="Whether its runs can be read with no token.")]


class Scope(StrEnum):
    read = "read"
    submit = "submit"
    worker = "worker"
    admin = "admin"


@projects.command("add")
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


@projects.command("change")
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


@projects.command("list")
def list_projects(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the projects."""
    with connect(url) as client:
        _print(client.projects(), ("name", "public", "repository"), as_json=as_json)


@runs.command("list")
def list_runs(
    url: ServiceUrl,
    project: str | None = None,
    limit: Annotated[int, typer.Option(min=1)] = 20,
    as_json: AsJson = False,
) -> None:
    """List the newest runs."""
    columns = ("id", "project", "base", "head", "status", "verdict", "waiting")
    with connect(url) as client:
        _print(islice(client.runs(project), limit), columns, as_json=as_json)


@runs.command("log")
def show_log(
    run: int, url: ServiceUrl, follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it ends.")] = False
) -> None:
    """Print what a run's workers logged."""
    with connect(url) as client:
        print_log(client, run, follow=follow, err=False)


@runs.command("cancel")
def cancel_run(run: int, url: ServiceUrl) -> None:
    """End a run, and stop its workers' jobs."""
    with connect(url) as client:
        typer.echo(f"Run {run} is {client.cancel(run).status}.")


@runs.command("retry")
def retry_run(run: int, url: ServiceUrl) -> None:
    """Start a new run of the same commits."""
    with connect(url) as client:
        again = client.retry(run)
    typer.echo(f"Run {again.id} is {again.status}: {again.url}")


@hardware.command("list")
def list_hardware(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the workers."""
    columns = ("name", "state", "labels", "hardware.fingerprint", "hardware.accelerator", "runs", "trouble.reason")
    with connect(url) as client:
        _print(client.hardware(), columns, as_json=as_json)


@hardware.command()
def drain(name: str, url: ServiceUrl) -> None:
    """Let a worker finish its job and give it no other."""
    with connect(url) as client:
        typer.echo(f"{name} takes no more jobs, and is {client.change_worker(name, 'drain').state}.")


@hardware.command()
def resume(name: str, url: ServiceUrl) -> None:
    """Give jobs again to a worker that was drained or revoked."""
    with connect(url) as client:
        typer.echo(f"{name} may take jobs, and is {client.change_worker(name, 'resume').state}.")


@hardware.command()
def revoke(name: str, url: ServiceUrl) -> None:
    """Take a worker's job and name away, and its token unless that serves for anything else."""
    with connect(url) as client:
        typer.echo(f"{name} is {client.change_worker(name, 'revoke').state}.")


@tokens.command("create")
def create_token(name: str, url: ServiceUrl, scope: Annotated[list[Scope], typer.Option(help="Repeatable.")]) -> None:
    """Print a new token, this once."""
    with connect(url) as client:
        typer.echo(client.create_token(name, [each.value for each in scope]).token)


@tokens.command("list")
def list_tokens(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the tokens, less their secrets."""
    with connect(url) as client:
        _print(client.tokens(), ("id", "name", "scopes", "created_at", "revoked_at"), as_json=as_json)


@tokens.command("revoke")
def revoke_token(id: int, url: ServiceUrl) -> None:
    """End a token, with its sign-ins and leases."""
    with connect(url) as client:
        client.revoke_token(id)
    typer.echo(f"Token {id} is revoked.")


def export(
    file: Annotated[Path, typer.Argument(help="Its name ends in .csv or .parquet.")],
    url: ServiceUrl,
    project: Annotated[str, typer.Option()],
    run: Annotated[int | None, typer.Option(help="This run only.")] = None,
    op: Annotated[str | None, typer.Option(help="This op only.")] = None,
    case: Annotated[str | None, typer.Option(help="This case only.")] = None,
) -> None:
    """Write a project's results to a file, a row for each."""
    from opgauge.files import replacing

    if (suffix := file.suffix.lower()) not in (".csv", ".parquet"):
        raise OpgaugeError(f"{file} must end in .csv or .parquet")
    with connect(url) as client, replacing(file) as output:
        client.export(output, project, format="csv" if suffix == ".csv" else "parquet", run=run, op=op, case=case)


def backup(file: Annotated[Path, typer.Argument(help="The archive to write.")], data: DataFolder = None) -> None:
    """Copy a service's database into one file, also while it runs. The file holds the projects' secrets."""
    from opgauge_service.backups import back_up
    from opgauge_service.settings import read_settings

    counts = back_up(data_folder(data), read_settings(), file)
    typer.echo(f"Wrote {counts['runs']:,} runs with {counts['results']:,} results to {file}")


def restore(file: Annotated[Path, typer.Argument(help="What `backup` wrote.")], data: DataFolder = None) -> None:
    """Fill an empty database from a backup, which may be of SQLite or of PostgreSQL."""
    from opgauge_service.backups import restore_from
    from opgauge_service.settings import read_settings

    counts = restore_from(file, data_folder(data), read_settings())
    typer.echo(f"Restored {counts['runs']:,} runs with {counts['results']:,} results.")


def _absolute(repository: str) -> str:
    return str(Path(repository).resolve()) if Path(repository).is_dir() else repository


def _print(items: "Iterable[BaseModel]", columns: Sequence[str], *, as_json: bool) -> None:
    """A column is a field, or a path to one."""
    from functools import reduce

    from opgauge.reporting.text import Line
    from opgauge_cli.terminal import print_lines

    if as_json:
        typer.echo(f"[{','.join(item.model_dump_json() for item in items)}]")
        return
    rows = [[column.rpartition(".")[2].upper() for column in columns]]
    for item in items:
        values = (reduce(lambda owner, name: owner and getattr(owner, name), each.split("."), item) for each in columns)
        rows.append([_cell(value) for value in values])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    print_lines(Line("  ".join(map(str.ljust, row, widths)).rstrip(), "") for row in rows)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "-"
    return "-" if value is None else f"{value:%Y-%m-%d %H:%M}" if hasattr(value, "astimezone") else str(value)


def register(app: typer.Typer) -> None:
    for name, group in (("projects", projects), ("runs", runs), ("hardware", hardware), ("tokens", tokens)):
        app.add_typer(group, name=name)
    for command in (export, backup, restore):
        app.command()(command)
