"""The registered machines, and the queue that they work off."""

from fastapi import APIRouter

from opgauge.api.protocol import Attempt, Page, Worker
from opgauge_service.api.access import ADMIN, READ, TheService, TheWindow
from opgauge_service.store import jobs, tokens, workers
from opgauge_service.store.models import WorkerRow, now
from opgauge_service.store.paging import page_of

router = APIRouter(tags=["hardware"])


@router.get("/hardware", dependencies=[READ])
def list_hardware(service: TheService, window: TheWindow) -> Page[Worker]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, WorkerRow, window)
        return Page(items=workers.describe_all(session, rows, now=now()), next=cursor)


@router.post("/hardware/{name}/drain", dependencies=[ADMIN])
def drain_worker(name: str, service: TheService) -> Worker:
    """It finishes its job and takes no other, also after a restart."""
    with service.database.writing() as session:
        return workers.describe_all(session, [workers.drain(session, name)], now=now())[0]


@router.post("/hardware/{name}/resume", dependencies=[ADMIN])
def resume_worker(name: str, service: TheService) -> Worker:
    with service.database.writing() as session:
        return workers.describe_all(session, [workers.resume(session, name)], now=now())[0]


@router.post("/hardware/{name}/revoke", dependencies=[ADMIN])
def revoke_worker(name: str, service: TheService) -> Worker:
    """It loses its job and its name, and its token too unless that serves for anything else."""
    with service.database.writing() as session:
        return workers.describe_all(session, [tokens.revoke_worker(session, name)], now=now())[0]


@router.get("/queue", dependencies=[READ])
def list_queue(service: TheService) -> Page[Attempt]:
    """The jobs being measured, then those that wait, in their order; the first 500."""
    with service.database.reading() as session:
        return Page(items=[jobs.describe(job) for job in jobs.queue(session, limit=500)], next=None)
