"""The registered machines."""

from fastapi import APIRouter

from opgauge.protocol import Page, Worker
from opgauge_service.api.access import READ, TheService, TheWindow
from opgauge_service.store import workers
from opgauge_service.store.models import WorkerRow, now
from opgauge_service.store.paging import page_of

router = APIRouter(prefix="/hardware", tags=["hardware"], dependencies=[READ])


@router.get("")
def list_hardware(service: TheService, window: TheWindow) -> Page[Worker]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, WorkerRow, window)
    return Page(items=[workers.describe(row, now=now()) for row in rows], next=cursor)
