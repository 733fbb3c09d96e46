"""A worker's hold on one job: heartbeats with progress and log, and the requests that the job makes."""

import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import IO, Self, TypeVar

from opgauge.api.connection import Refused, Unreachable
from opgauge.api.protocol import JobProgress
from opgauge.api.worker_client import WorkerClient
from opgauge.api.worker_protocol import MAX_LOG, MAX_LOG_PIECE, Assignment, Commits
from opgauge.errors import OpgaugeError
from opgauge_runner.cache import key_of
from opgauge_runner.worker.outcomes import sendable

MAX_RETRY_SECONDS = 5.0
LEASE_ENDED = (401, 403, 404, 409)
# Commands' output stops this far short of the limit, which leaves room for the stages and the outcome.
_LOG_RESERVE = 20_000

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class LeaseEnded(Exception):
    """The run was cancelled, or the job is another worker's by now."""


class Lease:
    """Keeps the lease from a thread of its own, since a build can be silent for an hour."""

    def __init__(self, client: WorkerClient, job: Assignment, *, fingerprint: str) -> None:
        self.job = job
        self._client, self._fingerprint = client, fingerprint
        self._progress = JobProgress(stage="Starting", done=0, total=0)
        self._stages: set[str] = set()
        self._unsent, self._sent = "", 0
        self._logging, self._sending = threading.Lock(), threading.Lock()
        self._started = time.monotonic()
        self._why_ended: str | None = None
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def check(self) -> None:
        if self._why_ended:
            raise LeaseEnded(self._why_ended)

    def progress(self, stage: str, done: int, total: int) -> None:
        self._progress = JobProgress(stage=sendable(stage)[:200], done=max(done, 0), total=max(total, 0))
        if stage not in self._stages:
            self._stages.add(stage)
            self.say(stage)
        self.check()

    def say(self, line: str) -> None:
        with self._logging:
            self._unsent += f"[{time.monotonic() - self._started:6.1f} s] {sendable(line)}\n"

    def log(self, text: str) -> None:
        with self._logging:
            if (room := MAX_LOG - _LOG_RESERVE - self._sent - len(self._unsent)) > 0:
                text = sendable(text)
                self._unsent += text if len(text) < room else f"{text[:room]}\n[the rest of the output is left out]\n"

    def flush(self) -> None:
        with suppress(OpgaugeError):  # the request that follows will meet the same trouble, and knows what to do
            while self._unsent:
                self._beat()

    def pin(self, commits: Commits) -> Commits:
        return patiently(partial(self._client.pin_commits, self.job, commits))

    @contextmanager
    def fetched_build(self, key: str) -> Iterator[IO[bytes] | None]:
        with ExitStack() as stack:
            archive: IO[bytes] | None = None
            try:
                file = stack.enter_context(tempfile.TemporaryFile())
                archive = file if self._client.fetch_build(self.job, self._on_this_machine(key), file) else None
            except (OpgaugeError, OSError) as error:
                self.say(f"Cannot fetch a shared build: {error}")
            yield archive

    def share_build(self, key: str, archive: IO[bytes]) -> None:
        try:
            if not self.job.untrusted:
                self._client.share_build(self.job, self._on_this_machine(key), archive)
        except OpgaugeError as error:
            self.say(f"Cannot share the build: {error}")

    def _on_this_machine(self, key: str) -> str:
        return key_of(key, self._fingerprint)  # a build may be tuned to the processor or accelerator that it found

    def _beat(self) -> None:
        with self._sending:
            piece = self._unsent[:MAX_LOG_PIECE]
            self._client.heartbeat(self.job, self._progress, piece, self._sent)
            with self._logging:
                self._unsent, self._sent = self._unsent[len(piece) :], self._sent + len(piece)

    def _keep(self) -> None:
        while not self._stop.wait(self.job.heartbeat_seconds):
            try:
                self._beat()
            except Unreachable:
                continue  # a service that comes back extends the leases that were open
            except Refused as refusal:
                if refusal.status in LEASE_ENDED:
                    self._why_ended = str(refusal)
                    return


def patiently(request: Callable[[], Answer], seconds: float = math.inf) -> Answer:
    """Repeats the request until the service is there to answer it."""
    pause, deadline = 0.0, time.monotonic() + seconds
    while True:
        try:
            return request()
        except Unreachable as error:
            if time.monotonic() > deadline:
                raise
            if not pause:
                log.warning("%s; trying again", error)
            pause = min(2 * pause or 0.25, MAX_RETRY_SECONDS)
            time.sleep(pause)
