"""`opgauge worker`."""

import math
import os
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from opgauge.errors import OpgaugeError
from opgauge_cli.logs import start_logging
from opgauge_cli.options import Python, ServiceUrl, use_python
from opgauge_cli.remote import service_token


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
    python: Python = None,
) -> None:
    """Register this machine with a service and measure its jobs."""
    import shlex

    from pydantic import ValidationError

    from opgauge.api.worker_client import WorkerClient
    from opgauge.api.worker_protocol import Registration
    from opgauge_runner.worker import work
    from opgauge_runner.worker.devices import devices_of_machine
    from opgauge_runner.worker.executor import Confinement, JobRunner
    from opgauge_runner.worker.privacy import hide_own_memory

    hide_own_memory()
    use_python(python)
    start_logging("warning" if attached else "info")
    try:
        executor = JobRunner(Confinement(shlex.split(wrapper), shlex.split(fork_wrapper), user))
    except ValueError as error:
        raise OpgaugeError(f"cannot read the wrapper's command: {error}") from None
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        if attached:
            _stop_when_input_closes()
        with WorkerClient(url, service_token()) as client:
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


def _stop_when_input_closes() -> None:
    lifeline = os.dup(0)
    with Path(os.devnull).open() as nothing:  # a build that read the pipe would hang
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
