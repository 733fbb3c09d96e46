"""Runs jobs in a process apart from the worker, which may be another user's or lie in a container."""

import os
import pwd
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opgauge.api.protocol import Trouble
from opgauge.api.worker_protocol import Commits, Delivery
from opgauge.errors import OpgaugeError
from opgauge.records import Hardware
from opgauge_runner.revisions.commands import environment_without_secrets, kill_group
from opgauge_runner.worker.channel import Channel, Closed, Message
from opgauge_runner.worker.lease import Lease, LeaseEnded
from opgauge_runner.worker.outcomes import HandedBack, Measured, Outcome, TooLarge

# All that waits says so several times a second, but for git and the reference of a large case.
STALL_SECONDS = 1800.0
STOP_SECONDS = 8.0
_PASSED_ON = ("OPGAUGE_CACHE_DIR", "OPGAUGE_CACHE_GB", "OPGAUGE_PYTHON")


@dataclass(frozen=True)
class Confinement:
    wrapper: Sequence[str] = ()  # a command that runs the rest of its arguments
    fork_wrapper: Sequence[str] = ()  # for a fork's job, in its place
    user: str | None = None


class _Died(Exception):
    pass


class _JobProcess:
    def __init__(self, confinement: Confinement, *, untrusted: bool) -> None:
        wrapper = (untrusted and confinement.fork_wrapper) or confinement.wrapper
        # It may need an SSH agent to clone; builds and probes are kept from that in any case.
        variables = environment_without_secrets() if untrusted or wrapper or confinement.user else dict(os.environ)
        variables = {name: value for name, value in variables.items() if not name.startswith("OPGAUGE_")}
        variables |= {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        # -P keeps the current folder, which may be a repository under test, off the import path.
        command = [*wrapper, sys.executable, "-P", "-m", "opgauge_runner.worker"]
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
                **_as_user(confinement.user, variables),
            )
        except OSError as error:
            raise OpgaugeError(f"cannot start jobs with {shlex.join(command)}: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self.channel = Channel(self._process.stdout, self._process.stdin)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, kind: str, body: Any, serve: Callable[[Message | None], bool]) -> Message:
        """The first message that `serve` does not take. It is also called, with None, while there is none."""
        try:
            self.channel.send(kind, body)
            heard = time.monotonic()
            while time.monotonic() - heard < STALL_SECONDS:
                message = self.channel.receive(0.2)
                if not serve(message) and message:
                    return message
                heard = time.monotonic() if message else heard
        except Closed:
            raise _Died(f"the job's process ended with status {self.stop()}") from None
        self.stop()
        raise _Died(f"the job made no progress for {STALL_SECONDS:g} s")

    def judged_so_far(self) -> Delivery | None:
        """Ends the job, which has a few seconds to report."""
        try:
            self.channel.send("stop")
            deadline = time.monotonic() + STOP_SECONDS
            while message := self.channel.receive(max(deadline - time.monotonic(), 0)):
                if message.kind == "delivery":
                    return Delivery.model_validate_json(message.body["text"])
        except Closed:
            pass
        finally:
            self.stop()
        return None

    def stop(self) -> int | None:
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_SECONDS)
        if self.is_alive:
            kill_group(self._process.pid)
            with suppress(subprocess.TimeoutExpired):  # a process inside a hung driver does not even die
                self._process.wait(STOP_SECONDS)
        return self._process.returncode


def _as_user(name: str | None, variables: dict[str, str]) -> dict[str, Any]:
    if name is None:
        return {"env": variables}
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise OpgaugeError(f"there is no user {name!r} on this machine") from None
    own = {key: value for key, value in variables.items() if not key.startswith("XDG_")}
    return {
        "env": own | {"HOME": user.pw_dir, "USER": name, "LOGNAME": name},
        "user": user.pw_uid,
        "group": user.pw_gid,
        "extra_groups": os.getgrouplist(name, user.pw_gid),
        "cwd": "/",
    }


