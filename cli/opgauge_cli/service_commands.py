"""`opgauge serve`, `worker` and `submit`. Each imports what it needs itself, so that `--help` is instant."""

import os
import signal
import threading
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgauge.errors import OpgaugeError

if TYPE_CHECKING:
    from opgauge.client import Client

__all__ = ["serve", "submit", "worker"]

ServiceUrl = Annotated[str, typer.Option(help="The service's address, such as http://127.0.0.1:8000.")]


class Only(StrEnum):
    accuracy = "accuracy"
    latency = "latency"


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    data: Annotated[
        Path | None, typer.Option(help="The folder for the database.", show_default="the user's data folder")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Start no worker on this machine.")] = False,
) -> None:
    """Serve the API and the dashboard, with one worker on this machine."""
    from platformdirs import user_data_path

    from opgauge_cli.serving import running_service

    token = os.environ.get("OPGAUGE_TOKEN", "").strip() or None
    data = data or user_data_path("opgauge")
    with running_service(data=data, host=host, port=port, token=token, local_worker=not no_worker) as service:
        typer.echo(f"opgauge is serving at {service.url}")
        if service.new_token:
            typer.echo(f"The administrator's token, shown this once:\n  export OPGAUGE_TOKEN={service.new_token}")
        elif token is None:
            typer.echo("The administrator's token is as before. To replace it, start with a new one in OPGAUGE_TOKEN.")
        typer.echo(f"Dashboard (this link signs you in for the next 15 minutes):\n  {service.sign_in_url()}")
        service.wait()


def worker(
    url: ServiceUrl,
    name: Annotated[str, typer.Option(help="This machine's name; a run can ask for it.")],
    label: Annotated[list[str] | None, typer.Option(help="Another name that a run can ask for. Repeatable.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Wait for one job, do it and exit.")] = False,
    attached: Annotated[bool, typer.Option("--attached", hidden=True)] = False,  # as the child of `serve`
) -> None:
    """Register this machine with a service and measure its jobs."""
    import logging

    from pydantic import ValidationError

    from opgauge.worker_client import WorkerClient
    from opgauge.worker_protocol import Registration
    from opgauge_runner.hardware import describe_hardware
    from opgauge_runner.worker import work

    logging.basicConfig(format="%(asctime)s worker: %(message)s", datefmt="%X")
    logging.getLogger(work.__module__).setLevel(logging.WARNING if attached else logging.INFO)
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        if attached:
            _stop_when_input_closes()
        with WorkerClient(url, os.environ.get("OPGAUGE_TOKEN", "").strip() or None) as client:
            hardware = describe_hardware()
            try:
                registration = Registration(name=name, labels=label or [], hardware=hardware)
            except ValidationError as error:
                raise OpgaugeError(
                    f"{error.errors()[0]['input']!r} will not do as a name or label: "
                    "use up to 100 letters, digits and ._:=@+-, starting with a letter or digit"
                ) from None
            work(client, registration, once=once)
    except KeyboardInterrupt:
        pass  # the usual way for a worker to end; it has handed its job back


def submit(
    url: ServiceUrl,
    project: Annotated[str, typer.Option(help="A project registered with the service.")],
    head: Annotated[str, typer.Option(help="The revision to judge: a git ref or pip:REQUIREMENT.")],
    base: Annotated[str | None, typer.Option(help="The revision to compare it with.")] = None,
    hardware: Annotated[str | None, typer.Option(help="A worker's name or label.", show_default="any")] = None,
    only: Annotated[Only | None, typer.Option(help="Make one kind of check only.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print the report, and exit with its verdict.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the run, or with --wait the report, as JSON.")] = False,
) -> None:
    """Start a run on a service, as from CI."""
    with _client(url) as client:
        run = client.submit(project, head, base, hardware=hardware, checks=[only.value] if only else None)
        if not wait:
            typer.echo(run.model_dump_json() if as_json else f"Run {run.id} is {run.status}: {run.url}")
            return
        typer.echo(f"Waiting for run {run.id}: {run.url}", err=True)
        if client.wait(run.id).status == "cancelled":
            raise OpgaugeError(f"run {run.id} was cancelled")
        report = client.report(run.id)

    from opgauge_cli.terminal import print_report

    print_report(report, as_json=as_json)
    raise typer.Exit(report.exit_status)


def _client(url: str) -> "Client":
    from opgauge.client import Client

    if not (token := os.environ.get("OPGAUGE_TOKEN", "").strip()):
        raise OpgaugeError("set OPGAUGE_TOKEN to a token of the service; `opgauge serve` prints the first one")
    return Client(url, token)


def _stop_when_input_closes() -> None:
    lifeline = os.dup(0)
    with Path(os.devnull).open() as nothing:  # a build that read the pipe would hang
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def register(app: typer.Typer) -> None:
    for command in (serve, worker, submit):
        app.command()(command)
