"""Who is looking, what they may do, and the forms that they send."""

import secrets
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
            had_signed_in = cookies.read(self.request, cookies.SESSION)
            raise Unauthenticated("your sign-in has ended" if had_signed_in else "") from None

    @property
    def name(self) -> str:
        return self.token.name if self.token else ""

    def may(self, scope: Scope) -> bool:
        return self.token is not None and tokens.allows(self.token, scope)

    def require(self, scope: Scope) -> None:
        self.check(None)
        if not self.may(scope):
            claims = f". Your provider sent: {self.token.claims}" if self.token and self.token.claims else ""
            raise Forbidden(f"you are signed in as {self.name}, and this needs the scope {scope!r}{claims}")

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
        cookie = cookies.NEW_SECRET + self.request.query_params.get("made", "")
        secret = self.may("admin") and cookies.read(self.request, cookie)
        response = render(template, status=status, viewer=self, secret=secret, **values)
        if secret:
            cookies.take_back(response, self.request, cookie)
        return response

    def show_once(self, secret: str, page: str) -> Response:
        """Redirects, so that a reload makes no second secret. It goes by cookie, since addresses are logged."""
        tag = secrets.token_hex(4)  # so that no other page or tab shows it
        response = redirect(addresses.with_query(page, made=tag))
        cookies.give(response, self.request, cookies.NEW_SECRET + tag, secret, _SHOWN_WITHIN)
        return response


def viewer_of(request: Request) -> Viewer:
    service: Service = request.app.state.service
    scheme, secret = get_authorization_scheme_param(request.headers.get("authorization"))
    token = None
    with service.database.reading() as session:
        if scheme.lower() == "bearer":
            token = tokens.authorize(session, secret, "read")
        elif token_id := sessions.token_behind(session, "cookie", cookies.read(request, cookies.SESSION), now=now()):
            token = session.get_one(TokenRow, token_id)
    honoured = token and request.app.state.provider.access.honour(token)
    return Viewer(token if honoured else None, request, service, address_of(request, service))


def sign_on_of(request: Request) -> dict[str, Any]:
    """It begins at the address to which the provider returns, or the browser would come back without its cookie."""
    address = address_of(request, request.app.state.service)
    return {"provider": request.app.state.provider.name, "sign_on": f"{address}/sign-in/oidc"}


def sign_in_form(request: Request, *, then: str, mistake: str | None = None, status: int = 401) -> Response:
    response = render("sign_in.html", status=status, then=then, mistake=mistake, **sign_on_of(request))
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
