"""Runs that no push asks for: the comparison with an anchor, and the backfill of past commits."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.findings import Backfill
from opgauge.api.protocol import OPEN_STATUSES
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import automation
from opgauge_service.store.database import Database
from opgauge_service.store.models import ProjectRow, RunRow, now


def keep_schedule(database: Database, project_id: int) -> datetime | None:
    """When to come back. Turns that were missed while the service was down are not made up for."""
    with database.writing() as session:
        state = automation.locked(session, project_id)
        schedule = automation.settings_of(session, project_id).schedule
        if schedule is None:
            return None
        period = timedelta(hours=schedule.every_hours)
        if state.scheduled_at is None or state.scheduled_at + period <= now():
            waiting = sa.select(RunRow.id).filter_by(project_id=project_id, purpose="schedule")
            if state.scheduled_at is None or not session.scalar(waiting.where(RunRow.status.in_(OPEN_STATUSES))):
                head = schedule.branch or (f"refs/heads/{state.default_branch}" if state.default_branch else "HEAD")
                launch(session, session.get_one(ProjectRow, project_id), "schedule", head=head, base=schedule.anchor)
            state.scheduled_at = now()
        return state.scheduled_at + period


def backfill(session: Session, project: ProjectRow, wanted: Backfill) -> list[RunRow]:
    """Each commit by itself. One that was backfilled on that hardware before is not measured again."""
    hardware = wanted.hardware or automation.settings_of(session, project.id).hardware
    earlier = sa.select(RunRow).filter_by(project_id=project.id, purpose="backfill")
    earlier = earlier.where(RunRow.head.in_(wanted.commits), RunRow.status.not_in(("cancelled", "failed")))
    done = {run.head: run for run in session.scalars(earlier) if set(run.hardware) == set(hardware)}
    return [
        done.get(sha) or launch(session, project, "backfill", head=sha, hardware=hardware, reproducers=False)
        for sha in dict.fromkeys(wanted.commits)
    ]
