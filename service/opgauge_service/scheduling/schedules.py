"""Runs that no push asks for: the comparison with an anchor, and the backfill of past commits."""

from datetime import datetime, timedelta

from sqlalchemy.orm import Session

from opgauge.api.findings import Backfill
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import automation, runs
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
            if state.scheduled_at is None or not runs.with_purpose(session, project_id, "schedule", runs.is_open()):
                head = schedule.branch or (f"refs/heads/{state.default_branch}" if state.default_branch else "HEAD")
                launch(session, session.get_one(ProjectRow, project_id), "schedule", head=head, base=schedule.anchor)
            state.scheduled_at = now()
        return state.scheduled_at + period


def backfill(session: Session, project: ProjectRow, wanted: Backfill) -> list[RunRow]:
    """Each commit by itself. One that was backfilled on that hardware before is not measured again."""
    hardware = wanted.hardware or automation.settings_of(session, project.id).hardware
    earlier = runs.with_purpose(session, project.id, "backfill", RunRow.head.in_(wanted.commits))
    done = {
        run.head: run
        for run in earlier
        if set(run.hardware) == set(hardware) and run.status not in ("cancelled", "failed")
    }
    return [
        done.get(sha) or launch(session, project, "backfill", head=sha, hardware=hardware, reproducers=False)
        for sha in dict.fromkeys(wanted.commits)
    ]
