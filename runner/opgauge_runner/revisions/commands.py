"""Running a repository's commands: with no secret in their environment, and no process left behind."""

import codecs
import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from opgauge.errors import OpgaugeError
from opgauge_runner.revisions.hooks import BuildHooks

_SECRET = re.compile(
    r"^OPGAUGE_|^DBOS_|^SSH_AUTH_SOCK$|DATABASE_URL|PASSWORD|PGPASS|SECRET|CREDENTIAL|(^|_)(TOKEN|JWT|PASS|APIKEY|KEY)($|_)",
    re.IGNORECASE,
)
_LOG_LINES = 30
# Told of its parent's death, this shell kills the whole group. The signal alone would spare the command's children.
_SUPERVISOR = ("/bin/sh", "-c", 'trap "kill -9 0" TERM; "$@" & wait $!', "opgauge")
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def environment_without_secrets() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _SECRET.search(name)}


def end_of(log: Path, lines: int = _LOG_LINES) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 8000))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _hear_of_parents_death() -> None:
    if sys.platform == "linux":
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def run_logged(
    what: str, command: Sequence[str], folder: Path, variables: Mapping[str, str], log: Path, hooks: BuildHooks
) -> None:
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*_SUPERVISOR, *command],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=_hear_of_parents_death,
        )
    try:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with log.open("rb") as written:
            while process.returncode is None:
                hooks.tick()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.25)
                if text := decoder.decode(written.read(1 << 20)):
                    hooks.log(text)
    finally:
        kill_group(process.pid)
        process.wait()
    if process.returncode:
        raise OpgaugeError(f"{what} failed with exit status {process.returncode}. Its log, {log}, ends:\n{end_of(log)}")
