"""Who may see pages: a bearer token, or the cookie that a token or a sign-in link is traded for."""

import re
from typing import Annotated

from fastapi import APIRouter, Cookie, Depends, Form, Header, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from opgauge_dashboards.rendering import HEADERS, PageRoute, sign_in_form
from opgauge_service.api.access import Bearer, TheService
from opgauge_service.refusals import Forbidden, Refusal, Unauthenticated
from opgauge_service.store import passes, tokens
from opgauge_service.store.models import now

COOKIE = "opgauge_pass"

PassCookie = Annotated[str, Cookie(alias=COOKIE)]
NextPage = Annotated[str, Query(alias="next")]

router = APIRouter(route_class=PageRoute)


def check_viewer(service: TheService, bearer: Bearer, cookie: PassCookie = "") -> None:
    with service.database.reading() as session:
        if bearer:
            tokens.authorize(session, bearer.credentials, "read")
        elif passes.token_behind(session, "cookie", cookie, now=now()) is None:
            raise Unauthenticated("your sign-in has ended" if cookie else "")


async def _check_own_form(sec_fetch_site: Annotated[str, Header()] = "same-origin") -> None:
    if sec_fetch_site not in ("same-origin", "none"):
        raise Forbidden("this form was sent from another site")


@router.get("/sign-in")
def show_form(then: NextPage = "/") -> Response:
    return sign_in_form(then=then, status=200)


@router.post("/sign-in", dependencies=[Depends(_check_own_form)])
def sign_in_with_token(
    request: Request, service: TheService, token: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    try:
        with service.database.reading() as session:
            token_id = tokens.authorize(session, token.strip(), "read").id
    except Refusal as refusal:
        return sign_in_form(then=then, mistake=str(refusal), status=refusal.status)
    with service.database.writing() as session:
        return _admit(session, request, token_id, then)


@router.get("/sign-in/{code}")
def sign_in_with_link(code: str, request: Request, service: TheService, then: NextPage = "/") -> Response:
    with service.database.writing() as session:
        if token_id := passes.token_behind(session, "link", code, now=now()):
            return _admit(session, request, token_id, then)
    return sign_in_form(then=then, mistake="this sign-in link has expired")


@router.post("/sign-out", dependencies=[Depends(_check_own_form)])
def sign_out(service: TheService, cookie: PassCookie = "") -> Response:
    with service.database.writing() as session:
        passes.withdraw(session, cookie)
    response = RedirectResponse("/sign-in", 303, HEADERS)
    response.delete_cookie(COOKIE)
    return response


def _admit(session: Session, request: Request, token_id: int, then: str) -> Response:
    # To a browser, //host and /\host are other sites.
    is_own_page = re.fullmatch(r"/(?![/\\])[!-~]*", then)
    response = RedirectResponse(then if is_own_page else "/", 303, HEADERS)
    response.set_cookie(
        COOKIE,
        passes.issue(session, "cookie", token_id, now=now()),
        max_age=int(passes.LIFETIME["cookie"].total_seconds()),
        httponly=True,
        samesite="lax",  # not strict: a link in a review must open its run
        secure=request.url.scheme == "https",
    )
    return response
