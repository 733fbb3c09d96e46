"""Submitting runs, following them, and reading what they found."""

from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool

from opgauge.api.protocol import OPEN_STATUSES, Attempt, Log, Name, NewRun, Page, Run, RunStatus
from opgauge.records import Report
from opgauge_service.api.access import RECHECK_SECONDS, SUBMIT, TheAddress, TheReader, TheService, TheWindow, Wait
from opgauge_service.findings import bisections
from opgauge_service.scheduling import run_flows
from opgauge_service.service import Service
from opgauge_service.store import imports, jobs, logs, reports, runs
from opgauge_service.store.models import JobRow, now
from opgauge_service.store.paging import page_of
from opgauge_service.store.wakeups import run_changed

router = APIRouter(prefix="/runs", tags=["runs"])

OnHardware = Annotated[str | None, Query(description="A name, label or fingerprint, where the run had several.")]
IdempotencyKey = Annotated[str | None, Header(pattern=r"^[ -~]+$", max_length=255)]
Seen = TypeVar("Seen")


@router.post("", status_code=202, dependencies=[SUBMIT])
def submit_run(new: NewRun, address: TheAddress, service: TheService, idempotency_key: IdempotencyKey = None) -> Run:
    with service.database.writing() as session:
        run = runs.create(session, new, idempotency_key=idempotency_key)
        reply = runs.describe(session, run, service_url=address)
    if not run.flow_began:
        run_flows.start(run)
    return reply


@router.get("")
def list_runs(
    reader: TheReader,
    address: TheAddress,
    service: TheService,
    window: TheWindow,
    project: str | None = None,
    purpose: Name | None = None,
    status: RunStatus | None = None,
) -> Page[Run]:
    with service.database.reading() as session:
        reader.check(reader.project(session, project) if project else None)
        rows, cursor = runs.newest(session, window, project=project, purpose=purpose, status=status)
        return Page(items=[runs.describe(session, row, service_url=address) for row in rows], next=cursor)


@router.get("/{run_id:int}")
async def get_run(run_id: int, reader: TheReader, address: TheAddress, service: TheService, wait: Wait = 0) -> Run:
    """With `wait`, answers as soon as the run has ended."""

    def look() -> Run:
        with service.database.reading() as session:
            return runs.describe(session, reader.run(session, run_id), service_url=address)

    return await _once(service, run_id, wait, look, lambda run: run.status not in OPEN_STATUSES)


@router.get("/{run_id:int}/log")
async def get_log(
    run_id: int, reader: TheReader, service: TheService, cursor: str | None = None, wait: Wait = 0
) -> Log:
    """Oldest first. With `wait`, answers as soon as there is more, or the run has ended."""

    def look() -> Log:
        with service.database.reading() as session:
            return logs.after(session, reader.run(session, run_id), cursor)

    return await _once(service, run_id, wait, look, lambda log: bool(log.items) or log.next is None)


async def _once(
    service: Service, run_id: int, wait: float, look: Callable[[], Seen], is_news: Callable[[Seen], bool]
) -> Seen:
    wakeups = service.database.wakeups
    async with aclosing(wakeups.moments_within(wait, run_changed(run_id), pause=RECHECK_SECONDS)) as moments:
        async for _ in moments:
            if is_news(seen := await run_in_threadpool(look)):
                break
    return seen


@router.get("/{run_id:int}/jobs")
def list_jobs(run_id: int, reader: TheReader, service: TheService, window: TheWindow) -> Page[Attempt]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, JobRow, window, JobRow.run_id == reader.run(session, run_id).id)
        return Page(items=[jobs.describe(row) for row in rows], next=cursor)


@router.post("/{run_id:int}/cancel", dependencies=[SUBMIT])
def cancel_run(run_id: int, address: TheAddress, service: TheService) -> Run:
    with service.database.writing() as session:
        return runs.describe(session, runs.cancel(session, run_id, now=now()), service_url=address)


@router.post("/{run_id:int}/retry", status_code=202, dependencies=[SUBMIT])
def retry_run(run_id: int, address: TheAddress, service: TheService) -> Run:
    """Starts a new run of the same commits."""
    with service.database.writing() as session:
        run = bisections.retry(session, run_id)
        reply = runs.describe(session, run, service_url=address)
    run_flows.start(run)
    return reply


@router.delete("/{run_id:int}", status_code=204, dependencies=[SUBMIT])
def remove_import(run_id: int, service: TheService) -> None:
    """Only a run that was imported from another tool's file."""
    with service.database.writing() as session:
        imports.remove(session, run_id)


@router.get("/{run_id:int}/report", response_model=Report)
def get_report(run_id: int, reader: TheReader, service: TheService, hardware: OnHardware = None) -> Response:
    with service.database.reading() as session:
        report = runs.report_of(session, reader.run(session, run_id), hardware)
    return Response(report.model_dump_json(), media_type="application/json")


@router.get("/{run_id:int}/evidence", response_model=dict[str, Any])
def get_evidence(
    run_id: int, case: str, reader: TheReader, service: TheService, hardware: OnHardware = None
) -> Response:
    """The timing samples or worst elements that were kept for one case."""
    with service.database.reading() as session:
        report = reports.choose(session, reader.run(session, run_id), hardware)
        return Response(reports.evidence_json(session, report, case), media_type="application/json")
