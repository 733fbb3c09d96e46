"""The job process. It has no token, and ends when its standard input does, so it never outlives its worker."""

import gc
import os
import signal
import sys
import threading
import time
from contextlib import suppress

from opgauge_runner.worker.channel import Channel, Closed, Message
from opgauge_runner.worker.privacy import hide_own_memory

CLEANING_SECONDS = 5.0


def main() -> None:
    hide_own_memory()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # threads that spin after a reference would disturb a timing
    gc.set_threshold(50_000)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    channel = Channel(incoming, outgoing, on_close=_stop)
    with suppress(Closed):
        while request := channel.receive():
            _serve(request, channel)


def _stop() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(CLEANING_SECONDS)
    os._exit(1)


def _serve(request: Message, channel: Channel) -> None:
    from opgauge.errors import OpgaugeError
    from opgauge_runner import cache
    from opgauge_runner.hardware import describe_hardware
    from opgauge_runner.revisions.interpreter import interpreter

    if request.kind == "describe":
        try:
            interpreter()  # so that a wrong one stops the worker, and fails no job
            return channel.send("hardware", describe_hardware(request.body).model_dump())
        except OpgaugeError as error:
            return channel.send("refusal", str(error))

    from opgauge.api.worker_protocol import Assignment
    from opgauge_runner.worker import health, measuring

    link = measuring.Link(channel)
    if request.kind == "measure":
        measuring.carry_out(Assignment.model_validate(request.body), link)
    elif request.kind == "examine" and request.body:
        trouble = health.hung_device(request.body, link.progress)
        channel.send("trouble", trouble and trouble.model_dump())
    elif request.kind == "examine":
        cache.trim(failures=True)
        trouble = health.full_disk(health.ROOMY_BYTES)
        channel.send("trouble", trouble and trouble.model_dump())
    return cache.let_go()


if __name__ == "__main__":
    main()
