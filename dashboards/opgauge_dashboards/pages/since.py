"""What got faster or slower since a tag."""

from fastapi import Response

from opgauge_dashboards import stored_report
from opgauge_dashboards.auth import TheViewer
from opgauge_dashboards.rendering import page_router
from opgauge_service.errors import NotFound
from opgauge_service.store import commits, reports
from opgauge_service.store.models import RunRow
from opgauge_service.store.paging import Window
from opgauge_service.store.views.commits import recent_commits
from opgauge_service.store.views.results import hardware_name
from opgauge_service.store.views.runs import run_lines
from opgauge_service.store.views.since import newest_reports

router = page_router("/projects/{name}/since")


@router.get("")
def show_since(name: str, viewer: TheViewer, tag: str = "") -> Response:
    """Only a paired run answers. Times from different days differ by more than most commits do."""
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        tags = commits.tags_of(session, project.id)
        if tag and tag not in tags:
            raise NotFound(f"{name} has no tag {tag[:200]!r} that a worker has seen")
        newest = next((each.commit for each in recent_commits(session, project.id, 1)), None)
        # Nothing has happened since a tag on the newest commit.
        tag = tag or next((each for each, sha in tags.items() if not newest or sha != newest.sha), next(iter(tags), ""))
        answers = []
        for run, report, commit in newest_reports(session, project.id, tags[tag]) if tag else ():
            header = reports.header(session, report)
            table = stored_report.table_view(session, report, header, hardware_name(run, report))
            answers.append((run, header, commit, table))
        is_open = RunRow.project_id == project.id, RunRow.finished_at.is_(None), RunRow.base.in_([tag, tags.get(tag)])
        return viewer.page(
            "since.html",
            project=project,
            tags=tags,
            tag=tag,
            newest=newest,
            answers=answers,
            waiting=run_lines(session, Window(limit=5), *is_open)[0],
        )
