"""A run, its log and its cases."""

import json
from typing import Annotated, Any

from fastapi import Depends, Query, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.reporting.table import tables_of
from opgauge.reporting.table_text import table_csv
from opgauge_dashboards import addresses, stored_report
from opgauge_dashboards.auth import TheForm, TheViewer, Viewer
from opgauge_dashboards.case_lines import LineFilter, Table
from opgauge_dashboards.case_view import showable
from opgauge_dashboards.rendering import HEADERS, page_router, redirect
from opgauge_dashboards.report_file import MOST_EXPLAINED, report_html
from opgauge_dashboards.run_view import RunView
from opgauge_dashboards.wording import without_escapes
from opgauge_service.findings import bisections
from opgauge_service.scheduling import run_flows
from opgauge_service.store import artifacts, changes, commits, imports, jobs, reports, runs, shards
from opgauge_service.store.models import RunRow, now
from opgauge_service.store.views import results
from opgauge_service.store.views.runs import log_text

router = page_router("/runs/{run_id:int}")


@router.get("")
def show_run(
    run_id: int, viewer: TheViewer, selection: Annotated[LineFilter, Depends()], hardware: str = ""
) -> Response:
    with viewer.database.reading() as session:
        row = viewer.run(session, run_id)
        if row.verdict is None:
            attempts, live = jobs.of_run(session, run_id), row.status in OPEN_STATUSES
            judged = {} if live else shards.judged_so_far(session, run_id)
            return _run_page(viewer, session, row, "open_run.html", jobs=attempts, live=live, judged=judged)
        stored = [reports.choose(session, row, hardware)] if hardware else reports.of_run(session, run_id)
        view = RunView(
            [stored_report.report_view(session, row, report) for report in stored],
            lambda line: addresses.case(run_id, line.case, line.hardware),
            selection,
        )
        table = Table.page_of(view.chosen, selection.page)
        return _run_page(viewer, session, row, "run.html", view=view, table=table, hardware=hardware)


def _run_page(viewer: Viewer, session: Session, row: RunRow, template: str, **values: Any) -> Response:
    run = runs.describe(session, row, service_url=viewer.address)
    log = without_escapes(log_text(session, row.id, tail=True))
    values["commits"] = len(commits.of_run(session, row.id))
    return viewer.page(template, project=row.project, run=run, change=changes.of_run(session, row), log=log, **values)


@router.get("/log")
def show_log(run_id: int, viewer: TheViewer) -> Response:
    with viewer.database.reading() as session:
        log = log_text(session, viewer.run(session, run_id).id, tail=False)
    return PlainTextResponse(without_escapes(log), headers=HEADERS)


@router.get("/report.json")
def download_report(run_id: int, viewer: TheViewer, hardware: str = "") -> Response:
    """The API's report, for a browser, whose cookie does not open the API."""
    with viewer.database.reading() as session:
        report = runs.report_of(session, viewer.run(session, run_id), hardware)
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="run-{run_id}.json"'}
    return Response(report.model_dump_json(), headers=headers, media_type="application/json")


@router.get("/table.csv")
def download_table(run_id: int, viewer: TheViewer, hardware: str = "") -> Response:
    with viewer.database.reading() as session:
        stored = reports.choose(session, viewer.run(session, run_id), hardware)
        tables = tables_of(reports.header(session, stored), results.table_cases(session, stored))
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="run-{run_id}.csv"'}
    return Response(table_csv(tables), headers=headers, media_type="text/csv")


@router.get("/report.html")
def download_page(run_id: int, viewer: TheViewer, hardware: str = "") -> Response:
    with viewer.database.reading() as session:
        stored = reports.choose(session, viewer.run(session, run_id), hardware)
        report = reports.load(session, stored)
        evidence = {}
        for finding in report.findings[:MOST_EXPLAINED]:
            if case := results.first_with_evidence(session, stored, showable(finding.cases, finding.kind)):
                evidence[case] = json.loads(reports.evidence_json(session, stored, case))
        scripts = artifacts.reproducers(session, run_id)
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="run-{run_id}.html"'}
    return HTMLResponse(report_html(report, evidence, scripts), headers=headers)


@router.get("/case")
def show_case(run_id: int, viewer: TheViewer, case: Annotated[str, Query(alias="id")], hardware: str = "") -> Response:
    with viewer.database.reading() as session:
        run = viewer.run(session, run_id)
        report = reports.choose(session, run, hardware)
        return viewer.page(
            "case.html",
            project=run.project,
            run=run,
            report=reports.header(session, report),
            thinned=report.thinned,
            worker=reports.worker_of(session, report, case),
            hardware=results.hardware_name(run, report),
            case=stored_report.case_view(session, report, case),
            findings=[each for each in results.tracked_in(session, run, report) if case in each.cases],
        )


@router.post("/cancel")
def cancel_run(run_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("submit")
    with viewer.database.writing() as session:
        runs.cancel(session, run_id, now=now())
    return redirect(addresses.run(run_id))


@router.post("/retry")
def retry_run(run_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("submit")
    with viewer.database.writing() as session:
        run = bisections.retry(session, run_id)
    run_flows.start(run)
    return redirect(addresses.run(run.id))


@router.post("/remove")
def remove_import(run_id: int, viewer: TheViewer, form: TheForm) -> Response:
    viewer.require("submit")
    with viewer.database.writing() as session:
        project = runs.get(session, run_id).project.name
        imports.remove(session, run_id)
    return redirect(addresses.project(project, "runs", removed=1))