class JobRunner:
    """Keeps its process from one job to the next while they follow each other. A fork's job has one to itself."""

    def __init__(self, confinement: Confinement | None = None) -> None:
        self._confinement = confinement or Confinement()
        self._kept: _JobProcess | None = None
        self._exercise: dict[str, Any] | None = None  # how to try the device of the last job

    def describe(self, accelerator: str | None) -> Hardware:
        """The machine as jobs see it."""
        try:
            answer = self._trusted().ask("describe", accelerator, lambda message: False)
        except _Died as died:
            raise OpgaugeError(f"cannot run jobs: {died}; its output is above") from None
        if answer.kind == "refusal":
            raise OpgaugeError(answer.body)
        return Hardware.model_validate(answer.body)

    def measure(self, lease: Lease) -> Outcome:
        self._exercise = None
        process = _JobProcess(self._confinement, untrusted=True) if lease.job.untrusted else self._trusted()
        job = lease.job.model_dump(mode="json") | {"lease": "withheld"}
        try:
            answer = process.ask("measure", job, lambda message: self._serve(message, process.channel, lease))
        except _Died as died:
            trouble = self._hung_device(lease)
            return HandedBack(trouble.reason if trouble else str(died), trouble)
        except LeaseEnded:
            if (part := process.judged_so_far()) and part.report.cases:
                return Measured(part.report, part.evidence, None)
            raise
        except BaseException:
            process.stop()
            raise
        if lease.job.untrusted:
            process.stop()
        if answer.kind == "split":
            return TooLarge(answer.body)
        if answer.kind == "trouble":
            self._exercise, trouble = None, Trouble.model_validate(answer.body)
            return HandedBack(trouble.reason, trouble)
        if answer.body["may_have_hung"] and (trouble := self._hung_device(lease)):
            return HandedBack(trouble.reason, trouble)
        delivery = Delivery.model_validate_json(answer.body["text"])
        return Measured(delivery.report, delivery.evidence, delivery.artifacts)

    def reexamine(self, trouble: Trouble) -> Trouble | None:
        """What is left of the trouble."""
        try:
            return self._examine(self._exercise if trouble.device else None, lambda: None)
        except _Died:
            return trouble

    def rest(self) -> None:
        """Frees the process's memory, and lets the next one see packages that were upgraded meanwhile."""
        if self._kept:
            self._kept.stop()

    def _trusted(self) -> _JobProcess:
        if self._kept is None or not self._kept.is_alive:
            self._kept = _JobProcess(self._confinement, untrusted=False)
        return self._kept

    def _serve(self, message: Message | None, channel: Channel, lease: Lease) -> bool:
        lease.check()
        match message:
            case Message("progress", [stage, done, total]):
                lease.progress(stage, done, total)
            case Message("log", text):
                lease.log(text)
            case Message("exercise", exercise):
                self._exercise = self._exercise or exercise
            case Message("pin", commits):
                channel.send("commits", lease.pin(Commits.model_validate(commits)).model_dump())
            case Message("fetch", key):
                with lease.fetched_build(key) as archive:
                    channel.send("build", file=archive)
            case Message("share", key, archive):
                if archive:
                    with archive:
                        lease.share_build(key, archive)
            case _:
                return False
        return True

    def _hung_device(self, lease: Lease) -> Trouble | None:
        if self._exercise is None:
            return None
        lease.progress("Checking the device", 0, 0)
        try:
            return self._examine(self._exercise, lease.check)
        except _Died as died:
            return Trouble(device=self._exercise["device"], reason=f"its device could not be checked, as {died}")

    def _examine(self, exercise: dict[str, Any] | None, tick: Callable[[], None]) -> Trouble | None:
        def serve(message: Message | None) -> bool:
            tick()
            return not (message and message.kind == "trouble")

        process = self._trusted()
        try:
            answer = process.ask("examine", exercise, serve)
        finally:
            process.stop()
        return Trouble.model_validate(answer.body) if answer.body else None
