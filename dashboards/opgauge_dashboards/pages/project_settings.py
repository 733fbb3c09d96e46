"""A project's settings: its repository, webhook, deliveries and the approval of forks."""

import secrets
from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import Depends, Response

from opgauge.api.protocol import API_PREFIX, ProjectChange
from opgauge_dashboards import addresses, forms
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.rendering import INPUT_ERRORS, explain, page_router, redirect, status_of
from opgauge_service.errors import Conflict, Invalid
from opgauge_service.store import automation, changes, deliveries, projects, removal
from opgauge_service.store.models import ChangeState, ProjectRow
from opgauge_service.store.paging import Window
from opgauge_service.webhooks import approvals

_DELIVERIES_SHOWN = 15
_APPROVALS_SHOWN = 100
_UNDECIDED: tuple[ChangeState, ...] = ("waiting", "declined")  # both can still be approved

Part = Literal["source", "forge", "secret", "name"]

router = page_router()


@router.get("/projects/{name}/settings")
def show_settings(name: str, viewer: TheViewer) -> Response:
    viewer.require("read")
    return _page(viewer, name)


def _stored_forms(project: ProjectRow) -> dict[Part, dict[str, str]]:
    """What each form shows, which is never a secret."""
    shown = projects.describe(project)
    return {
        "source": {
            "repository": shown.repository,
            "suite": shown.suite or "",
            "packages": " ".join(shown.packages),
            "public": "on" if shown.public else "",
        },
        "forge": {f"forge_{key}": getattr(shown.forge, key, "") for key in ("kind", "api_url", "repository")},
        "name": {"name": shown.name},
        "secret": {"secret": project.webhook_secret or ""},  # only its version is shown, and only to administrators
    }


def _page(
    viewer: Viewer, name: str, part: str = "", form: forms.Fields | None = None, error: Exception | None = None
) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        window = Window(viewer.request.query_params.get("cursor"), _DELIVERIES_SHOWN)
        delivered, cursor = deliveries.newest(session, window, project=name)
        stored = _stored_forms(project)
        return viewer.page(
            "project_settings.html",
            status=status_of(error) if error else 200,
            project=projects.describe(project),
            hooks=f"{viewer.address}{API_PREFIX}/hooks",
            deliveries=delivered,
            cursor=cursor,
            approvals=[
                each
                for state in _UNDECIDED
                for each in changes.approvals(session, Window(limit=_APPROVALS_SHOWN), project=name, states=[state])[0]
            ],
            given={
                each: forms.refilled(form, fields) if form and each == part else fields
                for each, fields in stored.items()
                if each != "secret"
            },
            seen={
                each: {"project": project.id, "seen": forms.version_of(fields) if viewer.may("admin") else ""}
                for each, fields in stored.items()
            },
            mistake=error and explain(error),
        )


def _own_form(name: str, viewer: TheViewer, form: TheForm) -> dict[str, str]:
    viewer.require("admin")
    with viewer.database.reading() as session:
        own = str(projects.named(session, name).id)
    if form.get("project", own) != own:
        raise Conflict(f"nothing was changed, since this page was opened for an earlier project that was called {name}")
    return form


TheProjectsForm = Annotated[dict[str, str], Depends(_own_form)]


@router.post("/projects/{name}/settings/remove")
def remove_project(name: str, viewer: TheViewer, form: TheProjectsForm) -> Response:
    if form.get("confirm") != name:
        return _page(viewer, name, error=Invalid(f"nothing was removed: to remove the project, type its name, {name}"))
    with viewer.database.writing() as session:
        removal.remove_project(session, projects.named(session, name))
    return redirect(addresses.page("/settings", removed=1))


@router.post("/projects/{name}/settings/{part}")
def change_project(name: str, part: Part, viewer: TheViewer, form: TheProjectsForm) -> Response:
    secret = secrets.token_urlsafe(32) if part == "secret" else None
    try:
        with viewer.database.writing() as session:
            project = projects.named(session, name)
            automation.locked(session, project.id)
            session.refresh(project)
            forms.check_current(form, _stored_forms(project)[part])
            wanted = {"webhook_secret": secret} if secret else _CHANGES[part](project, form)
            name = projects.change(session, name, ProjectChange.model_validate(wanted)).name
    except INPUT_ERRORS as error:
        return _page(viewer, name, part, form, error)
    if secret:
        return viewer.show_once(secret, addresses.project(name, "settings"))
    return redirect(addresses.project(name, "settings", saved=part))


def _source(project: ProjectRow, form: forms.Fields) -> dict[str, Any]:
    return {
        "repository": form.get("repository", ""),
        "suite": form.get("suite") or None,
        "packages": form.get("packages", "").replace(",", " ").split(),
        "public": "public" in form,
    }


def _forge(project: ProjectRow, form: forms.Fields) -> dict[str, Any]:
    forge = {key: form.get(f"forge_{key}", "") for key in ("kind", "api_url", "repository", "token")}
    if not forge["kind"]:
        return {"forge": None}
    if forge["kind"] == "generic":
        return {"forge": {"kind": "generic"}}
    # The stored token is kept, but never sent to another address than it was given for.
    if not forge["token"] and project.forge and project.forge["api_url"] == forge["api_url"]:
        forge["token"] = project.forge["token"]
    if missing := [key.replace("api_url", "API address") for key, value in forge.items() if not value]:
        raise Invalid(f"give the forge's {' and '.join(missing)}")
    return {"forge": forge}


_CHANGES: dict[Part, Callable[[ProjectRow, forms.Fields], dict[str, Any]]] = {
    "source": _source,
    "forge": _forge,
    "name": lambda project, form: {"name": form.get("name", "")},
}


@router.post("/approvals/{approval_id:int}/{decision}")
def decide_on_fork(
    approval_id: int, decision: Literal["approve", "decline"], viewer: TheViewer, form: TheForm
) -> Response:
    viewer.require("admin")
    with viewer.database.writing() as session:
        approval = approvals.decide(session, approval_id, approved=decision == "approve")
    return redirect(addresses.run(approval.run) if approval.run else addresses.project(approval.project, "settings"))
