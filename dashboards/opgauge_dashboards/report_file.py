"""The run page as one file that needs no server and no network."""

import base64
import hashlib
from collections.abc import Mapping

from opgauge.evidence import CaseEvidence
from opgauge.records import Evidence, Report
from opgauge.reporting.rerun import rerun_command
from opgauge_dashboards import assets
from opgauge_dashboards.case_lines import ROWS_PER_PAGE, Table, lines_of
from opgauge_dashboards.case_view import CaseView, showable
from opgauge_dashboards.model_view import model_views
from opgauge_dashboards.run_view import ReportView, RunView
from opgauge_dashboards.table_view import TableView
from opgauge_dashboards.templating import templates

__all__ = ["report_html"]

MOST_ROWS = 50_000
MOST_EXPLAINED = 40


def report_html(report: Report, evidence: Evidence, reproducers: Mapping[str, str]) -> str:
    """`reproducers` are scripts by case id."""
    results = {result.id: result for result in report.cases}

    def view_of(case: str) -> CaseView:
        details = CaseEvidence.model_validate(evidence.get(case, {}))
        return CaseView(results[case], details, reproducers.get(case), rerun_command(case, report))

    explained = {}  # each finding's first case, and then the first with evidence
    for finding in report.findings[:MOST_EXPLAINED]:
        charted = [case for case in showable(finding.cases, finding.kind) if case in evidence][:1]
        shown = dict.fromkeys([finding.cases[0], *charted])
        explained[finding.op, finding.kind] = [view_of(case) for case in shown if case in results]
    lines = [line for result in report.cases for line in lines_of(result)]
    table = TableView.of(report, report.cases, lambda case: None)
    view = RunView([ReportView(report, lines, table=table)], link=lambda line: None)
    models = [*model_views(report.cases, view.link)]
    has_charts = view.charts or explained or models or table.has_charts
    names = ["page.js", "file.js", *([assets.PLOTLY, "charts.js"] if has_charts else [])]
    scripts = [_inlined(assets.content(name).decode()) for name in names]
    hashes = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    return templates.get_template("file.html").render(
        view=view,
        report=report,
        table=Table(view.chosen[:MOST_ROWS], len(view.chosen)),
        rows_at_once=ROWS_PER_PAGE,
        explained=explained,
        models=models,
        style=assets.content("style.css").decode(),
        icon=base64.b64encode(assets.content("icon.svg")).decode(),
        scripts=scripts,
        policy=f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; base-uri 'none'",
    )


def _inlined(script: str) -> str:
    """As a browser's parser leaves it, or its hash would not match; and with nothing that would end the element."""
    return script.replace("\r\n", "\n").replace("</script", r"<\/script").replace("<!--", r"<\x21--")
