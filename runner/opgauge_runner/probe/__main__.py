"""Imports the framework once, then forks a probe for each request.

This process must never run an op or touch a device: a child forked after that hangs, or cannot use the device.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import distributions
from typing import Any

from opgauge_runner.probe import loaded, messages, system, wire
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.session import serve


def main(descriptor: int, framework: str, *, spawned: bool = False) -> None:
    """A `spawned` process is itself the probe, and has its channel under the descriptor."""
    control = socket.socket(fileno=descriptor)
    # Collections during the import only cost time; frozen objects are not copied into each child.
    gc.disable()
    try:
        backend: type[Backend] = _backend_class(framework)
    except ModuleNotFoundError as error:
        wire.send(control, messages.MissingModule(str(error.name)))
        raise
    gc.freeze()
    gc.enable()
    if spawned:
        control.set_inheritable(False)
        serve(control, backend)
        os._exit(0)
    wire.send(control, None)
    while True:
        marker, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not marker:
            return
        request, answer = wire.receive(control), None
        if isinstance(request, messages.Fork):
            loaded.look()
            answer = _fork(control, descriptors, backend, request)
        elif isinstance(request, messages.Reap):
            answer = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
        else:
            _preload(request.modules)
        wire.send(control, answer)


def _backend_class(framework: str) -> Any:
    listed = (each for package in distributions() for each in package.entry_points)
    return next(each for each in listed if (each.group, each.name) == ("opgauge.backends", framework)).load()


def _preload(names: Sequence[str]) -> None:
    for name in names:
        with contextlib.suppress(ImportError):  # the child that needs it will say so
            importlib.import_module(name)
    gc.freeze()


def _fork(control: socket.socket, descriptors: list[int], backend: type[Backend], request: messages.Fork) -> int:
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
        serve(socket.socket(fileno=channel), backend)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], spawned=sys.argv[-1] == "spawned")
