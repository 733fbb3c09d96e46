"""Runs the API, the dashboard and a local worker for as long as a `with` block lasts."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlencode

import uvicorn
from fastapi import FastAPI

from opgauge.errors import OpgaugeError
from opgauge_dashboards import add_dashboard
from opgauge_service.app import create_app
from opgauge_service.service import Service, open_service
from opgauge_service.settings import read_settings
from opgauge_service.store import sessions, tokens, workers
from opgauge_service.store.models import now

__all__ = ["RunningService", "running_service"]

STOP_SECONDS = 10
MAX_RESTART_SECONDS = 60
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger(__name__)


class Terminated(SystemExit):
    """SIGTERM, raised so that `with` blocks unwind."""


class RunningService:
    def __init__(self, service: Service, url: str, *, administrator_id: int, new_token: str | None) -> None:
        self.url = url
        self.new_token = new_token  # the administrator's, where this start had to make one
        self._service = service
        self._administrator_id = administrator_id

    def sign_in_url(self, page: str = "/") -> str:
        """An address that opens the page without asking for a token. It works once, within 15 minutes."""
        with self._service.database.writing() as session:
            code = sessions.issue(session, "link", self._administrator_id, now=now())
        return f"{self.url}/sign-in/{code}" + ("" if page == "/" else f"?{urlencode({'next': page})}")

    def wait(self) -> None:
        """Returns at SIGINT or SIGTERM."""
        with suppress(KeyboardInterrupt, Terminated):
            while True:
                time.sleep(1)  # a signal that the kernel hands to another thread is noticed only on waking


@contextmanager
def running_service(
    *, data: Path, host: str = "127.0.0.1", port: int = 0, token: str | None, local_worker: bool = True
) -> Iterator[RunningService]:
    """`token` is the administrator's. With None the one from an earlier start holds, or a new one is made."""
    settings = read_settings()
    with ExitStack() as stack:
        stack.enter_context(_signals_as_exceptions())
        listener = stack.enter_context(_listen(host, port))
        service = stack.enter_context(open_service(data, settings))
        worker_role = workers.OWN_WORKER + service.replica
        with service.database.writing() as session:
            tokens.retire_own_worker(session, worker_role)
            administrator, new_token = tokens.settle_administrator(session, token)
            if settings.worker_token:
                tokens.settle_workers(session, settings.worker_token)
        app = create_app(service)
        add_dashboard(app)
        stack.enter_context(_serving(app, listener))
        stack.callback(service.database.wakeups.close)  # or the server would wait for requests that are held open
        url = _url_of(listener)
        if local_worker:
            stack.enter_context(_local_worker(service, url, role=worker_role))
        yield RunningService(service, url, administrator_id=administrator.id, new_token=new_token)


@contextmanager
def _signals_as_exceptions() -> Iterator[None]:
    def terminate(number: int, frame: object) -> None:
        raise Terminated(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            # SIGINT too: a shell starts its background commands with that one ignored.
            for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, terminate)):
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OpgaugeError(f"cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit this. Without it each reply waits 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = LOOPBACK_OF.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def _serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    # No access log: it would hold the codes of sign-in links.
    # A connection outlives the 5 s for which clients keep theirs, or one could be closed as a request sets out on it.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, timeout_graceful_shutdown=STOP_SECONDS, timeout_keep_alive=75
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    thread.start()
    try:
        while not server.started:
            thread.join(0.01)
            if not thread.is_alive():
                raise OpgaugeError("the HTTP server did not start; the cause is printed above")
        yield
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def _local_worker(service: Service, url: str, *, role: str) -> Iterator[None]:
    name = f"local-{service.replica}"
    with service.database.writing() as session:
        _, token = tokens.issue(session, name, ["worker"], role=role)
    # -P keeps the current folder, which may be a repository under test, off the import path.
    command = [sys.executable, "-P", "-m", "opgauge_cli", "worker", "--url", url, "--name", name]
    command += ["--label", "local", "--attached"]
    environment = {key: value for key, value in os.environ.items() if not _is_secret_setting(key)}
    stop = threading.Event()
    thread = threading.Thread(
        target=_keep_running, args=(command, environment | {"OPGAUGE_TOKEN": token}, stop), name="worker", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        with service.database.writing() as session:
            tokens.retire_own_worker(session, role)


def _is_secret_setting(variable: str) -> bool:
    return variable.upper().startswith(
        ("OPGAUGE_DATABASE_URL", "OPGAUGE_WORKER_TOKEN", "OPGAUGE_OIDC_", "PGPASS", "PGSERVICE", "PGSSL", "DBOS_")
    )


def _keep_running(command: list[str], environment: dict[str, str], stop: threading.Event) -> None:
    """Starts the worker again whenever it dies, as when a job ran the machine out of memory."""
    pause = 0.0
    while not stop.wait(pause):
        started = time.monotonic()
        # The worker ends when its standard input closes, so not even `kill -9` of the service leaves it behind.
        # In a session of its own it misses the terminal's Ctrl-C, and is stopped while the API still answers.
        with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, start_new_session=True) as worker:
            while worker.poll() is None and not stop.wait(1):
                pass
            worker.terminate()
            try:
                worker.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                worker.kill()
        if not stop.is_set():
            ran_well = time.monotonic() - started > MAX_RESTART_SECONDS
            pause = 1 if ran_well else min(2 * pause or 1, MAX_RESTART_SECONDS)
            log.warning("the local worker ended with status %s; starting it again in %g s", worker.returncode, pause)
