"""The workers and their queue."""

from typing import Literal

from fastapi import Response

from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheForm, TheViewer
from opgauge_dashboards.rendering import page_router, redirect
from opgauge_service.store import workers
from opgauge_service.store.models import now
from opgauge_service.store.views.hardware import all_workers, record_of
from opgauge_service.store.views.runs import queue

_JOBS_SHOWN = 20

router = page_router("/hardware")


@router.get("")
def show_hardware(viewer: TheViewer) -> Response:
    viewer.require("read")
    with viewer.database.reading() as session:
        rows = all_workers(session)
        described = workers.describe_all(session, rows, now=now())
        fleet = [(worker, record_of(session, row)) for worker, row in zip(described, rows, strict=True)]
        jobs, more_jobs = queue(session, None, _JOBS_SHOWN)
        return viewer.page("hardware.html", fleet=fleet, jobs=jobs, more_jobs=more_jobs, live=True)


@router.post("/{name}/{action}")
def drain_or_resume(name: str, action: Literal["drain", "resume"], viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    with viewer.database.writing() as session:
        (workers.drain if action == "drain" else workers.resume)(session, name)
    return redirect(addresses.page("/hardware"))
