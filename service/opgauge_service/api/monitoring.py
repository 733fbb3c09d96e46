"""`/healthz` and `/metrics`. Neither needs a token, so neither names a project or a machine."""

import logging
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from fastapi import FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opgauge.api.protocol import JobState, RunStatus, WorkerState
from opgauge_service.service import Service
from opgauge_service.store import replicas
from opgauge_service.store.counts import count_fleet
from opgauge_service.store.models import now

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_LEAST_FREE_BYTES = 32 << 20
_LONGEST_WITHOUT_WRITE = timedelta(minutes=2)  # a replica checks in every few seconds

log = logging.getLogger(__name__)


def add_monitoring(app: FastAPI, service: Service) -> None:
    registry = CollectorRegistry(auto_describe=False)
    ProcessCollector(registry=registry)
    registry.register(_FleetCollector(service))
    durations = Histogram(
        "opgauge_request_seconds",
        "Time until a reply began, on this replica.",
        ["method", "route", "status"],
        buckets=(0.01, 0.05, 0.2, 1, 5, 30),
        registry=registry,
    )
    app.add_middleware(_Timed, durations=durations)

    @app.get("/healthz", tags=["operations"])
    def check_health() -> dict[str, str]:
        """Answers 200 while the database can be read and written."""
        if (free := service.database.free_bytes()) is not None and free < _LEAST_FREE_BYTES:
            raise HTTPException(503, f"the database's disk is full: {free >> 20} MiB are free")
        with service.database.reading() as session:
            if service.replica in replicas.silent(session, since=now() - _LONGEST_WITHOUT_WRITE):
                raise HTTPException(503, "the database takes no writes; its disk may be full")
        return {"status": "ok"}

    @app.get("/metrics", tags=["operations"], response_class=Response)
    def get_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class _FleetCollector(Collector):
    """Read from the database, so every replica gives the same."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._service.database.reading() as session:
            fleet = count_fleet(session)
        for name, states, counts in (
            ("runs", RunStatus, fleet.runs),
            ("jobs", JobState, fleet.jobs),
            ("workers", WorkerState, fleet.workers),
        ):
            family = GaugeMetricFamily(f"opgauge_{name}", f"How many {name} are in each state.", labels=["state"])
            for state in get_args(states):
                family.add_metric([state], counts.get(state, 0))
            yield family
        waited = (now() - fleet.oldest_offer).total_seconds() if fleet.oldest_offer else 0
        yield GaugeMetricFamily("opgauge_queue_wait_seconds", "How long the oldest queued job has waited.", waited)
        yield GaugeMetricFamily("opgauge_replicas", "Replicas heard from within a lease term.", fleet.replicas)
        yield GaugeMetricFamily(
            "opgauge_shared_builds_bytes", "The size of the builds that workers share.", fleet.shared_bytes
        )


class _Timed:
    def __init__(self, app: ASGIApp, durations: Histogram) -> None:
        self._app, self._durations = app, durations

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        def note(status: int) -> None:
            # The route's pattern, since a path may hold the code of a sign-in link.
            route = getattr(scope.get("route"), "path_format", "other")
            request = {"method": scope["method"] if scope["method"] in _METHODS else "other", "route": route}
            seconds = time.perf_counter() - started
            self._durations.labels(**request, status=status).observe(seconds)
            log.debug("request", extra=request | {"status": status, "seconds": round(seconds, 4)})

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                note(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except Exception:
            note(500)
            raise
