"""A change's commit status and comment, as they should read now."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.records import Finding, Report
from opgauge.reporting.markdown import Entry, Section, code, headline, link, markdown
from opgauge.reporting.text import failing_findings
from opgauge_service.findings import sizes
from opgauge_service.forges.apis import State, Status
from opgauge_service.store import artifacts, changes, commits, findings, reports, runs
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


def context_of(change: ChangeRow) -> str:
    """A branch's own pushes get another, since its pull request is judged at the same commits."""
    aside = change.kind == "tag" or (change.kind == "push" and change.default_branch not in (None, change.branch))
    return f"opgauge/{change.project.name}" + (f" ({change.kind})" if aside else "")


def report_on(session: Session, change: ChangeRow, service_url: str, *, most_bytes: int) -> Posting:
    run, context = change.run, context_of(change)
    url = f"{service_url}/runs/{run.id}" if run else f"{service_url}/"
    if run is None or run.status == "cancelled":
        state, description = _UNJUDGED[change.state]
        return Posting(Status(state, context, description, url))
    if run.status in OPEN_STATUSES or runs.is_unfollowed(session, run.id):
        return Posting(Status("pending", context, "Measuring accuracy and latency", url))

    rows = findings.shown_by(session, run)
    sections, alarms = [], []
    for stored in reports.of_run(session, run.id):
        report = reports.load(session, stored)
        own = [row for row in rows if row.hardware_id == stored.hardware_id]
        queued = [row for row in _findings_before_queue(session, change) if row.hardware_id == stored.hardware_id]
        alarming = {
            (seen.op, seen.kind)
            for seen in failing_findings(report)
            if not _is_excused(seen, own or [row for row in queued if sizes.covers(row, seen, report)])
        }
        entries = _entries(session, run, report, own, service_url)
        leading = [entry for entry in entries if (entry.finding.op, entry.finding.kind) in alarming]
        sections.append(Section(report, leading + [entry for entry in entries if entry not in leading]))
        alarms += [entry.finding for entry in leading]
    found = sum(len(section.entries) for section in sections)
    verdict = run.verdict or "error"
    if verdict == "error":
        state, title = "error", headline(verdict, 0)
        description = f"Could not judge: {(run.message or '').partition('. Its log')[0]}"
    elif alarms:
        state, title = "failure", headline(verdict, found, set_aside=found - len(alarms))
        culprits = ", ".join(dict.fromkeys(row.culprit[:8] for row in rows if row.culprit))
        description = f"{title}{culprits and f' from {culprits}'}: {alarms[0].summary}"
    else:
        state, title = "success", headline("passed", found)
        description = f"{title.capitalize()}; {_judged(reports.of_run(session, run.id))}"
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
    return bool(own) and all(row.note or findings.is_muted(row) for row in own)


def _entries(session: Session, run: RunRow, report: Report, rows: Sequence[FindingRow], url: str) -> list[Entry]:
    scripts = artifacts.reproducers(session, run.id)
    entries = []
    for seen in report.findings:
        script = scripts.get(seen.cases[0])
        own = _rows_of(seen, rows)
        if len(own) < 2:
            entries.append(Entry(seen, (own[0].reproducer if own else None) or script, _remarks(session, own, url)))
            continue
        for row in own:
            part = Finding(
                op=row.op, kind=row.kind, summary=row.summary, rank=row.rank, cases=row.cases, layers=row.layers or []
            )
            entries.append(Entry(part, row.reproducer, _remarks(session, [row], url)))
    return entries


def _remarks(session: Session, rows: Sequence[FindingRow], service_url: str) -> list[str]:
    remarks = []
    for row in rows:
        if row.culprit:
            commit = commits.get(session, row.project_id, row.culprit)
            # A bare SHA becomes a link on every forge.
            remarks.append(f"Culprit: {row.culprit}" + (f" {code(commit.subject)}" if commit else ""))
        elif findings.is_bisecting(row):
            remarks.append(f"Bisecting {len(row.suspects):,} commits")
        elif row.undecided:
            remarks.append(f"After {row.good} and no later than {row.bad}: {row.undecided}")
        state = f"accepted: {code(row.note)}" if row.note else "open"
        if row.fixed_by:
            state = f"fixed by {row.fixed_by}"
        elif row.muted_until and findings.is_muted(row):
            state = f"muted until {row.muted_until:%Y-%m-%d}"
        remarks.append(f"{link(f'Finding {row.id}', f'{service_url}/findings/{row.id}')}, {state}")
    return remarks
