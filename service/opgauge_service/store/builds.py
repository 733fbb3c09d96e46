"""Builds that workers share. Each piece is a transaction of its own, so that a large one holds nobody up."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import IO

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.errors import NotFound
from opgauge_service.store.database import Database
from opgauge_service.store.models import BuildRow, build_pieces, now

PIECE_BYTES = 4 << 20
ABANDONED_AFTER = timedelta(hours=1)


def store(database: Database, project_id: int, key: str, archive: IO[bytes], *, size: int) -> None:
    with database.writing() as session:
        session.add(build := BuildRow(project_id=project_id, size=size, used_at=now()))
    for number, piece in enumerate(iter(partial(archive.read, PIECE_BYTES), b"")):
        with database.writing() as session:
            session.execute(sa.insert(build_pieces).values(build_id=build.id, number=number, content=piece))
    try:
        with database.writing() as session:
            session.execute(sa.update(BuildRow).filter_by(id=build.id).values(key=key))
    except sa.exc.IntegrityError:  # another worker's was first
        with database.writing() as session:
            session.execute(sa.delete(BuildRow).filter_by(id=build.id))


def use(session: Session, project_id: int, key: str) -> BuildRow:
    build = session.scalar(sa.select(BuildRow).filter_by(project_id=project_id, key=key))
    if build is None:
        raise NotFound(f"no worker has shared the build {key}")
    build.used_at = now()
    return build


def pieces(database: Database, build: BuildRow) -> Iterator[bytes]:
    for number in range(-(-build.size // PIECE_BYTES)):
        with database.reading() as session:
            query = sa.select(build_pieces.c.content).filter_by(build_id=build.id, number=number)
            piece = session.scalars(query).one()
        yield piece


def trim(session: Session, *, limit: float, now: datetime) -> None:
    """Drops the builds that were used longest ago, until the rest fit into `limit` bytes."""
    session.execute(sa.delete(BuildRow).where(BuildRow.key.is_(None), BuildRow.used_at < now - ABANDONED_AFTER))
    total = 0
    for build in session.scalars(
        sa.select(BuildRow).where(BuildRow.key.is_not(None)).order_by(BuildRow.used_at.desc())
    ):
        if (total := total + build.size) > limit:
            session.delete(build)
