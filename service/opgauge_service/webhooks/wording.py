"""A change's commit status and comment, as they should read now."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.records import Finding, Report
from opgauge.reporting.markdown import HardwareSection, ShownFinding, code, headline, link, markdown
from opgauge.reporting.text import failing_findings
from opgauge_service.findings import sizes
from opgauge_service.forges.apis import State, Status
from opgauge_service.store import artifacts, changes, findings, reports, runs
from opgauge_service.store.models import ChangeRow, FindingRow, ReportRow, RunRow

_UNJUDGED: dict[str, tuple[State, str]] = {
    "waiting": ("pending", "From a fork: waiting for a maintainer's approval"),
    "declined": ("cancelled", "Not run: a maintainer declined it"),
    "superseded": ("cancelled", "Cancelled: superseded, closed or deleted"),
    "approved": ("cancelled", "Cancelled"),
}


class Posting(NamedTuple):
    status: Status
    comment: str | None = None


def is_aside(change: ChangeRow) -> bool:
    return change.kind == "tag" or (change.kind == "push" and change.default_branch not in (None, change.branch))


def contexts_of(change: ChangeRow) -> list[str]:
    """Its status's names, the present one last. A push aside has another than its pull request at the same commit."""
    present = f"opgauge/{change.project.name}" + (f" ({change.kind})" if is_aside(change) else "")
    return [*(each for each in change.contexts or () if each != present), present]


def report_on(session: Session, change: ChangeRow, service_url: str, *, most_bytes: int) -> Posting:
    run, context = change.run, contexts_of(change)[-1]
    url = f"{service_url}/runs/{run.id}" if run else f"{service_url}/"
    if run is None or run.status == "cancelled":
        state, description = _UNJUDGED[change.state]
        return Posting(Status(state, context, description, url))
    if run.status in OPEN_STATUSES or runs.is_unfollowed(session, run.id):
        return Posting(Status("pending", context, "Measuring accuracy and latency", url))

    rows, stored_reports = findings.shown_by(session, run), reports.of_run(session, run.id)
    sections, alarms = [], []
    for stored in stored_reports:
        report = reports.load(session, stored)
        own = [row for row in rows if row.hardware_id == stored.hardware_id]
        queued = [row for row in _findings_before_queue(session, change) if row.hardware_id == stored.hardware_id]
        alarming = {
            (seen.op, seen.kind)
            for seen in failing_findings(report)
            if not _is_excused(seen, own or [row for row in queued if sizes.covers(row, seen, report)])
        }
        entries = _entries(session, run, report, own, service_url)
        missed = _missed(session, run, rows, stored_reports) if stored is stored_reports[0] else []
        entries += [_entry(session, run, row, service_url) for row in missed]
        alarming |= {(row.op, row.kind) for row in missed if not _is_quiet(row)}
        leading = [entry for entry in entries if (entry.finding.op, entry.finding.kind) in alarming]
        shown = _with_figures_of(session, [row for row in (*own, *missed) if row.report is not stored], report)
        sections.append(HardwareSection(shown, leading + [entry for entry in entries if entry not in leading]))
        alarms += [entry.finding for entry in leading]
    found = sum(len(section.entries) for section in sections)
    verdict = run.verdict or "error"
    if verdict == "error":
        state, title = "error", headline(verdict, 0)
        description = f"Could not judge: {runs.cause_of(run)}"
    elif alarms:
        state, title = (
            "failure",
            headline("failed" if verdict == "failed" else "regressed", found, set_aside=found - len(alarms)),
        )
        named = (findings.describe(session, row).culprit for row in rows)
        culprits = ", ".join(dict.fromkeys(culprit[:8] for culprit in named if culprit))
        description = f"{title}{culprits and f' from {culprits}'}: {alarms[0].summary}"
    else:
        state, title = "success", headline("passed", found)
        description = f"{title.capitalize()}; {_judged(stored_reports)}"
    wanted = (
        change is changes.latest_of(session, change.project_id, change.pull_request) if change.pull_request else rows
    )
    footer = f"{link(f'Run {run.id}', url)} of {code(change.head[:12])}"
    comment = markdown(sections, title, most_bytes=most_bytes, footer=footer) if wanted else None
    return Posting(Status(state, context, description, url), comment)


