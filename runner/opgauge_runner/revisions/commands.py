"""Running a repository's commands: with no secret in their environment, and no process left behind."""

import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge_runner.probe.system import die_with_parent

_SECRET = re.compile(
    r"^OPGAUGE_|^DBOS_|^SSH_AUTH_SOCK$|DATABASE_URL|PASSWORD|SECRET|CREDENTIAL|(^|_)(TOKEN|JWT|PASS|APIKEY|KEY)($|_)",
    re.IGNORECASE,
)
_LOG_LINES = 30


def environment_without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _SECRET.search(name)}


def end_of(log: Path, lines: int = _LOG_LINES) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8000))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def run_logged(
    what: str, command: Sequence[str], folder: Path, variables: Mapping[str, str], log: Path, tick: Callable[[], None]
) -> None:
    """`tick` is called while it runs, and may raise to end it."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
    try:
        while process.returncode is None:
            tick()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    finally:
        kill_group(process.pid)
        process.wait()
    if process.returncode:
        raise OpgaugeError(f"{what} failed with exit status {process.returncode}. Its log, {log}, ends:\n{end_of(log)}")
