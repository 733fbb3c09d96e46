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
    from opgauge.records import Check

__all__ = ["serve", "submit", "worker"]

ServiceUrl = Annotated[
    str, typer.Option(envvar="OPGAUGE_URL", help="The service's address, such as http://127.0.0.1:8000.")
]
DataFolder = Annotated[
    Path | None, typer.Option(help="The service's folder, with its database.", show_default="the user's data folder")
]
# How long `submit` tries to reach a service that is being restarted.
SUBMIT_SECONDS = 5


class Only(StrEnum):
    accuracy = "accuracy"
    latency = "latency"


class Priority(StrEnum):
    pull_request = "pull_request"
    push = "push"
    bisection = "bisection"
    schedule = "schedule"


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 8000,
    data: DataFolder = None,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Start no worker on this machine.")] = False,
) -> None:
    """Serve the API and the dashboard, with one worker on this machine."""
    from opgauge_cli.serving import running_service

    token = os.environ.get("OPGAUGE_TOKEN", "").strip() or None
    data = data_folder(data)
    _start_logging("warning")
    with running_service(data=data, host=host, port=port, token=token, local_worker=not no_worker) as service:
        typer.echo(f"opgauge is serving at {service.url}")
        if service.new_token:
            typer.echo(f"The administrator's token, shown this once:\n  export OPGAUGE_TOKEN={service.new_token}")
        elif token is None:
            typer.echo("The administrator's token is as before. To replace it, start with a new one in OPGAUGE_TOKEN.")
        if os.environ.get("OPGAUGE_LOG_FORMAT") != "json":  # a log collector is no place for such a link
            typer.echo(f"Dashboard (this link signs you in for the next 15 minutes):\n  {service.sign_in_url()}")
        service.wait()


def worker(
    url: ServiceUrl,
    name: Annotated[str, typer.Option(help="This machine's name; a run can ask for it.")],
    label: Annotated[list[str] | None, typer.Option(help="Another name that a run can ask for. Repeatable.")] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(help="An accelerator, as in 'npu:0=Ascend 910B'. Repeatable.", show_default="the NVIDIA GPUs"),
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Wait for one job, do it and exit.")] = False,
    max_idle: Annotated[float | None, typer.Option(min=0, help="Exit after this many seconds with no job.")] = None,
    forks: Annotated[bool, typer.Option(help="Whether to take the jobs of approved forks.")] = True,
    user: Annotated[str | None, typer.Option(help="Run jobs as this user; needs root.")] = None,
    wrapper: Annotated[str, typer.Option(help="Run jobs through this command, such as bwrap or sudo.")] = "",
    fork_wrapper: Annotated[str, typer.Option(help="Run a fork's jobs through this command instead.")] = "",
    pulse: Annotated[Path | None, typer.Option(help="Touch this file whenever the service answers.")] = None,
    attached: Annotated[bool, typer.Option("--attached", hidden=True)] = False,  # as the child of `serve`
) -> None:
    """Register this machine with a service and measure its jobs."""
    import math
    import shlex

    from pydantic import ValidationError

    from opgauge.api.worker_client import WorkerClient
    from opgauge.api.worker_protocol import Registration
    from opgauge_runner.worker import work
    from opgauge_runner.worker.devices import devices_of_machine
    from opgauge_runner.worker.executor import Confinement, Executor
    from opgauge_runner.worker.privacy import hide_own_memory

    hide_own_memory()
    _start_logging("warning" if attached else "info")
    try:
        executor = Executor(Confinement(shlex.split(wrapper), shlex.split(fork_wrapper), user))
    except ValueError as error:
        raise OpgaugeError(f"cannot read the wrapper's command: {error}") from None
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        if attached:
            _stop_when_input_closes()
        with WorkerClient(url, _token()) as client:
            if pulse:
                client.touch_at_each_answer(pulse)
            try:
                devices = devices_of_machine(device or ())
                hardware = executor.describe(next((each.model or each.name for each in devices[1:]), None))
                registration = Registration(
                    name=name, labels=label or [], hardware=hardware, devices=devices, takes_forks=forks
                )
            except ValidationError as error:
                raise OpgaugeError(
                    f"{error.errors()[0]['input']!r} will not do as a name, label or device: "
                    "use up to 100 letters, digits and ._:=@+-, starting with a letter or digit"
                ) from None
            work(client, registration, executor, once=once, max_idle=math.inf if max_idle is None else max_idle)
    except KeyboardInterrupt:
        pass  # the usual way for a worker to end; it has handed its job back


