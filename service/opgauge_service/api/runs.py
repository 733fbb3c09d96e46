"""Submitting runs, following them, and reading what they found."""

from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from opgauge.protocol import OPEN_STATUSES, NewRun, Page, Run
from opgauge.records import Report
from opgauge_service import flows
from opgauge_service.api.access import READ, RECHECK_SECONDS, SUBMIT, TheService, TheWindow, Wait
from opgauge_service.bell import run_ended
from opgauge_service.store import reports, runs
from opgauge_service.store.models import now

router = APIRouter(prefix="/runs", tags=["runs"])

OnHardware = Annotated[str | None, Query(description="A name, label or fingerprint, where the run had several.")]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]+$", max_length=255)]


@router.post("", status_code=202, dependencies=[SUBMIT])
def submit_run(new: NewRun, request: Request, service: TheService, idempotency_key: IdempotencyKey = None) -> Run:
    with service.database.writing() as session:
        run = runs.create(session, new, idempotency_key=idempotency_key)
        reply = runs.describe(session, run, service_url=str(request.base_url))
    if run.status == "queued":
        flows.start(run)
    return reply


@router.get("", dependencies=[READ])
def list_runs(request: Request, service: TheService, window: TheWindow, project: str | None = None) -> Page[Run]:
    with service.database.reading() as session:
        rows, cursor = runs.newest(session, window, project=project)
        return Page(items=[runs.describe(session, row, service_url=str(request.base_url)) for row in rows], next=cursor)


@router.get("/{run_id:int}", dependencies=[READ])
async def get_run(run_id: int, request: Request, service: TheService, wait: Wait = 0) -> Run:
    """With `wait`, answers as soon as the run has ended."""

    def look() -> Run:
        with service.database.reading() as session:
            return runs.describe(session, runs.get(session, run_id), service_url=str(request.base_url))

    async with aclosing(
        service.database.bell.moments_within(wait, run_ended(run_id), pause=RECHECK_SECONDS)
    ) as moments:
        async for _ in moments:
            if (run := await run_in_threadpool(look)).status not in OPEN_STATUSES:
                break
    return run


@router.post("/{run_id:int}/cancel", dependencies=[SUBMIT])
def cancel_run(run_id: int, request: Request, service: TheService) -> Run:
    with service.database.writing() as session:
        return runs.describe(session, runs.cancel(session, run_id, now=now()), service_url=str(request.base_url))


@router.get("/{run_id:int}/report", dependencies=[READ], response_model=Report)
def get_report(run_id: int, service: TheService, hardware: OnHardware = None) -> Response:
    with service.database.reading() as session:
        report = reports.load(session, reports.choose(session, runs.get(session, run_id), hardware))
    return Response(report.model_dump_json(), media_type="application/json")


@router.get("/{run_id:int}/evidence", dependencies=[READ], response_model=dict[str, Any])
def get_evidence(run_id: int, case: str, service: TheService, hardware: OnHardware = None) -> Response:
    """The timing samples or worst elements that were kept for one case."""
    with service.database.reading() as session:
        report = reports.choose(session, runs.get(session, run_id), hardware)
        return Response(reports.evidence_json(session, report, case), media_type="application/json")
