"""`opgauge tokens`."""

from enum import StrEnum
from typing import Annotated

import typer

from opgauge_cli.options import AsJson, ServiceUrl
from opgauge_cli.remote import connect, print_table

group = typer.Typer(name="tokens", no_args_is_help=True, help="Make, list and revoke a service's tokens.")


class Scope(StrEnum):
    read = "read"
    submit = "submit"
    worker = "worker"
    admin = "admin"


@group.command("create")
def create_token(name: str, url: ServiceUrl, scope: Annotated[list[Scope], typer.Option(help="Repeatable.")]) -> None:
    """Print a new token, this once."""
    with connect(url) as client:
        typer.echo(client.create_token(name, [each.value for each in scope]).token)


@group.command("list")
def list_tokens(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the tokens, less their secrets."""
    with connect(url) as client:
        print_table(client.tokens(), ("id", "name", "scopes", "created_at", "revoked_at"), as_json=as_json)


@group.command("revoke")
def revoke_token(id: int, url: ServiceUrl) -> None:
    """End a token, with its sign-ins and leases."""
    with connect(url) as client:
        client.revoke_token(id)
    typer.echo(f"Token {id} is revoked.")
