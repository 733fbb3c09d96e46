"""Forking a probe for each request, from a process that has done the slow imports."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import traceback
from collections.abc import Callable, Sequence

from opgauge_runner.probe import loaded, messages, system, wire
from opgauge_runner.probe.backends.base import Backend

Serve = Callable[[socket.socket], None]


def serve_forks(control: socket.socket, backend: type[Backend], serve: Serve) -> None:
    gc.freeze()  # frozen objects are not copied into each child
    while True:
        marker, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not marker:
            return
        request, answer = wire.receive(control), None
        if isinstance(request, messages.Fork):
            loaded.look()
            answer = _fork(control, descriptors, backend, request, serve)
        elif isinstance(request, messages.Reap):
            answer = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
        else:
            _preload(request.modules)
        wire.send(control, answer)


def _preload(names: Sequence[str]) -> None:
    for name in names:
        with contextlib.suppress(ImportError):  # the child that needs it will say so
            importlib.import_module(name)
    gc.freeze()


def _fork(
    control: socket.socket, descriptors: list[int], backend: type[Backend], request: messages.Fork, serve: Serve
) -> int:
    channel, log = descriptors
    if pid := os.fork():
        with contextlib.suppress(PermissionError):  # it has done so itself, and started over already
            os.setpgid(pid, pid)
        os.close(channel)
        os.close(log)
        return pid
    try:
        os.setpgid(0, 0)
        system.die_with_parent()
        system.volunteer_for_the_oom_killer()
        os.dup2(log, 1)
        os.dup2(log, 2)
        if request.device and not backend.survives_fork(request.device):
            os.dup2(channel, control.fileno())
            os.close(channel)
            os.execv(request.command[0], [*request.command, "spawned"])
        control.close()
        os.set_inheritable(channel, False)
        serve(socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