def _findings_before_queue(session: Session, change: ChangeRow) -> Sequence[FindingRow]:
    """What was accepted on a pull request must not keep it from being merged."""
    number = change.kind == "merge_queue" and re.search(r"/pr-(\d{1,9})-\w+$", change.source_branch or "")
    if not number:
        return ()
    return findings.of_project(session, change.project_id, pull_request=int(number[1]))


def _judged(stored: Sequence[ReportRow]) -> str:
    return f"{sum(report.summary.get('cases', 0) for report in stored):,} cases"


def _rows_of(seen: Finding, rows: Sequence[FindingRow]) -> list[FindingRow]:
    return [row for row in rows if (row.op, row.kind) == (seen.op, seen.kind)]


def _is_excused(seen: Finding, rows: Sequence[FindingRow]) -> bool:
    own = _rows_of(seen, rows)
    return bool(own) and all(map(_is_quiet, own))


def _is_quiet(row: FindingRow) -> bool:
    return bool(row.note) or findings.is_muted(row) or findings.is_ruled_out(row)


def _missed(session: Session, run: RunRow, rows: Sequence[FindingRow], stored: Sequence[ReportRow]) -> list[FindingRow]:
    """What failed an earlier try of the run, and did not show in this one."""
    shown = {(report.hardware_id, name) for report in stored for name in report.summary["findings"]}
    return [
        row
        for row in rows
        if row.run_id == run.id and (row.hardware_id, f"{row.op} {row.kind}") not in shown
        if any(_rows_of(seen, [row]) for seen in failing_findings(reports.header(session, row.report)))
    ]


def _with_figures_of(session: Session, rows: Sequence[FindingRow], report: Report) -> Report:
    """A finding's cases are listed with the figures of its own run, as its summary is."""
    results = {result.id: result for result in report.cases}
    for row in rows:
        for case, own in findings.results_in(session, row, row.report).items():
            if case in results:
                results[case] = results[case].model_copy(update={row.kind: getattr(own, row.kind)})
    return report.model_copy(update={"cases": list(results.values())})


def _entries(session: Session, run: RunRow, report: Report, rows: Sequence[FindingRow], url: str) -> list[ShownFinding]:
    scripts = artifacts.reproducers(session, run.id)
    entries = []
    for seen in report.findings:
        tracked = [_entry(session, run, row, url) for row in _rows_of(seen, rows)]
        entries += tracked or [ShownFinding(seen, scripts.get(seen.cases[0]))]
    return entries


def _entry(session: Session, run: RunRow, row: FindingRow, service_url: str) -> ShownFinding:
    finding, remarks = findings.describe(session, row), []
    if finding.culprit:  # a bare SHA becomes a link on every forge
        commit = finding.culprit_commit
        remarks.append(f"Culprit: {finding.culprit}" + (f" {code(commit.subject)}" if commit else ""))
    elif finding.bisecting:
        remarks.append(f"Bisecting {len(row.suspects):,} commits")
    elif finding.undecided:
        remarks.append(f"After {finding.good} and no later than {finding.bad}: {finding.undecided}")
    if finding.run != run.id:
        remarks.append(f"Its figures are those of {link(f'run {finding.run}', f'{service_url}/runs/{finding.run}')}")
    if finding.doubt:
        remarks.append(f"Not confirmed: {code(finding.doubt)}")
    state = finding.standing.replace("_", " ")
    if finding.fixed_by:
        state += f" after {finding.fixed_after} and no later than" if finding.fixed_after else " by"
        state += f" {finding.fixed_by}"
    elif finding.standing in ("accepted", "muted"):
        state += f": {code(finding.note)}" if finding.note else f" until {finding.muted_until:%Y-%m-%d}"
    remarks.append(f"{link(f'Finding {finding.id}', f'{service_url}/findings/{finding.id}')}, {state}")
    return ShownFinding(Finding.model_validate(finding, from_attributes=True), row.reproducer, remarks)
