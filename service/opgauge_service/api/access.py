"""What routes ask for: the service, a token of some scope, a window of a list."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from opgauge.protocol import MAX_WAIT_SECONDS, Scope
from opgauge_service.refusals import Unauthenticated
from opgauge_service.service import Service
from opgauge_service.store import tokens
from opgauge_service.store.models import TokenRow
from opgauge_service.store.paging import Window

# How soon a request that is held open sees what another replica did.
RECHECK_SECONDS = 2.5


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _window(
    cursor: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Window:
    return Window(cursor, limit)


TheService = Annotated[Service, Depends(_service)]
TheWindow = Annotated[Window, Depends(_window)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to hold the request open.")]


def _needs(scope: Scope) -> Any:
    def authorize(service: TheService, bearer: Bearer) -> TokenRow:
        if bearer is None:
            raise Unauthenticated("give a token in the header `Authorization: Bearer TOKEN`")
        with service.database.reading() as session:
            return tokens.authorize(session, bearer.credentials, scope)

    return Depends(authorize)


READ, SUBMIT, WORKER, ADMIN = _needs("read"), _needs("submit"), _needs("worker"), _needs("admin")
