"""Trading a token or a sign-in link for a cookie."""

import re
from typing import Annotated

from fastapi import Query, Request, Response
from sqlalchemy.orm import Session

from opgauge_dashboards import addresses
from opgauge_dashboards.auth import COOKIE, SessionCookie, TheForm
from opgauge_dashboards.rendering import page_router, redirect, sign_in_form
from opgauge_service.api.access import TheService
from opgauge_service.errors import RequestError
from opgauge_service.store import sessions, tokens
from opgauge_service.store.models import now

NextPage = Annotated[str, Query(alias="next")]

router = page_router()


@router.get("/sign-in")
def show_form(then: NextPage = "/") -> Response:
    return sign_in_form(then=then, status=200)


@router.post("/sign-in")
def sign_in_with_token(request: Request, service: TheService, form: TheForm) -> Response:
    then = form.get("then", "/")
    try:
        with service.database.reading() as session:
            token_id = tokens.authorize(session, form.get("token", ""), "read").id
    except RequestError as refusal:
        return sign_in_form(then=then, mistake=str(refusal), status=refusal.status)
    with service.database.writing() as session:
        return _admit(session, request, token_id, then)


@router.get("/sign-in/{code}")
def sign_in_with_link(code: str, request: Request, service: TheService, then: NextPage = "/") -> Response:
    with service.database.writing() as session:
        if token_id := sessions.token_behind(session, "link", code, now=now()):
            return _admit(session, request, token_id, then)
    return sign_in_form(then=then, mistake="this sign-in link has expired")


@router.post("/sign-out")
def sign_out(service: TheService, form: TheForm, cookie: SessionCookie = "") -> Response:
    with service.database.writing() as session:
        sessions.withdraw(session, cookie)
    response = redirect(addresses.page("/sign-in"))
    response.delete_cookie(COOKIE)
    return response


def _admit(session: Session, request: Request, token_id: int, then: str) -> Response:
    # To a browser, //host and /\host are other sites.
    is_own_page = re.fullmatch(r"/(?![/\\])[!-~]*", then)
    response = redirect(then if is_own_page else "/")
    response.set_cookie(
        COOKIE,
        sessions.issue(session, "cookie", token_id, now=now()),
        max_age=int(sessions.LIFETIME["cookie"].total_seconds()),
        httponly=True,
        samesite="lax",  # not strict: a link in a review must open its run
        secure=request.url.scheme == "https",
    )
    return response
