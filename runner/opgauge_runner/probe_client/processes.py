"""Probe processes: the parent that has imported the framework, and the children forked from it."""

import fcntl
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from opgauge.calls.results import Failure
from opgauge.errors import OpgaugeError
from opgauge.records import Fault
from opgauge_runner.probe import messages, wire
from opgauge_runner.probe_client.activity import BusyClock, descendants
from opgauge_runner.probe_client.parent_processes import Launch, spares
from opgauge_runner.revisions.commands import end_of, kill_group
from opgauge_runner.revisions.environments import Environment

_POLL_SECONDS = 0.05
_IMPORT_SECONDS = 600
_LOG_BYTES = 1 << 22
_SOCKET_BYTES = 4 << 20
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
                     "PJRT_NPROC", "TVM_NUM_THREADS")  # fmt: skip
# What to install where a backend cannot import a module.
_PACKAGES = {
    **dict.fromkeys(("jax", "jaxlib"), "jax"),
    **dict.fromkeys(("onnx", "onnxruntime"), "onnx onnxruntime"),
    **dict.fromkeys(("tvm", "tvm_ffi"), "apache-tvm"),
    "paddle": "paddlepaddle",
    "torch": "torch",
}


class ProbeFailed(Exception):
    """A request has no answer. After a crash or a timeout the process is gone."""

    def __init__(self, failure: Failure, *, was_busy: bool = False, is_out_of_memory: bool = False) -> None:
        super().__init__(failure.detail)
        self.failure, self.kind, self.detail = failure, failure.kind, failure.detail
        self.was_busy = was_busy  # it used up the allowance for compiling
        self.is_out_of_memory = is_out_of_memory

    @property
    def fault(self) -> Fault:
        return self.kind if self.kind in ("crash", "timeout") else "exception"


class Parent:
    """Starts at once and imports in the background; `fork` waits for it."""

    def __init__(self, environment: Environment, framework: str, threads: int, tick: Callable[[], None]) -> None:
        self.tick = tick
        self._framework, self._is_answering = framework, False
        variables = environment.variables() | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        self._os = spares.take(Launch(str(environment.python), framework, variables))
        self._control, self.scratch = self._os.control, self._os.scratch
        self._control.settimeout(_POLL_SECONDS)

    @property
    def pid(self) -> int:
        return self._os.process.pid

    @property
    def import_seconds(self) -> float:
        return self._os.import_seconds

    def fork(self, channel: socket.socket, log: int, device: str | None) -> int:
        spares.dismiss()
        self._catch_up(ticks=True)
        # Where the device cannot be used after a fork, the child starts over with the parent's command.
        self._is_answering = True
        self._request(messages.Fork(device, self._os.command), [channel.fileno(), log])
        pid, self._is_answering = int(self._reply(ticks=False)), False
        return pid

    def _catch_up(self, *, ticks: bool) -> None:
        while self._os.replies_owed:
            self._reply(ticks=ticks)
            self._os.replies_owed -= 1
            self._os.import_seconds = sum(psutil.Process(self.pid).cpu_times()[:2])

    def preload(self, modules: Sequence[str]) -> None:
        """Imports, in the background, what each child would otherwise import for itself."""
        self._request(messages.Preload(modules))
        self._os.replies_owed += 1

    def _request(self, message: object, descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self._control, [b"."], descriptors)
        wire.send(self._control, message)

    def reap(self, pid: int) -> int:
        """The child's exit status, or minus the signal that ended it."""
        self._catch_up(ticks=False)
        self._is_answering = True
        self._request(messages.Reap(pid))
        status, self._is_answering = int(wire.receive(self._control)), False
        return status

    def close(self) -> None:
        self._os.close()

    def release(self) -> None:
        """At the end of a job. A parent that has run nothing of the revision's is as good as new, if it is idle."""
        if self._is_answering or self._os.process.poll() is not None or descendants(self.pid):
            self.close()
        else:
            spares.give_back(self._os)

    def _reply(self, *, ticks: bool = True) -> Any:
        deadline = time.monotonic() + _IMPORT_SECONDS

        def waiting() -> None:
            if ticks:
                self.tick()
            if time.monotonic() > deadline:
                raise EOFError

        try:
            reply = wire.receive(self._control, waiting)
        except EOFError:
            raise OpgaugeError(f"{self._framework} could not be started:\n{end_of(self._os.log, 12)}") from None
        if isinstance(reply, messages.MissingModule):
            raise OpgaugeError(_missing_module(self._framework, reply.name))
        return reply


class ProbeAsParent(Parent):
    """A probe that has imported a revision's code, so that those forked from it need not."""

    def __init__(self, probe: "Probe") -> None:
        self._probe, self._control = probe, probe._channel
        self.tick, self.scratch = probe._parent.tick, probe._parent.scratch

    @property
    def pid(self) -> int:
        return self._probe.pid

    @property
    def is_alive(self) -> bool:
        return self._probe.alive and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE

    def fork(self, channel: socket.socket, log: int, device: str | None) -> int:
        self._request(messages.Fork(None, ()), [channel.fileno(), log])
        return int(wire.receive(self._control))

    def _catch_up(self, *, ticks: bool) -> None:
        pass

    def close(self) -> None:
        self._probe.close()


