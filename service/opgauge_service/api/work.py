"""The worker protocol: register, claim a job, keep its lease, share builds, deliver its result."""

import logging
import tempfile
import time
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from opgauge.api import protocol
from opgauge.api import worker_protocol as wire
from opgauge.api.worker_protocol import LEASE_HEADER, PROTOCOL_HEADER, PROTOCOL_VERSION
from opgauge_service.api.access import RECHECK_SECONDS, WORKER, TheService, Wait
from opgauge_service.errors import Forbidden, WrongProtocol
from opgauge_service.scheduling.dispatcher import Dispatcher
from opgauge_service.store import builds, leases, workers
from opgauge_service.store.leases import Holder
from opgauge_service.store.models import RunRow, TokenRow, WorkerRow, now
from opgauge_service.store.wakeups import JOB_OFFERED

log = logging.getLogger(__name__)


async def _check_protocol(version: Annotated[int, Header(alias=PROTOCOL_HEADER)] = 0) -> None:
    if version != PROTOCOL_VERSION:
        outdated = "worker" if version < PROTOCOL_VERSION else "service"
        raise WrongProtocol(
            f"the {outdated} is too old: the worker speaks protocol {version} and the service {PROTOCOL_VERSION}; "
            f"upgrade opgauge on the {outdated}"
        )


router = APIRouter(tags=["worker protocol"], dependencies=[WORKER, Depends(_check_protocol)])

TheToken = Annotated[TokenRow, WORKER]
LeaseHeader = Annotated[str, Header(alias=LEASE_HEADER)]
BuildKey = Annotated[str, Path(pattern=r"^[0-9a-f]{8,64}$")]


@router.post("/workers")
def register_worker(registration: wire.Registration, service: TheService, token: TheToken) -> protocol.Worker:
    with service.database.writing() as session:
        worker = workers.register(session, registration, token, term=service.lease, now=now())
        return workers.describe_all(session, [worker], now=now())[0]


@router.post("/workers/{name}/condition", status_code=204)
def report_condition(name: str, condition: wire.Condition, service: TheService, token: TheToken) -> None:
    """Sets the worker aside, or with no trouble brings it back."""
    with service.database.writing() as session:
        worker = workers.check_in(session, name, token.id, term=service.lease, now=now())
        worker.trouble = condition.trouble.model_dump() if condition.trouble else None


@router.post("/workers/{name}/leave", status_code=204)
def leave(name: str, service: TheService, token: TheToken) -> None:
    with service.database.writing() as session:
        workers.own(session, name, token.id).online_until = now()


@router.post("/workers/{name}/claim", response_model=wire.Assignment, responses={204: {"description": "No job"}})
async def claim_job(
    name: str, claim: wire.Claim, request: Request, service: TheService, token: TheToken, wait: Wait = 0
) -> wire.Assignment | Response:
    """With `wait`, answers as soon as there is a job for this worker."""

    def check_in() -> tuple[WorkerRow, wire.Assignment | None]:
        with service.database.writing() as session:
            worker = workers.check_in(session, name, token.id, term=service.lease, now=now())
            return worker, leases.claimed_with(session, worker, claim.lease, term=service.lease, now=now())

    dispatcher: Dispatcher = request.app.state.dispatcher
    wakeups = service.database.wakeups
    check_in_seconds = max(service.lease, workers.LEAST_ONLINE).total_seconds() / 3
    due = 0.0
    async with aclosing(
        wakeups.moments_within(wait, JOB_OFFERED, pause=min(RECHECK_SECONDS, check_in_seconds))
    ) as moments:
        async for _ in moments:
            if wakeups.closed:
                break
            if time.monotonic() >= due:
                if await request.is_disconnected():
                    break
                worker, assignment = await run_in_threadpool(check_in)
                due = time.monotonic() + check_in_seconds
            if assignment := assignment or await dispatcher.job_for(
                worker, claim.lease, has_gone=request.is_disconnected
            ):
                log.info("job leased", extra={"run": assignment.run, "job": assignment.job, "worker": name})
                return assignment
    return Response(status_code=204)


@router.post("/jobs/{job_id:int}/heartbeat", status_code=204)
def renew_lease(job_id: int, beat: wire.Heartbeat, service: TheService, token: TheToken) -> None:
    with service.database.writing() as session:
        leases.renew(session, Holder(job_id, token.id, beat.lease), beat, term=service.lease, now=now())


@router.post("/jobs/{job_id:int}/commits")
def pin_commits(job_id: int, found: wire.Resolution, service: TheService, token: TheToken) -> wire.Commits:
    with service.database.writing() as session:
        return leases.pin_commits(session, Holder(job_id, token.id, found.lease), found.commits)


@router.post("/jobs/{job_id:int}/split", status_code=204)
def split_job(job_id: int, split: wire.Split, service: TheService, token: TheToken) -> None:
    with service.database.writing() as session:
        leases.split(session, Holder(job_id, token.id, split.lease), split.shards)


@router.post("/jobs/{job_id:int}/release", status_code=204)
def release_job(job_id: int, release: wire.Release, service: TheService, token: TheToken) -> None:
    with service.database.writing() as session:
        leases.release(session, Holder(job_id, token.id, release.lease), release.failure)


@router.post("/jobs/{job_id:int}/result", status_code=204)
async def deliver_result(job_id: int, request: Request, service: TheService, token: TheToken) -> None:
    """The body is `{lease, report, evidence, annex}`. It may be large, so it is read only after the token."""

    def store(body: bytes) -> None:
        try:
            delivery = wire.Delivery.model_validate_json(body)
        except ValidationError as error:
            mistakes = error.errors(include_input=False)
            raise RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in mistakes]) from None
        with service.database.writing() as session:
            leases.complete(session, Holder(job_id, token.id, delivery.lease), delivery)

    await run_in_threadpool(store, await request.body())


@router.get("/jobs/{job_id:int}/builds/{key}", response_class=StreamingResponse)
def fetch_build(job_id: int, key: BuildKey, lease: LeaseHeader, service: TheService, token: TheToken) -> Response:
    with service.database.writing() as session:
        run = session.get_one(RunRow, leases.held(session, Holder(job_id, token.id, lease)).run_id)
        build = builds.use(session, run.project_id, key)
    headers = {"Content-Length": str(build.size)}
    return StreamingResponse(builds.pieces(service.database, build), headers=headers, media_type="application/gzip")


@router.put("/jobs/{job_id:int}/builds/{key}", status_code=204)
async def share_build(
    job_id: int, key: BuildKey, lease: LeaseHeader, request: Request, service: TheService, token: TheToken
) -> None:
    """The body is the build's archive."""

    def project_id() -> int:
        with service.database.writing() as session:
            job = leases.held(session, Holder(job_id, token.id, lease))
            if job.untrusted:
                raise Forbidden("what a fork's run built is never shared")
            return session.get_one(RunRow, job.run_id).project_id

    def trim() -> None:
        with service.database.writing() as session:
            builds.trim(session, limit=service.settings.builds_gb * 1e9, now=now())

    project = await run_in_threadpool(project_id)
    with tempfile.TemporaryFile() as archive:
        async for piece in request.stream():
            archive.write(piece)
        size = archive.tell()
        archive.seek(0)
        await run_in_threadpool(builds.store, service.database, project, key, archive, size=size)
    await run_in_threadpool(trim)
