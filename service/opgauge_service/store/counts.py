"""The figures that `/metrics` gives."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store import workers
from opgauge_service.store.models import BuildRow, JobRow, ReplicaRow, RunRow, WorkerRow, now


class Fleet(NamedTuple):
    runs: dict[str, int]  # by state, like the next two
    jobs: dict[str, int]
    workers: dict[str, int]
    oldest_offer: datetime | None
    replicas: int
    shared_bytes: int


def count_fleet(session: Session) -> Fleet:
    machines = workers.describe_all(session, session.scalars(sa.select(WorkerRow)).all(), now=now())
    runs, jobs = (
        {str(row[0]): row[1] for row in session.execute(sa.select(column, sa.func.count()).group_by(column))}
        for column in (RunRow.status, JobRow.state)
    )
    return Fleet(
        runs,
        jobs,
        Counter(machine.state for machine in machines),
        session.scalar(sa.select(sa.func.min(JobRow.offered_at)).where(JobRow.state == "queued")),
        session.scalars(sa.select(sa.func.count(ReplicaRow.name))).one(),
        session.scalar(sa.select(sa.func.sum(BuildRow.size))) or 0,
    )
