"""A project's settings: its repository, webhook, deliveries and the approval of forks."""

import secrets
from collections.abc import Mapping
from typing import Any, Literal

from fastapi import Response

from opgauge.api.protocol import API_PREFIX, ProjectChange, without_credentials
from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.rendering import INPUT_ERRORS, explain, page_router, redirect
from opgauge_service.errors import Invalid
from opgauge_service.store import changes, deliveries, projects
from opgauge_service.store.models import ProjectRow
from opgauge_service.store.paging import Window
from opgauge_service.webhooks import approvals

_DELIVERIES_SHOWN = 15

router = page_router()


@router.get("/projects/{name}/settings")
def show_settings(name: str, viewer: TheViewer) -> Response:
    viewer.require("read")
    return _page(viewer, name, {})


def _page(
    viewer: Viewer, name: str, given: Mapping[str, str], mistake: str | None = None, secret: str | None = None
) -> Response:
    with viewer.database.reading() as session:
        project = projects.describe(viewer.project(session, name))
        window = Window(viewer.request.query_params.get("cursor"), _DELIVERIES_SHOWN)
        delivered, cursor = deliveries.newest(session, window, project=name)
        stored = {
            "repository": project.repository,
            "suite": project.suite or "",
            "packages": " ".join(project.packages),
        }
        stored |= {f"forge_{key}": value for key, value in project.forge or ()}
        return viewer.page(
            "project_settings.html",
            status=Invalid.status if mistake else 200,
            project=project,
            hooks=f"{viewer.address}{API_PREFIX}/hooks",
            deliveries=delivered,
            cursor=cursor,
            approvals=changes.approvals(session, Window(limit=100), project=name)[0],
            given=stored | dict(given),
            public="public" in given if "repository" in given else project.public,
            mistake=mistake,
            secret=secret,
        )


@router.post("/projects/{name}/settings/{part}")
def change_project(name: str, part: Literal["source", "forge", "secret"], viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("admin")
    secret = secrets.token_urlsafe(32) if part == "secret" else None
    try:
        with viewer.database.writing() as session:
            project = projects.named(session, name)
            wanted = {"webhook_secret": secret} if secret else (_source if part == "source" else _forge)(project, form)
            projects.change(session, name, ProjectChange.model_validate(wanted))
    except INPUT_ERRORS as error:
        return _page(viewer, name, form, explain(error))
    return (
        _page(viewer, name, {}, secret=secret) if secret else redirect(addresses.project(name, "settings", saved=part))
    )


def _source(project: ProjectRow, form: Mapping[str, str]) -> dict[str, Any]:
    repository = form.get("repository", "")
    return {
        # The form shows the address without its password, which must survive a save.
        "repository": None if repository == without_credentials(project.repository) else repository,
        "suite": form.get("suite") or None,
        "packages": form.get("packages", "").replace(",", " ").split(),
        "public": "public" in form,
    }


def _forge(project: ProjectRow, form: Mapping[str, str]) -> dict[str, Any]:
    forge = {key: form.get(f"forge_{key}", "") for key in ("kind", "api_url", "repository", "token")}
    if not forge["kind"]:
        return {"forge": None}
    # The stored token is kept, but never sent to another address than it was given for.
    if not forge["token"] and project.forge and project.forge["api_url"] == forge["api_url"]:
        forge["token"] = project.forge["token"]
    if missing := [key.replace("api_url", "API address") for key, value in forge.items() if not value]:
        raise Invalid(f"give the forge's {' and '.join(missing)}")
    return {"forge": forge}


@router.post("/approvals/{approval_id:int}/{decision}")
def decide_on_fork(
    approval_id: int, decision: Literal["approve", "decline"], viewer: TheViewer, form: TheForm
) -> Response:
    viewer.require("admin")
    with viewer.database.writing() as session:
        approval = approvals.decide(session, approval_id, approved=decision == "approve")
    return redirect(addresses.run(approval.run) if approval.run else addresses.project(approval.project, "settings"))