def submit(
    url: ServiceUrl,
    project: Annotated[str, typer.Option(help="A project registered with the service.")],
    head: Annotated[str, typer.Option(help="The revision to judge: a git ref or pip:REQUIREMENT.")],
    base: Annotated[str | None, typer.Option(help="The revision to compare it with.")] = None,
    hardware: Annotated[
        list[str] | None, typer.Option(help="A worker's name or label. Repeat it for several.", show_default="any")
    ] = None,
    only: Annotated[Only | None, typer.Option(help="Make one kind of check only.")] = None,
    priority: Annotated[Priority, typer.Option(help="Its place in the queue, in this order.")] = Priority.push,
    shards: Annotated[
        int | None, typer.Option(help="Split it over this many like workers.", show_default="by its size")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print the report, and exit with its verdict.")] = False,
    follow: Annotated[bool, typer.Option("--follow", help="As --wait, with the workers' log meanwhile.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the run as JSON, or with --wait each report on a line.")
    ] = False,
) -> None:
    """Start a run on a service, as from CI."""
    import time
    import uuid

    from opgauge.client import Unreachable

    key, deadline = str(uuid.uuid4()), time.monotonic() + SUBMIT_SECONDS
    with connect(url) as client:
        while True:
            try:
                checks: list[Check] | None = [only.value] if only else None
                run = client.submit(
                    project, head, base, hardware=hardware, checks=checks, priority=priority.value, shards=shards,
                    idempotency_key=key,
                )  # fmt: skip
                break
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)
        if run.waiting and "no worker" in run.waiting:
            typer.echo(f"For now, {run.waiting}.", err=True)
        if not (wait or follow):
            typer.echo(run.model_dump_json() if as_json else f"Run {run.id} is {run.status}: {run.url}")
            return
        typer.echo(f"Waiting for run {run.id}: {run.url}", err=True)
        if follow:
            print_log(client, run.id, follow=True, err=True)
        if (run := client.wait(run.id)).status == "cancelled":
            raise OpgaugeError(f"run {run.id} was cancelled")
        reports = {each.hardware: client.report(run.id, hardware=each.hardware) for each in run.reports}

    from opgauge_cli.terminal import print_report

    for name, report in reports.items():
        if len(reports) > 1 and not as_json:
            typer.echo(f"\nOn {name}:")
        print_report(report, as_json=as_json)
    raise typer.Exit(max(report.exit_status for report in reports.values()))


def connect(url: str) -> "Client":
    from opgauge.client import Client

    return Client(url, _token())


def data_folder(given: Path | None) -> Path:
    from platformdirs import user_data_path

    return given or user_data_path("opgauge")


def print_log(client: "Client", run: int, *, follow: bool, err: bool) -> None:
    import re

    job = None
    for piece in client.log(run, follow=follow):
        if job not in (None, piece.job):
            typer.echo(f"--- job {piece.job}", err=err)
        job = piece.job
        # A build's output must not steer the terminal.
        typer.echo(re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", piece.text), nl=False, err=err)


def _token() -> str:
    if not (token := os.environ.get("OPGAUGE_TOKEN", "").strip()):
        raise OpgaugeError("set OPGAUGE_TOKEN to a token of the service; `opgauge serve` prints the first one")
    return token


def _start_logging(level: str) -> None:
    from opgauge_cli.logs import log_to_stderr

    format = os.environ.get("OPGAUGE_LOG_FORMAT") or "text"
    log_to_stderr(format, os.environ.get("OPGAUGE_LOG_LEVEL") or ("info" if format == "json" else level))


def _stop_when_input_closes() -> None:
    lifeline = os.dup(0)
    with Path(os.devnull).open() as nothing:  # a build that read the pipe would hang
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def register(app: typer.Typer) -> None:
    from opgauge_cli import admin_commands  # it builds on this module

    for command in (serve, worker, submit):
        app.command()(command)
    admin_commands.register(app)
