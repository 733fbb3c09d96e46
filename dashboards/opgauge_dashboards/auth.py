"""Who is looking, what they may do, and the forms that they send."""

from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, Request, Response
from fastapi.security.utils import get_authorization_scheme_param
from sqlalchemy.orm import Session

from opgauge.api.protocol import Scope
from opgauge_dashboards import addresses, cookies
from opgauge_dashboards.rendering import own_address, redirect, render
from opgauge_service.api.access import Reader, TheAddress, address_of
from opgauge_service.errors import Forbidden, Invalid, Unauthenticated
from opgauge_service.service import Service
from opgauge_service.store import sessions, tokens
from opgauge_service.store.models import ProjectRow, TokenRow, now
from opgauge_service.store.views.projects import by_name

_SHOWN_WITHIN = timedelta(minutes=1)


class Viewer(Reader):
    """One request for a page. With no token it sees the public projects, as over the API."""

    def __init__(self, token: TokenRow | None, request: Request, service: Service, address: str) -> None:
        super().__init__(token)
        self.request, self.database, self.address = request, service.database, address

    def check(self, project: ProjectRow | None) -> None:
        try:
            super().check(project)
        except Unauthenticated:
            raise Unauthenticated("your sign-in has ended" if cookies.SESSION in self.request.cookies else "") from None

    @property
    def name(self) -> str:
        return self.token.name if self.token else ""

    def may(self, scope: Scope) -> bool:
        return self.token is not None and tokens.allows(self.token, scope)

    def require(self, scope: Scope) -> None:
        self.check(None)
        if not self.may(scope):
            raise Forbidden(f"you are signed in as {self.name}, and this needs the scope {scope!r}")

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

    def only(self, kept: str, /, **parameters: object) -> str:
        """This page with these parameters, and of its own just one."""
        return addresses.page(self.request.url.path, **{kept: self.request.query_params.get(kept)} | parameters)

    def page(self, template: str, *, status: int = 200, **values: Any) -> Response:
        secret = self.request.cookies.get(cookies.NEW_SECRET) if self.may("admin") else None
        shows = secret and self.request.method == "GET" and "made" in self.request.query_params
        response = render(template, status=status, viewer=self, secret=secret if shows else None, **values)
        if shows:
            cookies.take_back(response, self.request, cookies.NEW_SECRET, page=addresses.page(self.request.url.path))
        return response

    def show_once(self, secret: str, page: str, what: str) -> Response:
        """Redirects, so that a reload makes no second secret. It goes by cookie, since addresses are logged."""
        response = redirect(addresses.with_query(page, made=what))
        cookies.give(response, self.request, cookies.NEW_SECRET, secret, _SHOWN_WITHIN, page=page)
        return response


def viewer_of(request: Request) -> Viewer:
    service: Service = request.app.state.service
    scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
    token = None
    with service.database.reading() as session:
        if scheme.lower() == "bearer":
            token = tokens.authorize(session, secret, "read")
        elif token_id := sessions.token_behind(session, "cookie", request.cookies.get(cookies.SESSION, ""), now=now()):
            token = session.get_one(TokenRow, token_id)
    honoured = token and request.app.state.provider.access.honour(token)
    return Viewer(token if honoured else None, request, service, address_of(request, service))


def sign_in_form(request: Request, *, then: str, mistake: str | None = None, status: int = 401) -> Response:
    response = render(
        "sign_in.html", status=status, then=then, mistake=mistake, provider=request.app.state.provider.name
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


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


TheViewer = Annotated[Viewer, Depends(viewer_of)]
TheForm = Annotated[dict[str, str], Depends(_own_form)]
