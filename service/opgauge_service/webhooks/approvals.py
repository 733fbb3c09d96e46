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
        if change.state not in ("waiting", "declined"):
            raise Conflict(f"approval {approval_id} is {change.state} already")
        if change is not changes.latest_of(session, change.project_id, change.pull_request or 0):
            raise Conflict(f"pull request {change.pull_request} has a newer commit than approval {approval_id}")
        if approved:
            launch_change(session, change)
        else:
            change.state = "declined"
            changes.tell_forge(session, change)
    return changes.describe(change)
