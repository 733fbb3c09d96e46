"""Hands jobs to the workers whose claims are held open, without a query for each of them at each offer."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from fastapi.concurrency import run_in_threadpool

from opgauge.api.worker_protocol import Assignment
from opgauge_service.store import jobs, leases, workers
from opgauge_service.store.database import Database
from opgauge_service.store.models import WorkerRow, now

FRESH_SECONDS = 2.0
TURN_SECONDS = 20.0  # an overloaded service says that it has no job, before the worker's request times out


class Dispatcher:
    def __init__(self, database: Database, lease: timedelta) -> None:
        self._database, self._lease = database, lease
        self._turn = asyncio.Lock()  # first come, first served, so work goes to the worker that has waited longest
        self._demands: list[workers.Demand] = []
        self._read_at = (-1, 0.0)  # the count of offers, and the time

    async def job_for(
        self, worker: WorkerRow, lease: str, *, has_gone: Callable[[], Awaitable[bool]]
    ) -> Assignment | None:
        try:
            async with asyncio.timeout(TURN_SECONDS):
                await self._turn.acquire()
        except TimeoutError:
            return None
        try:
            offers = self._database.wakeups.offers
            if offers != self._read_at[0] or time.monotonic() - self._read_at[1] > FRESH_SECONDS:
                self._demands = await run_in_threadpool(self._read_demands)
                self._read_at = (offers, time.monotonic())
            # A job leased to a worker that has gone would lie idle for a whole term, and count as lost.
            if not any(demand.suits(worker) for demand in self._demands) or await has_gone():
                return None
            return await run_in_threadpool(self._claim, worker.id, lease)
        finally:
            self._turn.release()

    def _read_demands(self) -> list[workers.Demand]:
        with self._database.reading() as session:
            return jobs.demands(session)

    def _claim(self, worker_id: int, lease: str) -> Assignment | None:
        while True:
            with self._database.writing() as session:
                try:
                    assignment = leases.claim_next(session, worker_id, lease, term=self._lease, now=now())
                except leases.Outrun:
                    continue
                self._demands = jobs.demands(session)
                return assignment
