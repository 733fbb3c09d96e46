"""The service's settings: its projects and tokens."""

from collections.abc import Mapping

import sqlalchemy as sa
from fastapi import Response

from opgauge.api.protocol import NewProject, NewToken
from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.rendering import MISTAKES, explain, page_router, redirect
from opgauge_service.errors import Conflict, Invalid
from opgauge_service.store import projects, tokens
from opgauge_service.store.models import TokenRow

router = page_router("/settings")


@router.get("")
def show_settings(viewer: TheViewer) -> Response:
    viewer.require("read")
    return _page(viewer, {})


def _page(viewer: Viewer, given: Mapping[str, str], mistake: str | None = None, secret: str | None = None) -> Response:
    with viewer.database.reading() as session:
        live = sa.select(TokenRow).filter_by(revoked_at=None).order_by(TokenRow.id.desc())
        return viewer.page(
            "settings.html",
            status=Invalid.status if mistake else 200,
            projects=list(map(projects.describe, viewer.projects(session))),
            tokens=session.scalars(live).all() if viewer.may("admin") else [],
            given=given,
            mistake=mistake,
            secret=secret,
        )


@router.post("/projects")
def create_project(viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    try:
        new = NewProject(name=form.get("name", ""), repository=form.get("repository", ""), public="public" in form)
        with viewer.database.writing() as session:
            projects.create(session, new)
    except MISTAKES as error:
        return _page(viewer, form, explain(error))
    return redirect(addresses.project(new.name))


@router.post("/tokens")
def create_token(viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    try:
        new = NewToken.model_validate({"name": form.get("holder", ""), "scopes": [form.get("scope")]})
    except MISTAKES as error:
        return _page(viewer, form, explain(error))
    with viewer.database.writing() as session:
        _, secret = tokens.issue(session, new.name, new.scopes)
    return _page(viewer, {}, secret=secret)


@router.post("/tokens/{token_id:int}/revoke")
def revoke_token(token_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    if viewer.token and viewer.token.id == token_id:
        raise Conflict("you are signed in with this token; sign in with another to revoke it")
    with viewer.database.writing() as session:
        tokens.revoke(session, token_id)
    return redirect("/settings#tokens")
