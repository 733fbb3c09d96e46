"""What routes ask for: the service, a token of some scope, a reader, a window of a list."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session
from starlette.convertors import IntegerConvertor, register_url_convertor

from opgauge.api.protocol import MAX_WAIT_SECONDS, Scope
from opgauge_service.errors import NotFound, Unauthenticated
from opgauge_service.service import Service
from opgauge_service.store import projects, runs, tokens
from opgauge_service.store.models import ProjectRow, RunRow, TokenRow
from opgauge_service.store.paging import Window

# A request that is held open is woken when there is news; this is for a wake-up that got lost.
RECHECK_SECONDS = 5.0
NO_TOKEN = "give a token in the header `Authorization: Bearer TOKEN`"


class _RowId(IntegerConvertor):
    regex = "[0-9]{1,30}"  # Python refuses to read a number of thousands of digits


register_url_convertor("int", _RowId())  # every module with routes imports this one first


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]


def address_of(request: Request, service: Service) -> str:
    return service.public_url or str(request.base_url).rstrip("/")


async def _address(request: Request, service: TheService) -> str:
    return address_of(request, service)


async def _window(
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Window:
    return Window(cursor, limit)


TheAddress = Annotated[str, Depends(_address)]
TheWindow = Annotated[Window, Depends(_window)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to hold the request open.")]


def _needs(scope: Scope) -> Any:
    def authorize(service: TheService, bearer: Bearer) -> TokenRow:
        if bearer is None:
            raise Unauthenticated(NO_TOKEN)
        with service.database.reading() as session:
            return tokens.authorize(session, bearer.credentials, scope)

    return Depends(authorize)


READ, SUBMIT, WORKER, ADMIN = _needs("read"), _needs("submit"), _needs("worker"), _needs("admin")


class Reader:
    """With a token, it reads all; with none, the public projects, and it cannot tell a private one from none."""

    def __init__(self, token: TokenRow | None) -> None:
        self.token = token

    def check(self, project: ProjectRow | None) -> None:
        """None stands for what belongs to no one project."""
        if self.token is None and not (project and project.public):
            raise Unauthenticated(NO_TOKEN)

    def project(self, session: Session, name: str) -> ProjectRow:
        try:
            project = projects.named(session, name)
        except NotFound:
            self.check(None)
            raise
        self.check(project)
        return project

    def run(self, session: Session, run_id: int) -> RunRow:
        try:
            run = runs.get(session, run_id)
        except NotFound:
            self.check(None)
            raise
        self.check(run.project)
        return run


def _reader(service: TheService, bearer: Bearer) -> Reader:
    with service.database.reading() as session:
        if bearer:
            return Reader(tokens.authorize(session, bearer.credentials, "read"))
        if not projects.any_public(session):
            raise Unauthenticated(NO_TOKEN)
    return Reader(None)


TheReader = Annotated[Reader, Depends(_reader)]
