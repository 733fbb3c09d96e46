"""Tells a chat of new findings, in the form of Slack's incoming webhooks."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from opgauge.units import counted
from opgauge_service.forges.calls import call, open_client
from opgauge_service.store import automation, findings
from opgauge_service.store.database import Database
from opgauge_service.store.models import FindingRow, now

# A message is worth most with the culprit in it, but a bisection can take all day.
_WAIT_FOR_CULPRIT = timedelta(minutes=30)
_FINDINGS_SHOWN = 10
_TEXT_LENGTH = 200


def notify_of_findings(database: Database, project_id: int, service_url: str) -> datetime | None:
    """When to come back."""
    with database.writing() as session:
        for finding in findings.mutes_run_out(session, project_id):
            finding.muted_until = finding.announced_at = None  # it alarms again
            findings.changed(session, finding)
    with database.reading() as session:
        address = automation.settings_of(session, project_id).notify_url
        rows = findings.still_open(session, project_id)
        due = {row: _due_at(row) for row in rows if row.muted_until or not (row.announced_at or row.pull_request)}
        ready = [row for row, moment in due.items() if moment <= now() and not row.muted_until]
        text = _message(session, ready, service_url) if ready else ""
    if address and ready:
        with open_client(address) as client:
            call(client, "POST", address, json={"text": text, "mrkdwn": False})
    with database.writing() as session:
        for finding in findings.with_ids(session, project_id, [row.id for row in ready]):
            finding.announced_at = now()
    return min((moment for row, moment in due.items() if row not in ready), default=None)


def _due_at(finding: FindingRow) -> datetime:
    return finding.muted_until or finding.opened_at + _WAIT_FOR_CULPRIT * findings.is_bisecting(finding)


def _message(session: Session, rows: Sequence[FindingRow], service_url: str) -> str:
    lines = [f"opgauge: {counted(len(rows), 'open finding')} in {_plain(rows[0].project.name)}"]
    for finding in (findings.describe(session, row) for row in rows[:_FINDINGS_SHOWN]):
        place = f"After {finding.good[:12]} and no later than {finding.bad[:12]}"
        if commit := finding.culprit_commit:
            place = f"Culprit {commit.sha[:12]} by {_plain(commit.author)}: {_plain(commit.subject)}"
        lines += [f"• {_plain(finding.summary)}", f"  {place}", f"  {service_url}/findings/{finding.id}"]
    if rest := rows[_FINDINGS_SHOWN:]:
        lines.append(f"and {len(rest):,} more")
    return "\n".join(lines)


def _plain(text: str) -> str:
    """Slack takes <…> for a mention or a link; Mattermost and Discord take a bare @name and Markdown's links."""
    text = "".join(each if each.isprintable() else " " for each in text[:_TEXT_LENGTH])
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text.replace("@", "@\u200b").replace("](", "]\u200b(")
