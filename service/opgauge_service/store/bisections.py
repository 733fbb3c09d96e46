"""Bisections, and the runs that are their steps."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import runs
from opgauge_service.store.models import BisectionRow, BisectionStepRow, FindingRow, RunRow


def steps(session: Session, bisection_id: int | None) -> list[RunRow]:
    query = sa.select(RunRow).join(BisectionStepRow).where(BisectionStepRow.bisection_id == bisection_id)
    return list(session.scalars(query.order_by(RunRow.id)))


def step_of(session: Session, run: RunRow) -> BisectionStepRow | None:
    """Also of a run that retries a step."""
    alike = (
        sa.select(BisectionStepRow)
        .join(RunRow)
        .filter_by(project_id=run.project_id, purpose="bisection", head=run.head)
    )
    first = runs.first_try(session, run)
    return next((step for step in session.scalars(alike).all() if runs.first_try(session, step.run) is first), None)


def started_by(session: Session, run_id: int) -> list[BisectionRow]:
    return list(session.scalars(sa.select(BisectionRow).filter_by(run_id=run_id).order_by(BisectionRow.id)))


def findings_of(session: Session, bisection: BisectionRow) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(bisection_id=bisection.id).order_by(FindingRow.id)))


def drop_step(session: Session, run_id: int) -> None:
    session.delete(session.get_one(BisectionStepRow, run_id))
    session.flush()
