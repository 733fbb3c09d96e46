"""The first page, a project's, its list of runs, and a commit's."""

from typing import Literal

from fastapi import Response
from sqlalchemy.orm import Session

from opgauge.api.findings import Health
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_dashboards.auth import TheViewer, Viewer
from opgauge_dashboards.rendering import page_router
from opgauge_service.api.access import TheWindow
from opgauge_service.errors import NotFound
from opgauge_service.findings import health
from opgauge_service.store import commits
from opgauge_service.store.models import AutomationRow, ProjectRow, RunRow
from opgauge_service.store.paging import Window
from opgauge_service.store.views.commits import recent_commits
from opgauge_service.store.views.findings import of_commits, page_in
from opgauge_service.store.views.hardware import count_online, machines_of
from opgauge_service.store.views.runs import AUXILIARY, has_open, names_commit, purposes_of, queue, run_lines

_RECENT = Window(limit=10)
_FINDINGS_SHOWN = 10
_JOBS_SHOWN = 6
_COMMITS_SHOWN = 20

router = page_router()


@router.get("/")
def show_start(viewer: TheViewer, project: str = "") -> Response:
    """With one project there is nothing to choose, so it is that project's page."""
    with viewer.database.reading() as session:
        visible = viewer.projects(session)
        if project or len(visible) == 1:
            return _project_page(viewer, session, viewer.project(session, project) if project else visible[0])
        if not visible:
            viewer.check(None)
        among = RunRow.project_id.in_([each.id for each in visible])
        lines, _ = run_lines(session, _RECENT, among, RunRow.purpose.not_in(AUXILIARY))
        states = [_health(session, each) for each in visible]
        return viewer.page("projects.html", states=states, lines=lines, live=True)


@router.get("/projects/{name}")
def show_project(name: str, viewer: TheViewer) -> Response:
    with viewer.database.reading() as session:
        return _project_page(viewer, session, viewer.project(session, name))


def _health(session: Session, project: ProjectRow) -> tuple[Health, list[str]]:
    """And the hardware that its commit was judged on."""
    state = health.health_of(session, project)
    judged = (
        commits.reports_on(session, project.id, state.commit.sha, since=project.repository_changed_at)
        if state.commit
        else []
    )
    names = machines_of(session, project.id)
    return state, sorted({names[report.hardware] for report in judged if report.hardware})


def _project_page(viewer: Viewer, session: Session, project: ProjectRow) -> Response:
    own = RunRow.project_id == project.id
    lines = run_lines(session, _RECENT, own, RunRow.purpose.not_in(AUXILIARY))[0] or run_lines(session, _RECENT, own)[0]
    open_findings, _ = page_in(session, project.id, "open", Window(limit=_FINDINGS_SHOWN))
    jobs, more_jobs = queue(session, project.id, _JOBS_SHOWN)
    state, machines = _health(session, project)
    automation = session.get(AutomationRow, project.id)
    return viewer.page(
        "project.html",
        project=project,
        health=state,
        machines=machines,
        branch=automation and automation.default_branch,
        findings=open_findings,
        recent=recent_commits(session, project.id, _COMMITS_SHOWN),
        lines=lines,
        jobs=jobs,
        more_jobs=more_jobs,
        online=count_online(session),
        live=True,  # left open, it must not go on saying that the branch is healthy
    )


@router.get("/projects/{name}/runs")
def show_runs(
    name: str,
    viewer: TheViewer,
    window: TheWindow,
    purpose: str = "",
    result: Literal["", "open", "passed", "regressed", "failed", "error", "cancelled"] = "",
) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        own = RunRow.project_id == project.id
        where = [own, *([RunRow.purpose == purpose] if purpose else [])]
        unjudged = {"open": RunRow.status.in_(OPEN_STATUSES), "cancelled": RunRow.status == "cancelled"}
        where += [unjudged.get(result, RunRow.verdict == result)] if result else []
        lines, cursor = run_lines(session, window, *where)
        return viewer.page(
            "runs.html",
            project=project,
            lines=lines,
            cursor=cursor,
            live=has_open(lines),
            purpose=purpose,
            result=result,
            purposes=purposes_of(session, project.id),
        )


@router.get("/projects/{name}/commits/{sha}")
def show_commit(name: str, sha: str, viewer: TheViewer) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        measured = names_commit("head", sha) | names_commit("base", sha)
        lines, _ = run_lines(session, Window(), RunRow.project_id == project.id, measured)
        commit = commits.get(session, project.id, sha)
        if not (commit or lines):
            raise NotFound(f"the project {name!r} has measured no commit {sha[:100]!r}")
        return viewer.page(
            "commit.html",
            project=project,
            sha=sha,
            commit=commit,
            parent=commits.get(session, project.id, commit.parents[0] if commit and commit.parents else None),
            lines=lines,
            found=[(finding.role_of(sha), finding) for finding in of_commits(session, project.id, {sha})],
        )
