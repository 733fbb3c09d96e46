"""The service's settings: its projects and tokens."""

from collections.abc import Mapping

from fastapi import Response

from opgauge.api.protocol import NewProject, NewToken
from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.rendering import INPUT_ERRORS, explain, page_router, redirect, status_of
from opgauge_service.errors import Conflict
from opgauge_service.store import accounts, projects, tokens
from opgauge_service.store.views.projects import live_tokens

router = page_router("/settings")


@router.get("")
def show_settings(viewer: TheViewer) -> Response:
    viewer.require("read")
    return _page(viewer, {})


def _page(viewer: Viewer, given: Mapping[str, str], error: Exception | None = None) -> Response:
    with viewer.database.reading() as session:
        return viewer.page(
            "settings.html",
            status=status_of(error) if error else 200,
            projects=list(map(projects.describe, viewer.projects(session))),
            tokens=live_tokens(session, viewer.request.app.state.provider.access) if viewer.may("admin") else [],
            given=given,
            mistake=error and explain(error),
            is_account=accounts.is_account,
        )


@router.post("/projects")
def create_project(viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    try:
        new = NewProject(name=form.get("name", ""), repository=form.get("repository", ""), public="public" in form)
        with viewer.database.writing() as session:
            projects.create(session, new)
    except INPUT_ERRORS as error:
        return _page(viewer, form, error)
    return redirect(addresses.project(new.name))


@router.post("/tokens")
def create_token(viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    try:
        new = NewToken.model_validate({"name": form.get("holder", ""), "scopes": [form.get("scope")]})
    except INPUT_ERRORS as error:
        return _page(viewer, form, error)
    with viewer.database.writing() as session:
        _, secret = tokens.issue(session, new.name, new.scopes)
    return viewer.show_once(secret, addresses.page("/settings"))


@router.post("/tokens/{token_id:int}/revoke")
def revoke_token(token_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    if viewer.token and viewer.token.id == token_id:
        raise Conflict("you are signed in with this token; sign in with another to revoke it")
    with viewer.database.writing() as session:
        tokens.revoke(session, token_id)
    return redirect(addresses.page("/settings") + "#tokens")
