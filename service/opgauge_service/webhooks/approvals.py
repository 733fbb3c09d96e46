"""Approving or declining a pull request from a fork."""

from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.errors import Conflict
from opgauge_service.scheduling.changes import launch_change
from opgauge_service.store import automation, changes


def decide(session: Session, approval_id: int, *, approved: bool) -> bodies.Approval:
    """An approval holds for one commit: the next push to the fork waits again."""
    change = changes.of_fork(session, approval_id)
    automation.locked(session, change.project_id)
    session.refresh(change)
    if change.state != ("approved" if approved else "declined"):
        request, commit = f"pull request {change.pull_request}", change.head[:8]
        if change is not changes.latest_of(session, change.project_id, change.pull_request or 0):
            raise Conflict(f"{request} has moved on from {commit}, so nothing was decided; read its newest commit")
        if change.state not in ("waiting", "declined"):
            raise Conflict(f"{request} at {commit} has been {'approved' if change.run else 'closed'} already")
        if approved:
            launch_change(session, change)
        else:
            change.state = "declined"
            changes.tell_forge(session, change)
    return changes.describe(change)
