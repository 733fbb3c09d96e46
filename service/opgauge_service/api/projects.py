"""Registering, reading, changing and removing projects."""

from fastapi import APIRouter

from opgauge.api.protocol import NewProject, Page, Project, ProjectChange
from opgauge_service.api.access import ADMIN, TheReader, TheService, TheWindow
from opgauge_service.store import projects, removal
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.paging import page_of

router = APIRouter(prefix="/projects", tags=["projects"])


@router.post("", status_code=201, dependencies=[ADMIN])
def create_project(new: NewProject, service: TheService) -> Project:
    with service.database.writing() as session:
        return projects.describe(projects.create(session, new))


@router.patch("/{name}", dependencies=[ADMIN])
def change_project(name: str, changes: ProjectChange, service: TheService) -> Project:
    with service.database.writing() as session:
        return projects.describe(projects.change(session, name, changes))


@router.get("")
def list_projects(reader: TheReader, service: TheService, window: TheWindow) -> Page[Project]:
    with service.database.reading() as session:
        rows, cursor = page_of(session, ProjectRow, window, *([] if reader.token else [ProjectRow.public]))
    return Page(items=[projects.describe(row) for row in rows], next=cursor)


@router.get("/{name}")
def get_project(name: str, reader: TheReader, service: TheService) -> Project:
    with service.database.reading() as session:
        return projects.describe(reader.project(session, name))


@router.delete("/{name}", status_code=204, dependencies=[ADMIN])
def remove_project(name: str, service: TheService) -> None:
    """With its runs, results, findings, history and settings. Runs in flight are dropped."""
    with service.database.writing() as session:
        removal.remove_project(session, projects.named(session, name))
