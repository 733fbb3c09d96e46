"""A project's automation, health and history."""

from typing import Annotated

from fastapi import APIRouter, Query

from opgauge.api.findings import Automation, Backfill, CaseHistory, Health
from opgauge.api.protocol import Page, Run
from opgauge_service.api.access import ADMIN, SUBMIT, TheAddress, TheReader, TheService
from opgauge_service.findings import health
from opgauge_service.history import series as history
from opgauge_service.scheduling import schedules
from opgauge_service.store import automation, projects, runs

router = APIRouter(prefix="/projects/{name}", tags=["history"])


@router.get("/automation", dependencies=[ADMIN])
def get_automation(name: str, service: TheService) -> Automation:
    with service.database.reading() as session:
        return automation.shown(automation.settings_of(session, projects.named(session, name).id))


@router.patch("/automation", dependencies=[ADMIN])
def change_automation(name: str, changes: Automation, address: TheAddress, service: TheService) -> Automation:
    with service.database.writing() as session:
        project = projects.named(session, name)
        return automation.shown(automation.update(session, project, changes, service_url=address))


@router.get("/health")
def get_health(name: str, service: TheService, reader: TheReader) -> Health:
    with service.database.reading() as session:
        return health.health_of(session, reader.project(session, name))


@router.get("/cases")
def list_cases(
    name: str,
    service: TheService,
    reader: TheReader,
    containing: str = "",
    limit: Annotated[int, Query(ge=1, le=50_000)] = 200,
) -> Page[str]:
    """The ids of cases that have a history."""
    with service.database.reading() as session:
        names = history.case_names(session, reader.project(session, name), containing=containing, limit=limit)
    return Page(items=names, next=None)


@router.get("/history")
def get_history(
    name: str,
    case: str,
    service: TheService,
    reader: TheReader,
    hardware: Annotated[str | None, Query(description="A fingerprint.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000, description="How many commits.")] = history.DEFAULT_COMMITS,
) -> Page[CaseHistory]:
    """One series for each kind of hardware."""
    with service.database.reading() as session:
        found = history.series(session, reader.project(session, name), case, hardware=hardware, limit=limit)
    return Page(items=found, next=None)


@router.post("/backfill", status_code=202, dependencies=[SUBMIT])
def backfill(name: str, wanted: Backfill, address: TheAddress, service: TheService) -> Page[Run]:
    with service.database.writing() as session:
        started = schedules.backfill(session, projects.named(session, name), wanted)
        return Page(items=[runs.describe(session, run, service_url=address) for run in started], next=None)