def _missing_module(framework: str, module: str) -> str:
    problem = f"the framework {framework} needs the module {module}, which is not installed"
    if module not in _PACKAGES:
        return problem
    return f"{problem}. Run 'pip install {_PACKAGES[module]}', or name that under the suite's 'requirements'"


class Probe:
    """One process. It is no longer `alive` after a crash, a hang, or a reply whose error has spoilt its device."""

    def __init__(self, parent: Parent, memory_limit: int, device: str | None = None) -> None:
        self._parent, self._memory_limit = parent, memory_limit
        self._channel, theirs = socket.socketpair()
        for end in (self._channel, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        log, name = tempfile.mkstemp(dir=parent.scratch.name)
        self._log = Path(name)
        fcntl.fcntl(log, fcntl.F_SETFL, os.O_APPEND)  # so that it can be emptied while it is written
        try:
            self.pid = parent.fork(theirs, log, device)
        finally:
            theirs.close()
            os.close(log)
        self._channel.settimeout(_POLL_SECONDS)
        self.alive, self._looked_at = True, 0.0
        self.on_import: Callable[[dict[str, str]], None] = lambda files: None  # gets those of new modules, by name
        self.compiled: set[str] = set()  # the signatures that it has been called with

    def send(self, request: object) -> None:
        self.send_encoded(wire.encode(request))

    def send_encoded(self, chunks: wire.Encoded) -> None:
        deadline = time.monotonic() + _IMPORT_SECONDS
        for chunk in chunks:
            view = memoryview(chunk)
            while view and self.alive and time.monotonic() < deadline:
                try:
                    view = view[self._channel.send(view) :]
                except TimeoutError:
                    self._tick()
                except ConnectionError:
                    return  # `receive` says what became of it

    def _tick(self) -> None:
        try:
            self._parent.tick()
        except BaseException:
            self.close()  # its reply would be taken for that of the next request
            raise

    def _is_flooding(self) -> bool:
        is_full = self._log.stat().st_size > _LOG_BYTES
        if is_full:
            os.truncate(self._log, 0)
        return is_full

    def receive(self, timeout: float, compiling: float = 0) -> Any:
        """The earliest open request's answer. For up to `compiling` seconds, the `timeout` counts from when the CPU
        was last busy.
        """
        if not self.alive:
            raise ProbeFailed(Failure("crash", "an earlier call left the process unusable"))
        started, floods = time.monotonic(), 0
        # The parent's whole family, since this probe may be waiting for the other side to build what both need.
        busy = BusyClock(self._parent.pid)

        def waiting() -> None:
            nonlocal floods
            self._tick()
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE:  # a child of the kernel may still hold the socket
                raise EOFError
            if process.memory_info().rss > self._memory_limit:
                self.close()
                detail = f"used more than {self._memory_limit / 1e9:.3g} GB of memory"
                raise ProbeFailed(Failure("crash", detail), is_out_of_memory=True)
            floods += self._is_flooding()
            excused = min(busy.seconds(), compiling) if compiling and floods < 2 else 0  # printing is no compiling
            if time.monotonic() - started > timeout + excused:
                for child in descendants(self.pid):  # ninja gives each compiler a process group of its own
                    with suppress(psutil.Error):
                        child.kill()
                self.close()
                was_busy = 0 < compiling <= excused
                more = f", and {compiling:.3g} s more in which it might have been compiling" if was_busy else ""
                raise ProbeFailed(Failure("timeout", f"no answer within {timeout:.3g} s{more}"), was_busy=was_busy)

        try:
            reply: messages.ProbeReply = wire.receive(self._channel, waiting)
        except (EOFError, ValueError, MemoryError):  # the last two: it wrote over its own message
            last_words = end_of(self._log, 1)[-200:]
            status = self.close()
            cause = f"exited with status {status}" if status >= 0 else f"killed by {signal.Signals(-status).name}"
            raise ProbeFailed(Failure("crash", f"{cause}: {last_words}" if last_words else cause)) from None
        if time.monotonic() - self._looked_at > _POLL_SECONDS:  # many short calls may print as much as one long one
            self._is_flooding()
            self._looked_at = time.monotonic()
        if reply.device_lost:
            self.close()
        if reply.loaded:
            self.on_import(reply.loaded)
        if isinstance(reply.answer, Failure):
            raise ProbeFailed(reply.answer)
        return reply.answer

    def close(self) -> int:
        if not self.alive:
            return 0
        self.alive = False
        kill_group(self.pid)
        self._channel.close()
        self._log.unlink(missing_ok=True)
        try:
            return self._parent.reap(self.pid)
        except (EOFError, OSError):
            return -signal.SIGKILL
