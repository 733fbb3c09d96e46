"""The list of runs, and the page of one run."""

from typing import Annotated
from urllib.parse import urlencode

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Request, Response

from opgauge.protocol import OPEN_STATUSES
from opgauge_dashboards.case_tables import case_table
from opgauge_dashboards.rendering import PageRoute, render
from opgauge_dashboards.sign_in import check_viewer
from opgauge_service.api.access import TheService, TheWindow
from opgauge_service.store import jobs, reports, runs
from opgauge_service.store.models import ProjectRow

router = APIRouter(route_class=PageRoute, dependencies=[Depends(check_viewer)])

PageNumber = Annotated[int, Query(ge=1)]


@router.get("/")
def show_runs(request: Request, service: TheService, window: TheWindow, project: str | None = None) -> Response:
    with service.database.reading() as session:
        rows, cursor = runs.newest(session, window, project=project)
        return render(
            "runs.html",
            runs=rows,
            summaries=reports.summaries(session, [run.id for run in rows]),
            project=project,
            projects=session.scalars(sa.select(ProjectRow.name).order_by(ProjectRow.name)).all(),
            older=cursor and _link(request, cursor=cursor),
            refresh=any(run.status in OPEN_STATUSES for run in rows),
            service_url=_service_url(request),
        )


@router.get("/runs/{run_id:int}")
def show_run(
    run_id: int,
    request: Request,
    service: TheService,
    hardware: str | None = None,
    op: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
    changed_page: PageNumber = 1,
    page: PageNumber = 1,
) -> Response:
    with service.database.reading() as session:
        row = runs.get(session, run_id)
        run = runs.describe(session, row, service_url=_service_url(request))
        if run.verdict is None:
            return render(
                "open_run.html",
                run=run,
                jobs=jobs.of_run(session, run_id),
                has_worker=not (run.waiting or "").startswith("no worker"),
                refresh=run.status in OPEN_STATUSES,
                service_url=_service_url(request),
            )
        stored = reports.choose(session, row, hardware)
        return render(
            "run.html",
            run=run,
            report=reports.header(session, stored),
            counts=stored.summary,
            worker=stored.worker,
            op=op,
            changed=case_table(session, stored, changed=True, op=op, page=changed_page),
            others=case_table(session, stored, changed=False, op=op, page=page),
            link=lambda **changes: _link(request, **changes),
        )


def _service_url(request: Request) -> str:
    return str(request.base_url).rstrip("/")


def _link(request: Request, **changes: object) -> str:
    """This page with some of its parameters changed; None drops one."""
    parameters = {key: value for key, value in {**request.query_params, **changes}.items() if value is not None}
    return request.url.path + (f"?{urlencode(parameters)}" if parameters else "")
