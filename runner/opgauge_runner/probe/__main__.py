"""Imports the framework once, then forks a probe for each request.

This process must never run an op or touch a device: a child forked after that hangs, or cannot use the device.
"""

from __future__ import annotations

import gc
import os
import socket
import sys
from importlib.metadata import distributions
from typing import Any

from opgauge_runner.probe import messages, wire
from opgauge_runner.probe.backends.base import Backend
from opgauge_runner.probe.forking import serve_forks
from opgauge_runner.probe.session import serve


def main(descriptor: int, framework: str, *, spawned: bool = False) -> None:
    """A `spawned` process is itself the probe, and has its channel under the descriptor."""
    control = socket.socket(fileno=descriptor)
    # Collections during the import only cost time.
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
    serve_forks(control, backend, lambda channel: serve(channel, backend))


def _backend_class(framework: str) -> Any:
    listed = (each for package in distributions() for each in package.entry_points)
    return next(each for each in listed if (each.group, each.name) == ("opgauge.backends", framework)).load()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], spawned=sys.argv[-1] == "spawned")
