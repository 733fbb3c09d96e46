"""The form that compares any two revisions, or finds the runs that did."""

from collections.abc import Mapping

from fastapi import Response

from opgauge.api.protocol import NewRun
from opgauge_dashboards import addresses
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.rendering import INPUT_ERRORS, explain, page_router, redirect
from opgauge_service.errors import Invalid
from opgauge_service.scheduling import run_flows
from opgauge_service.store import commits, runs, workers
from opgauge_service.store.models import RunRow
from opgauge_service.store.paging import Window
from opgauge_service.store.views.commits import newest_commits
from opgauge_service.store.views.hardware import all_workers
from opgauge_service.store.views.runs import names_commit, run_lines

_COMMITS_OFFERED = 100
_FIELDS = ("base", "head", "hardware", "checks")

router = page_router("/projects/{name}/compare")


@router.get("")
def show_form(name: str, viewer: TheViewer) -> Response:
    return _form(viewer, name, viewer.request.query_params)


def _form(viewer: Viewer, name: str, sent: Mapping[str, str], mistake: str | None = None) -> Response:
    given = {field: sent.get(field, "").strip() for field in _FIELDS}
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        asked = [names_commit(side, given[side]) for side in ("base", "head") if given[side]]
        fleet = [each for each in all_workers(session) if not each.revoked_at] if viewer.token else []
        return viewer.page(
            "compare.html",
            status=Invalid.status if mistake else 200,
            project=project,
            given=given,
            mistake=mistake,
            lines=run_lines(session, Window(limit=20), RunRow.project_id == project.id, *asked)[0] if asked else None,
            names=sorted({each for worker in fleet for each in workers.answers_to(worker)}),
            tags=commits.tags_of(session, project.id),
            commits=newest_commits(session, project.id, _COMMITS_OFFERED),
        )


@router.post("")
def submit_run(name: str, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("submit")
    try:
        if not form.get("head"):
            raise Invalid("give the head: the commit, branch or tag to judge")
        new = NewRun.model_validate(
            {
                "project": name,
                "head": form["head"],
                "base": form.get("base") or None,
                "hardware": form.get("hardware", "").replace(",", " ").split(),
                "checks": [form["checks"]] if form.get("checks") else None,
            }
        )
        with viewer.database.writing() as session:
            run = runs.create(session, new, idempotency_key=None)
    except INPUT_ERRORS as error:
        return _form(viewer, name, form, explain(error))
    run_flows.start(run)
    return redirect(addresses.run(run.id))
