"""The service's settings: its projects and tokens."""

from collections.abc import Mapping

import sqlalchemy as sa
from fastapi import Response

from opgauge.api.protocol import NewProject, NewToken
from opgauge_dashboards import addresses
from opgauge_dashboards.rendering import MISTAKES, explain, page_router, redirect
from opgauge_dashboards.visits import TheForm, TheVisit, Visit
from opgauge_service.refusals import Conflict, Invalid
from opgauge_service.store import projects, tokens
from opgauge_service.store.models import TokenRow

router = page_router("/settings")


@router.get("")
def show_settings(visit: TheVisit) -> Response:
    visit.require("read")
    return _page(visit, {})


def _page(visit: Visit, given: Mapping[str, str], mistake: str | None = None, secret: str | None = None) -> Response:
    with visit.database.reading() as session:
        live = sa.select(TokenRow).filter_by(revoked_at=None).order_by(TokenRow.id.desc())
        return visit.page(
            "settings.html",
            status=Invalid.status if mistake else 200,
            projects=list(map(projects.describe, visit.projects(session))),
            tokens=session.scalars(live).all() if visit.may("admin") else [],
            given=given,
            mistake=mistake,
            secret=secret,
        )


@router.post("/projects")
def create_project(visit: TheVisit, form: TheForm) -> Response:
    visit.require("admin")
    try:
        new = NewProject(name=form.get("name", ""), repository=form.get("repository", ""), public="public" in form)
        with visit.database.writing() as session:
            projects.create(session, new)
    except MISTAKES as error:
        return _page(visit, form, explain(error))
    return redirect(addresses.project(new.name))


@router.post("/tokens")
def create_token(visit: TheVisit, form: TheForm) -> Response:
    visit.require("admin")
    try:
        new = NewToken.model_validate({"name": form.get("holder", ""), "scopes": [form.get("scope")]})
    except MISTAKES as error:
        return _page(visit, form, explain(error))
    with visit.database.writing() as session:
        _, secret = tokens.issue(session, new.name, new.scopes)
    return _page(visit, {}, secret=secret)


@router.post("/tokens/{token_id:int}/revoke")
def revoke_token(token_id: int, visit: TheVisit, form: TheForm) -> Response:
    visit.require("admin")
    if visit.token and visit.token.id == token_id:
        raise Conflict("you are signed in with this token; sign in with another to revoke it")
    with visit.database.writing() as session:
        tokens.revoke(session, token_id)
    return redirect("/settings#tokens")
