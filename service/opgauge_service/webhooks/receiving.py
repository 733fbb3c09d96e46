"""What comes of a webhook's delivery."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sqlalchemy.orm import Session

from opgauge.api.findings import DeliveryOutcome, ForgeKind
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.errors import Conflict
from opgauge_service.forges.events import Change, Event, Ignored, Pipeline, Withdrawal
from opgauge_service.scheduling.changes import Pushes, launch_change
from opgauge_service.store import automation, changes, commits, deliveries, runs
from opgauge_service.store.models import ChangeRow, DeliveryRow, ProjectRow, now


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
    elif isinstance(event, Pipeline):
        outcome = _post_again(session, project, event)
    else:
        state.default_branch = event.default_branch or state.default_branch
        outcome = _take(session, project, event, _key(envelope.forge, event, payload))
    return _record(session, project, envelope, outcome)


def reject(session: Session, project: ProjectRow, envelope: Envelope, why: str) -> None:
    _record(session, project, envelope, _Outcome("rejected", why))
    deliveries.trim_rejected(session, project.id)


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
    if earlier := changes.with_key(session, project.id, key):
        if not _is_pushed_anew(session, earlier):
            return _redeliver(session, earlier)
        earlier.key += f" {earlier.id}"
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


def _is_pushed_anew(session: Session, earlier: ChangeRow) -> bool:
    """After a force push back to its base, the very same push can be made a second time."""
    last = Pushes(session, earlier.project_id, earlier.branch).last if earlier.kind == "push" else None
    if last is None or not changes.is_on_default_branch(session, last):
        return last is not None and last.head == earlier.base
    return earlier.base in (
        last.head,
        commits.Branch(session, earlier.project_id).tip_since(last.created_at) or last.head,
    )


def _redeliver(session: Session, change: ChangeRow) -> _Outcome:
    """One that has got no verdict is run again, unless its pull request has moved on."""
    current = not change.pull_request or (
        change.state == "approved" and change is changes.latest_of(session, change.project_id, change.pull_request)
    )
    if not (current and change.run and change.run.status in ("cancelled", "failed")):
        return _Outcome("duplicate", "it was delivered before", change)
    detail = f"it was delivered before, but run {change.run.id} gave no verdict"
    launch_change(session, change)
    return _Outcome("run", detail, change)


def _post_again(session: Session, project: ProjectRow, pipeline: Pipeline) -> _Outcome:
    """Once for each pipeline, which tells of its every change, also of those that a status brings about."""
    if pipeline.pull_request:
        concerned = [each for each in [changes.latest_of(session, project.id, pipeline.pull_request)] if each]
    else:
        concerned = changes.at_commit(session, project.id, pipeline.head)
    lacking = [change for change in concerned if (change.pipeline or 0) < pipeline.id]
    for change in lacking:
        change.pipeline, change.status_posted = pipeline.id, None
        changes.tell_forge(session, change)
    if not lacking:
        return _Outcome("ignored", f"pipeline {pipeline.id} lacks no status")
    return _Outcome("duplicate", f"its status goes to pipeline {pipeline.id} too", lacking[-1])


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
    if change.state in ("waiting", "declined"):
        change.state = "superseded"
        changes.tell_forge(session, change)
        return True
    if change.run and change.run.status in OPEN_STATUSES:
        with suppress(Conflict):  # it has only just ended
            runs.cancel(session, change.run.id, now=now())
            change.state = "superseded"
            return True
    return False
