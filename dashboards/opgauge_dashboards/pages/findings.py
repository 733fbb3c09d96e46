"""A project's findings, the page that explains one, and dealing with it."""

from datetime import timedelta
from typing import Literal

from fastapi import Response

from opgauge.api.findings import Acceptance, Muting
from opgauge.metrics import LEADING, changed
from opgauge.records import Hardware
from opgauge_dashboards import addresses, forms, stored_report
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.case_lines import Table
from opgauge_dashboards.case_view import showable
from opgauge_dashboards.charts.history import history_chart
from opgauge_dashboards.rendering import INPUT_ERRORS, explain, page_router, redirect, status_of
from opgauge_service.api.access import TheWindow
from opgauge_service.errors import Invalid
from opgauge_service.findings import bisections, triage
from opgauge_service.history import series as history
from opgauge_service.scheduling import run_flows
from opgauge_service.store import automation, commits, findings
from opgauge_service.store.models import FindingRow, RunRow, now
from opgauge_service.store.paging import by_id
from opgauge_service.store.views import history as history_queries
from opgauge_service.store.views import results
from opgauge_service.store.views.findings import ShownState, page_in

_CASES_SHOWN = 10
_COMMITS_DRAWN = 100

router = page_router()


@router.get("/projects/{name}/findings")
def show_findings(
    name: str,
    viewer: TheViewer,
    window: TheWindow,
    state: ShownState = "open",
) -> Response:
    with viewer.database.reading() as session:
        project = viewer.project(session, name)
        described, cursor = page_in(session, project.id, state, window)
        return viewer.page("findings.html", project=project, findings=described, state=state, cursor=cursor)


@router.get("/findings/{finding_id:int}")
def show_finding(finding_id: int, viewer: TheViewer) -> Response:
    return _finding_page(viewer, finding_id)


def _finding_page(viewer: Viewer, finding_id: int, error: Exception | None = None, note: str = "") -> Response:
    with viewer.database.reading() as session:
        found = by_id(session, FindingRow, finding_id)
        viewer.check(found.project if found else None)
        row = findings.get(session, finding_id)
        finding = findings.detail(session, row)
        run, report = session.get_one(RunRow, finding.run), row.report
        by_case = {
            line.case: line for line in stored_report.stored_lines(session, report, op=row.op) if line.check == row.kind
        }
        lines = [by_case[case] for case in row.cases if case in by_case]
        case = (
            stored_report.case_view(session, report, finding.case, row.reproducer) if finding.case in by_case else None
        )
        charted = results.first_with_evidence(session, report, showable(row.cases, row.kind))
        metric = next(iter(changed(case.result, row.kind, "worse") if case else ()), LEADING[row.kind])
        series = history.series(session, row.project, finding.case, limit=_COMMITS_DRAWN)
        marked = history_queries.touching(history_queries.findings_of(session, row.project, row.op), [finding.case])
        shas = {row.good, row.bad, row.fixed_by, *(sha for step in finding.steps for sha in (step.base, step.head))}
        return viewer.page(
            "finding.html",
            status=status_of(error) if error else 200,
            project=row.project,
            finding=finding,
            machine=Hardware.model_validate(row.hardware.description),
            hardware=results.hardware_name(run, report),
            case=case,
            another=stored_report.case_view(session, report, charted) if charted and charted != finding.case else None,
            thinned=report.thinned,
            table=Table(lines if "all_cases" in viewer.request.query_params else lines[:_CASES_SHOWN], len(lines)),
            history=history_chart("History", series, metric, marked),
            commits={sha: commit for sha in shas if (commit := commits.get(session, row.project_id, sha))},
            tomorrow=(now() + timedelta(days=1)).date(),
            next_week=(now() + timedelta(days=7)).date(),
            live=finding.bisecting and not error,
            mistake=error and explain(error),
            seen={"seen": forms.version_of(_stored_state(row))},
            note=note,
        )


def _stored_state(row: FindingRow) -> dict[str, str]:
    """What a form was sent against. A mute that has run out is none."""
    muted = row.muted_until if findings.is_muted(row) else None
    return {"state": row.state, "note": row.note or "", "mute": str(muted or "")}


@router.post("/findings/{finding_id:int}/resume")
def resume_bisection(finding_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("submit")
    with viewer.database.writing() as session:
        step = findings.detail(session, findings.get(session, finding_id)).stopped_step
        run = bisections.retry(session, step.run) if step else None
    if run:
        run_flows.start(run)
    return redirect(addresses.finding(finding_id))


@router.post("/findings/{finding_id:int}/{action}")
def deal_with_finding(
    finding_id: int, action: Literal["accept", "reopen", "mute", "unmute"], viewer: TheViewer, form: TheForm
) -> Response:
    viewer.require("submit")
    try:
        with viewer.database.writing() as session:
            row = findings.get(session, finding_id)
            automation.locked(session, row.project_id)
            session.refresh(row)
            forms.check_current(form, _stored_state(row))
            if action == "accept":
                if not form.get("note"):
                    raise Invalid("say why this regression is acceptable")
                triage.accept(session, finding_id, Acceptance(note=form["note"]).note, by=viewer.name)
            elif action == "reopen":
                triage.reopen(session, finding_id, by=viewer.name)
            else:
                muting = Muting.model_validate({"until": form.get("until", "") if action == "mute" else None})
                triage.mute(session, finding_id, muting.until, by=viewer.name)
    except INPUT_ERRORS as error:
        return _finding_page(viewer, finding_id, error, form.get("note", ""))
    return redirect(addresses.finding(finding_id))
