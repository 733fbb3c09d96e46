"""Removing a project or a run with all that it holds."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import automation
from opgauge_service.store.database import upsert, wake_on_commit
from opgauge_service.store.models import Base, NumberedOnce, ProjectRow, RunRow, used_ids
from opgauge_service.store.wakeups import job_ended_in, run_changed


def remove_project(session: Session, project: ProjectRow) -> None:
    """Its flows end when they find their runs gone, and its workers drop their jobs at the next heartbeat."""
    # In the order in which other transactions lock them. The project's own row keeps new ones from being added.
    automation.locked(session, project.id)
    open_runs = sa.select(RunRow.id).filter_by(project_id=project.id, finished_at=None).order_by(RunRow.id)
    session.execute(open_runs.with_for_update()).all()
    session.refresh(project, with_for_update=True)
    for run_id in session.scalars(open_runs.with_for_update()).all():
        wake_on_commit(session, job_ended_in(run_id))
        wake_on_commit(session, run_changed(run_id))
    remove_rows(session, ProjectRow, project.id)


def remove_rows(session: Session, owner: type[NumberedOnce], owner_id: int) -> None:
    """The owner's row, and all that cannot be without it."""
    tables = Base.metadata.tables
    for model in NumberedOnce.__subclasses__():
        _keep_ids_used(session, tables[model.__tablename__])
    for table in reversed(Base.metadata.sorted_tables):
        if (owned := _owned(table, tables[owner.__tablename__], owner_id)) is not None:
            session.execute(sa.delete(table).where(owned))
    session.expunge_all()


def _keep_ids_used(session: Session, table: sa.Table) -> None:
    known = session.scalar(sa.select(used_ids.c.highest).filter_by(table_name=table.name)) or 0
    highest = {"highest": max(known, session.scalar(sa.select(sa.func.max(table.c.id))) or 0)}
    insert = upsert(session, used_ids).values(table_name=table.name, **highest)
    session.execute(insert.on_conflict_do_update(index_elements=["table_name"], set_=highest))


def _owned(table: sa.Table, owner: sa.Table, owner_id: int) -> sa.ColumnElement[bool] | None:
    """Its rows that belong to the owner, found by foreign keys, so that a new table needs no code here."""
    if table is owner:
        return table.c.id == owner_id
    keys = [key for key in table.foreign_keys if not key.parent.nullable]
    for key in sorted(
        keys, key=lambda key: (key.column.table is not owner, not key.parent.primary_key, key.parent.name)
    ):
        if (owned := _owned(key.column.table, owner, owner_id)) is not None:
            return key.parent.in_(sa.select(key.column).where(owned))
    return None
