"""`opgauge hardware`."""

import typer

from opgauge_cli.options import AsJson, ServiceUrl
from opgauge_cli.remote import connect, print_table

group = typer.Typer(name="hardware", no_args_is_help=True, help="List, drain and revoke a service's workers.")


@group.command("list")
def list_hardware(url: ServiceUrl, as_json: AsJson = False) -> None:
    """List the workers."""
    columns = ("name", "state", "labels", "hardware.fingerprint", "hardware.accelerator", "runs", "trouble.reason")
    with connect(url) as client:
        print_table(client.hardware(), columns, as_json=as_json)


@group.command()
def drain(name: str, url: ServiceUrl) -> None:
    """Let a worker finish its job and give it no other."""
    with connect(url) as client:
        typer.echo(f"{name} takes no more jobs, and is {client.change_worker(name, 'drain').state}.")


@group.command()
def resume(name: str, url: ServiceUrl) -> None:
    """Give jobs again to a worker that was drained or revoked."""
    with connect(url) as client:
        typer.echo(f"{name} may take jobs, and is {client.change_worker(name, 'resume').state}.")


@group.command()
def revoke(name: str, url: ServiceUrl) -> None:
    """Take a worker's job and name away, and its token unless that serves for anything else."""
    with connect(url) as client:
        typer.echo(f"{name} is {client.change_worker(name, 'revoke').state}.")
