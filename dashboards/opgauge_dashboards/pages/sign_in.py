"""Trading a token, a sign-in link or an account of the team's for a cookie."""

import re
import secrets
from datetime import timedelta
from typing import Annotated
from urllib.parse import parse_qsl, urlencode

from fastapi import Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.orm import Session

from opgauge_dashboards import addresses, cookies
from opgauge_dashboards.auth import TheForm, TheViewer, sign_in_form, sign_on_of
from opgauge_dashboards.oidc import Provider, ProviderFailed
from opgauge_dashboards.rendering import page_router, redirect
from opgauge_service.api.access import TheAddress, TheService
from opgauge_service.errors import Forbidden, Invalid, NotFound, RequestError
from opgauge_service.store import sessions, tokens
from opgauge_service.store.accounts import Account
from opgauge_service.store.models import now

_CALLBACK = "/sign-in/oidc/callback"
_LONGEST_KEPT = 1000  # of the next page's address, so that the cookie stays within what browsers keep
_TIME_AT_PROVIDER = timedelta(minutes=15)
# The provider is asked only at sign-in, so this is how long someone who left the team keeps their access.
_ACCOUNT_LIFETIME = timedelta(hours=12)

NextPage = Annotated[str, Query(alias="next")]

router = page_router()


@router.get("/sign-in")
def show_form(viewer: TheViewer, then: NextPage = "") -> Response:
    return viewer.page("sign_in.html", then=then, mistake=None, **sign_on_of(viewer.request))


@router.post("/sign-in")
def sign_in_with_token(request: Request, service: TheService, form: TheForm) -> Response:
    then = form.get("then", "")
    try:
        with service.database.reading() as session:
            token_id = tokens.authorize(session, form.get("token", ""), "read").id
    except RequestError as refusal:
        return sign_in_form(request, then=then, mistake=str(refusal), status=refusal.status)
    with service.database.writing() as session:
        return _admit(session, request, token_id, then)


async def _provider(request: Request) -> Provider:
    provider: Provider = request.app.state.provider
    if not provider.name:
        raise NotFound("this service has no OpenID Connect provider; sign in with a token")
    return provider


TheProvider = Annotated[Provider, Depends(_provider)]


@router.get("/sign-in/oidc")
async def go_to_provider(request: Request, provider: TheProvider, address: TheAddress, then: NextPage = "") -> Response:
    try:
        kept = await provider.begin(address + _CALLBACK)
    except ProviderFailed as error:
        return sign_in_form(request, then=then, mistake=str(error), status=error.status)
    response = redirect(kept.pop("url"))
    kept["then"] = then if len(then) <= _LONGEST_KEPT else ""
    cookies.give(response, request, cookies.SIGN_IN, urlencode(kept), _TIME_AT_PROVIDER)
    return response


@router.get(_CALLBACK)
async def come_back(request: Request, service: TheService, provider: TheProvider, address: TheAddress) -> Response:
    kept, given = dict(parse_qsl(cookies.read(request, cookies.SIGN_IN))), request.query_params
    then = kept.get("then", "")

    def admit(account: Account) -> Response:
        with service.database.writing() as session:
            if token := provider.access.token_for(session, account):
                return _admit(session, request, token.id, then, _ACCOUNT_LIFETIME)
        raise Forbidden(
            f"the account {account.name} is on none of this service's lists; ask its administrator. "
            f"{provider.name} sent: {account}"
        )

    try:
        if not (kept.get("state") and secrets.compare_digest(kept["state"].encode(), given.get("state", "").encode())):
            raise Invalid(f"this sign-in was begun too long ago, in another browser, or not at {address}; try again")
        if "error" in given:
            raise Forbidden(f"{provider.name} refused: {given.get('error_description') or given['error']}"[:300])
        account = await provider.account(address + _CALLBACK, given.get("code", ""), kept)
        response = await run_in_threadpool(admit, account)
    except RequestError as error:
        response = sign_in_form(request, then=then, mistake=str(error), status=error.status)
    cookies.take_back(response, request, cookies.SIGN_IN)
    return response


@router.get("/sign-in/{code}")
def sign_in_with_link(code: str, viewer: TheViewer, then: NextPage = "/") -> Response:
    then = addresses.page(then)  # a link is made where the proxy's path is not known
    with viewer.database.writing() as session:
        if token_id := sessions.redeem_link(session, code, now=now()):
            return _admit(session, viewer.request, token_id, then)
    if viewer.token:
        return redirect(_own_page(then))
    return sign_in_form(viewer.request, then=then, mistake="this sign-in link has expired, or has been used")


@router.post("/sign-out")
def sign_out(request: Request, service: TheService, form: TheForm) -> Response:
    with service.database.writing() as session:
        sessions.withdraw(session, cookies.read(request, cookies.SESSION))
    response = redirect(addresses.page("/sign-in"))
    cookies.take_back(response, request, cookies.SESSION)
    return response


def _own_page(then: str) -> str:
    # To a browser, //host and /\host are other sites.
    first = addresses.page("/")
    return then if re.fullmatch(re.escape(first) + r"(?![/\\])[!-~]*", then) else first


def _admit(
    session: Session, request: Request, token_id: int, then: str, lifetime: timedelta = sessions.LIFETIME["cookie"]
) -> Response:
    response = redirect(_own_page(then))
    secret = sessions.issue(session, "cookie", token_id, now=now(), lifetime=lifetime)
    cookies.give(response, request, cookies.SESSION, secret, lifetime)
    return response
