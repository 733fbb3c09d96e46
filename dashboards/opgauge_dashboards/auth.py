"""Who is looking, what they may do, and the forms that they send."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Cookie, Depends, Request, Response
from sqlalchemy.orm import Session

from opgauge.api.protocol import Scope
from opgauge_dashboards import addresses
from opgauge_dashboards.rendering import own_address, render
from opgauge_service.api.access import Bearer, Reader, TheAddress, TheService
from opgauge_service.errors import Forbidden, Invalid, Unauthenticated
from opgauge_service.service import Service
from opgauge_service.store import sessions, tokens
from opgauge_service.store.models import ProjectRow, TokenRow, now
from opgauge_service.store.views.projects import by_name

COOKIE = "opgauge_pass"
SessionCookie = Annotated[str, Cookie(alias=COOKIE)]


class Viewer(Reader):
    """One request for a page. With no token it sees the public projects, as over the API."""

    def __init__(self, token: TokenRow | None, request: Request, service: Service, address: str) -> None:
        super().__init__(token)
        self.request, self.database, self.address = request, service.database, address

    def check(self, project: ProjectRow | None) -> None:
        try:
            super().check(project)
        except Unauthenticated:
            raise Unauthenticated("your sign-in has ended" if COOKIE in self.request.cookies else "") from None

    def may(self, scope: Scope) -> bool:
        return self.token is not None and tokens.allows(self.token, scope)

    def require(self, scope: Scope) -> None:
        self.check(None)
        if not self.may(scope):
            raise Forbidden(f"this needs a token with the scope {scope!r}; sign in with one")

    def projects(self, session: Session) -> list[ProjectRow]:
        return by_name(session, only_public=self.token is None)

    @property
    def here(self) -> str:
        return own_address(self.request)

    @property
    def origin(self) -> str:
        return self.address.removesuffix(addresses.prefix.get())

    @property
    def sign_in(self) -> str:
        return addresses.page("/sign-in", next=self.here if self.request.method == "GET" else None)

    def link(self, **changes: object) -> str:
        """This page with some of its parameters changed; None drops one."""
        return addresses.page(self.request.url.path, **{**self.request.query_params, **changes})

    def page(self, template: str, *, status: int = 200, **values: Any) -> Response:
        return render(template, status=status, viewer=self, **values)


def _viewer(
    request: Request, service: TheService, address: TheAddress, bearer: Bearer, cookie: SessionCookie = ""
) -> Viewer:
    with service.database.reading() as session:
        if bearer:
            return Viewer(tokens.authorize(session, bearer.credentials, "read"), request, service, address)
        token_id = cookie and sessions.token_behind(session, "cookie", cookie, now=now())
        return Viewer(session.get(TokenRow, token_id) if token_id else None, request, service, address)


async def _own_form(request: Request, address: TheAddress) -> dict[str, str]:
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    # Over plain HTTP a browser names only the origin. A client that names neither is no browser.
    own_hosts = (request.headers.get("host"), urlsplit(address).netloc)
    if not (site in ("same-origin", "none") if site else origin is None or origin.partition("://")[2] in own_hosts):
        raise Forbidden("this form was sent from another site")
    form = await request.form(max_files=0)
    fields = {name: str(value).replace("\r\n", "\n").strip() for name, value in form.items()}
    if any("\0" in value for value in fields.values()):
        raise Invalid("the form holds a NUL character")
    return fields


TheViewer = Annotated[Viewer, Depends(_viewer)]
TheForm = Annotated[dict[str, str], Depends(_own_form)]
