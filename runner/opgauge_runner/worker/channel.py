"""Messages between a worker and its job process: a line of JSON each, and after some a file.

They go through standard input and output, which every wrapper passes on, be it `sudo`, `bwrap` or `docker run -i`.
"""

import json
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from opgauge.api.worker_protocol import MAX_BUILD_BYTES

_MAX_LINE_BYTES = 512 << 20
_PIECE_BYTES = 1 << 20


class Closed(Exception):
    """The other side is gone, or sent something that is no message."""


@dataclass(frozen=True)
class Message:
    kind: str
    body: Any
    file: IO[bytes] | None  # None also where there was no room for it


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], on_close: Callable[[], None] = lambda: None) -> None:
        self._incoming, self._outgoing, self._on_close = incoming, outgoing, on_close
        self._received: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.told_to_stop = threading.Event()  # that message is no answer to anything, so it is not queued
        threading.Thread(target=self._read, name="channel", daemon=True).start()

    def send(self, kind: str, body: Any = None, file: IO[bytes] | None = None) -> None:
        try:
            self._outgoing.write(json.dumps([kind, body, file and file.seek(0, 2)]).encode() + b"\n")
            if file:
                file.seek(0)
                shutil.copyfileobj(file, self._outgoing)
            self._outgoing.flush()
        except BrokenPipeError:
            raise Closed from None

    def receive(self, timeout: float | None = None) -> Message | None:
        try:
            message = self._received.get(timeout=timeout)
        except queue.Empty:
            return None
        if message is None:
            self._received.put(None)
            raise Closed
        return message

    def close(self) -> None:
        with suppress(OSError):
            self._outgoing.close()

    def _read(self) -> None:
        with suppress(ValueError, TypeError, EOFError), self._incoming:
            while line := self._incoming.readline(_MAX_LINE_BYTES):
                kind, body, size = json.loads(line)
                if kind == "stop":
                    self.told_to_stop.set()
                else:
                    self._received.put(Message(kind, body, None if size is None else self._read_file(size)))
        self._received.put(None)
        self._on_close()

    def _read_file(self, size: int) -> IO[bytes] | None:
        file: IO[bytes] | None = None
        with suppress(OSError):
            file = tempfile.TemporaryFile(buffering=0) if size <= MAX_BUILD_BYTES else None  # noqa: SIM115
        while size:
            if not (piece := self._incoming.read(min(size, _PIECE_BYTES))):
                raise EOFError
            size -= len(piece)
            try:
                file = file if file and file.write(piece) == len(piece) else None
            except OSError:
                file = None
        if file:
            file.seek(0)
        return file
