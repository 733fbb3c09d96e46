"""The worker protocol: register, claim a job, keep its lease, deliver its result."""

from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request, Response
from fastapi.concurrency import run_in_threadpool

from opgauge import protocol
from opgauge.protocol import PROTOCOL_HEADER, PROTOCOL_VERSION
from opgauge_service.api.access import RECHECK_SECONDS, WORKER, TheService, Wait
from opgauge_service.bell import JOB_OFFERED
from opgauge_service.refusals import WrongProtocol
from opgauge_service.service import Service
from opgauge_service.store import jobs, workers
from opgauge_service.store.models import TokenRow, WorkerRow, now


async def _check_protocol(version: Annotated[int, Header(alias=PROTOCOL_HEADER)] = 0) -> None:
    if version != PROTOCOL_VERSION:
        outdated = "worker" if version < PROTOCOL_VERSION else "service"
        raise WrongProtocol(
            f"the {outdated} is too old: the worker speaks protocol {version} and the service {PROTOCOL_VERSION}; "
            f"upgrade opgauge on the {outdated}"
        )


router = APIRouter(tags=["worker protocol"], dependencies=[WORKER, Depends(_check_protocol)])


@router.post("/workers")
def register_worker(registration: protocol.Registration, service: TheService) -> protocol.Worker:
    with service.database.writing() as session:
        return workers.describe(workers.register(session, registration, now=now()), now=now())


@router.post("/workers/{name}/claim", response_model=protocol.Assignment, responses={204: {"description": "No job"}})
async def claim_job(
    name: str, request: Request, service: TheService, token: Annotated[TokenRow, WORKER], wait: Wait = 0
) -> protocol.Assignment | Response:
    """With `wait`, answers as soon as there is a job for this worker."""
    worker = await run_in_threadpool(_check_in, service, name)
    bell = service.database.bell
    async with aclosing(bell.moments_within(wait, JOB_OFFERED, pause=RECHECK_SECONDS)) as moments:
        async for _ in moments:
            # A job leased to a worker that has gone would lie idle for a whole term.
            if bell.closed or await request.is_disconnected():
                break
            if assignment := await run_in_threadpool(_claim_next, service, worker, token.id):
                return assignment
    return Response(status_code=204)


@router.post("/jobs/{job_id:int}/heartbeat", status_code=204)
def renew_lease(job_id: int, beat: protocol.Heartbeat, service: TheService) -> None:
    with service.database.writing() as session:
        jobs.renew(session, job_id, beat, term=service.lease, now=now())


@router.post("/jobs/{job_id:int}/result", status_code=204)
def deliver_result(job_id: int, delivery: protocol.Delivery, service: TheService) -> None:
    with service.database.writing() as session:
        jobs.complete(session, job_id, delivery)


@router.post("/jobs/{job_id:int}/release", status_code=204)
def release_job(job_id: int, holding: protocol.Holding, service: TheService) -> None:
    with service.database.writing() as session:
        jobs.release(session, job_id, holding.lease)


def _check_in(service: Service, name: str) -> WorkerRow:
    with service.database.writing() as session:
        worker = workers.named(session, name)
        worker.last_seen_at = now()
    return worker


def _claim_next(service: Service, worker: WorkerRow, token_id: int) -> protocol.Assignment | None:
    while True:
        with service.database.reading() as session:  # most looks find nothing, and need no write lock
            offered = jobs.next_for(session, worker)
            # The token may have been revoked while the request was held open.
            if offered is None or session.get_one(TokenRow, token_id).revoked_at:
                return None
        with service.database.writing() as session:
            if assignment := jobs.claim(session, offered, worker, token_id=token_id, term=service.lease, now=now()):
                return assignment
