"""The replicas of the service that share a database, and when each was last heard from."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.database import upsert
from opgauge_service.store.models import ReplicaRow


def check_in(session: Session, name: str, *, now: datetime) -> None:
    alive = upsert(session, ReplicaRow).values(name=name, last_seen_at=now)
    session.execute(alive.on_conflict_do_update(index_elements=["name"], set_={"last_seen_at": now}))


def silent(session: Session, *, since: datetime) -> list[str]:
    return list(session.scalars(sa.select(ReplicaRow.name).where(ReplicaRow.last_seen_at < since)))


def forget_if_silent(session: Session, name: str, *, since: datetime) -> None:
    session.execute(sa.delete(ReplicaRow).where(ReplicaRow.name == name, ReplicaRow.last_seen_at < since))
