"""What comes of a webhook's delivery."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.findings import DeliveryOutcome, ForgeKind
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.errors import Conflict
from opgauge_service.forges.events import Change, Event, Ignored, Withdrawal
from opgauge_service.scheduling.launching import launch_change
from opgauge_service.store import automation, changes, projects, runs
from opgauge_service.store.models import ChangeRow, DeliveryRow, ProjectRow, TaskRow, now
from opgauge_service.store.paging import Window, page_of

# Anyone can send one, so they must not fill the disk.
_REJECTED_KEPT = 20


@dataclass(frozen=True)
class Envelope:
    forge: ForgeKind
    event: str
    delivery_id: str | None


class _Outcome(NamedTuple):
    outcome: DeliveryOutcome
    detail: str
    change: ChangeRow | None = None


def receive(
    session: Session, project: ProjectRow, envelope: Envelope, event: Event, payload: bytes, *, service_url: str
) -> DeliveryRow:
    state = automation.locked(session, project.id)
    state.service_url = service_url
    if isinstance(event, Ignored):
        outcome = _Outcome("ignored", event.why)
    elif isinstance(event, Withdrawal):
        outcome = _withdraw(session, project, event)
    else:
        state.default_branch = event.default_branch or state.default_branch
        outcome = _take(session, project, event, _key(envelope.forge, event, payload))
    return _record(session, project, envelope, outcome)


def reject(session: Session, project: ProjectRow, envelope: Envelope, why: str) -> None:
    _record(session, project, envelope, _Outcome("rejected", why))
    rejected = sa.select(DeliveryRow.id).filter_by(project_id=project.id, outcome="rejected")
    older = rejected.order_by(DeliveryRow.id.desc()).offset(_REJECTED_KEPT)
    session.execute(sa.delete(DeliveryRow).where(DeliveryRow.id.in_(older)))


def newest(session: Session, window: Window, *, project: str | None) -> tuple[list[bodies.Delivery], str | None]:
    where = [DeliveryRow.project_id == projects.named(session, project).id] if project else []
    rows, cursor = page_of(session, DeliveryRow, window, *where)
    return [describe(session, row) for row in rows], cursor


def describe(session: Session, row: DeliveryRow) -> bodies.Delivery:
    change, problem = row.change, None
    if change and change.unanswered:
        task = session.get(TaskRow, (row.project_id, "answer"))
        problem = task.problem if task else None
    return bodies.Delivery(
        id=row.id,
        project=row.project.name,
        forge=row.forge,
        event=row.event,
        delivery_id=row.delivery_id,
        received_at=row.received_at,
        outcome=row.outcome,
        detail=row.detail,
        run=change.run_id if change else None,
        approval=change.id if change and change.state == "waiting" else None,
        status_posted=change.status_posted if change else None,
        answer_problem=problem or (change.problem if change else None),
    )


def _record(session: Session, project: ProjectRow, envelope: Envelope, outcome: _Outcome) -> DeliveryRow:
    row = DeliveryRow(project_id=project.id, **asdict(envelope), **outcome._asdict())
    session.add(row)
    session.flush()
    return row


def _key(forge: ForgeKind, change: Change, payload: bytes) -> str:
    """By content, since Gitea gives a redelivery a new id. A pull request can come back to a commit in earnest."""
    content = payload if change.pull_request else repr((change.kind, change.branch, change.base, change.head)).encode()
    return f"{forge} {hashlib.sha256(content).hexdigest()}"


def _take(session: Session, project: ProjectRow, change: Change, key: str) -> _Outcome:
    settings = automation.settings_of(session, project.id)
    what, patterns = ("tag", settings.tags) if change.kind == "tag" else ("branch", settings.branches)
    if not automation.allows(patterns, change.branch):
        return _Outcome("ignored", f"the {what} {change.branch} is not among those that the project judges")
    if earlier := session.scalar(sa.select(ChangeRow).filter_by(project_id=project.id, key=key)):
        return _Outcome("duplicate", "it was delivered before", earlier)
    if change.pull_request and (latest := changes.latest_of(session, project.id, change.pull_request)):
        if latest.updated_at and change.updated_at and change.updated_at < latest.updated_at:
            return _Outcome("ignored", "a later event of the pull request has come already")
        if (latest.head, latest.branch) == (change.head, change.branch) and changes.stands(latest):
            return _Outcome("duplicate", "the pull request's commit is the same as before", latest)
        _supersede(session, latest)
    row = _add(session, project, change, key)
    if row.state == "waiting":
        return _Outcome("awaiting_approval", f"pull request {change.pull_request} comes from a fork", row)
    subject = f"pull request {change.pull_request}" if change.pull_request else f"the {what} {change.branch}"
    return _Outcome("run", f"{subject} at {change.head[:8]}", row)


def _withdraw(session: Session, project: ProjectRow, withdrawal: Withdrawal) -> _Outcome:
    if withdrawal.pull_request:
        latest = changes.latest_of(session, project.id, withdrawal.pull_request)
        if latest and latest.updated_at and withdrawal.updated_at and withdrawal.updated_at < latest.updated_at:
            return _Outcome("ignored", "a later event of the pull request has come already")
        if latest:
            latest.merged_as, latest.updated_at = withdrawal.merged_as, withdrawal.updated_at or latest.updated_at
        affected = [latest] if latest else []
    elif withdrawal.branch:
        affected = changes.running(session, project.id, kind="push", branch=withdrawal.branch)
    else:
        affected = changes.running(session, project.id, kind="merge_queue", head=withdrawal.queued_head)
    stopped = [change for change in affected if _supersede(session, change)]
    return _Outcome("cancelled", withdrawal.why, stopped[-1]) if stopped else _Outcome("ignored", withdrawal.why)


def _add(session: Session, project: ProjectRow, change: Change, key: str) -> ChangeRow:
    row = ChangeRow(project=project, key=key, state="waiting", **asdict(change))
    session.add(row)
    session.flush()
    if change.fork:
        changes.tell_forge(session, row)
    else:
        launch_change(session, row)
    return row


def _supersede(session: Session, change: ChangeRow) -> bool:
    """Whether there was anything to stop."""
    if change.state == "waiting":
        change.state = "superseded"
        changes.tell_forge(session, change)
        return True
    if change.run and change.run.status in OPEN_STATUSES:
        with suppress(Conflict):  # it has only just ended
            runs.cancel(session, change.run.id, now=now())
            change.state = "superseded"
            return True
    return False
