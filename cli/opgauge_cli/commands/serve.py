"""`opgauge serve`."""

import os
from typing import Annotated

import typer

from opgauge_cli.logs import start_logging
from opgauge_cli.options import DataFolder, Python, data_folder, use_python


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    data: DataFolder = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Start no worker on this machine.")] = False,
    python: Python = None,
) -> None:
    """Serve the API and the dashboard, with one worker on this machine."""
    from opgauge_cli.serving import running_service

    use_python(python)
    token = os.environ.get("OPGAUGE_TOKEN", "").strip() or None
    data = data_folder(data)
    start_logging("warning")
    with running_service(data=data, host=host, port=port, token=token, local_worker=not no_worker) as service:
        typer.echo(f"opgauge is serving at {service.url}")
        if service.new_token:
            typer.echo(f"The administrator's token, shown this once:\n  export OPGAUGE_TOKEN={service.new_token}")
        elif token is None:
            typer.echo("The administrator's token is as before. To replace it, start with a new one in OPGAUGE_TOKEN.")
        if os.environ.get("OPGAUGE_LOG_FORMAT") != "json":  # a log collector is no place for such a link
            typer.echo(f"Dashboard (this link signs you in once, within 15 minutes):\n  {service.sign_in_url()}")
        service.wait()
