"""The workers and their queue."""

from typing import Literal

import sqlalchemy as sa
from fastapi import Response

from opgauge_dashboards.queries.hardware import record_of
from opgauge_dashboards.queries.runs import queue
from opgauge_dashboards.rendering import page_router, redirect
from opgauge_dashboards.visits import TheForm, TheVisit
from opgauge_service.store import workers
from opgauge_service.store.models import WorkerRow, now

_JOBS_SHOWN = 20

router = page_router("/hardware")


@router.get("")
def show_hardware(visit: TheVisit) -> Response:
    visit.require("read")
    with visit.database.reading() as session:
        rows = session.scalars(sa.select(WorkerRow).order_by(WorkerRow.online_until <= now(), WorkerRow.name)).all()
        described = workers.describe_all(session, rows, now=now())
        fleet = [(worker, record_of(session, row)) for worker, row in zip(described, rows, strict=True)]
        jobs, more_jobs = queue(session, None, _JOBS_SHOWN)
        return visit.page("hardware.html", fleet=fleet, jobs=jobs, more_jobs=more_jobs, live=bool(jobs) or not fleet)


@router.post("/{name}/{action}")
def drain_or_resume(name: str, action: Literal["drain", "resume"], visit: TheVisit, form: TheForm) -> Response:
    visit.require("admin")
    with visit.database.writing() as session:
        (workers.drain if action == "drain" else workers.resume)(session, name)
    return redirect("/hardware")
