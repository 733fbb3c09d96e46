"""A worker's requests. Each is safe to repeat."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx

from opgauge.api import worker_protocol as wire
from opgauge.api.connection import Connection, Refused
from opgauge.api.jobs import Artifacts
from opgauge.api.protocol import JobProgress, Trouble
from opgauge.api.worker_protocol import LEASE_HEADER, Assignment
from opgauge.records import Report


def new_lease() -> str:
    return secrets.token_urlsafe(32)


class WorkerClient(Connection):
    def touch_at_each_answer(self, file: Path) -> None:
        """So that a health check can tell, by the file's age, whether the service still hears this worker."""

        def touch(response: httpx.Response) -> None:
            with suppress(OSError):  # the health check fails, but not the job
                if response.is_success:
                    file.touch()

        self._http.event_hooks["response"].append(touch)

    def register(self, registration: wire.Registration) -> None:
        self._post("/workers", registration)

    def report_condition(self, worker: str, trouble: Trouble | None) -> None:
        self._post(f"/workers/{worker}/condition", wire.Condition(trouble=trouble))

    def leave(self, worker: str) -> None:
        self._request("POST", f"/workers/{worker}/leave", timeout=3)

    def claim(self, worker: str, *, wait: float = 0, lease: str | None = None) -> Assignment | None:
        claim = wire.Claim(lease=lease or new_lease())
        response = self._post(f"/workers/{worker}/claim", claim, params={"wait": wait})
        return None if response.status_code == 204 else self._parse(Assignment, response)

    def heartbeat(
        self, job: Assignment, progress: JobProgress | None = None, log: str = "", log_start: int = 0
    ) -> None:
        beat = wire.Heartbeat(lease=job.lease, progress=progress, log=log, log_start=log_start)
        self._post(f"/jobs/{job.job}/heartbeat", beat, timeout=10)

    def pin_commits(self, job: Assignment, commits: wire.Commits) -> wire.Commits:
        """The commits that the whole run measures: these, unless another of its jobs began earlier."""
        response = self._post(f"/jobs/{job.job}/commits", wire.Resolution(lease=job.lease, commits=commits))
        return self._parse(wire.Commits, response)

    def split(self, job: Assignment, shards: int) -> None:
        self._post(f"/jobs/{job.job}/split", wire.Split(lease=job.lease, shards=shards))

    def deliver(
        self,
        job: Assignment,
        report: Report,
        evidence: Mapping[str, dict[str, Any]],
        artifacts: Artifacts | None = None,
    ) -> None:
        delivery = wire.Delivery(lease=job.lease, report=report, evidence=evidence, artifacts=artifacts)
        self._post(f"/jobs/{job.job}/result", delivery)

    def release(self, job: Assignment, failure: str | None = None) -> None:
        self._post(f"/jobs/{job.job}/release", wire.Release(lease=job.lease, failure=failure), timeout=3)

    def fetch_build(self, job: Assignment, key: str, archive: IO[bytes]) -> bool:
        try:
            self._download(f"/jobs/{job.job}/builds/{key}", archive, headers={LEASE_HEADER: job.lease})
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def share_build(self, job: Assignment, key: str, archive: IO[bytes]) -> None:
        pieces = iter(partial(archive.read, 1 << 20), b"")
        self._request("PUT", f"/jobs/{job.job}/builds/{key}", content=pieces, headers={LEASE_HEADER: job.lease})
