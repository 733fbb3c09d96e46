"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from opgauge.errors import OpgaugeError
from opgauge_migrations import upgrade
from opgauge_service.bell import Bell

SQLITE_BUSY_SECONDS = 60
MIGRATION_LOCK = int.from_bytes(b"opgauge")


def database_url(configured: str | None, *, file: Path) -> sa.URL:
    if configured is None:
        return sa.URL.create("sqlite", database=str(file))
    try:
        url = sa.make_url(configured)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        raise OpgaugeError("OPGAUGE_DATABASE_URL must read postgresql://USER:PASSWORD@HOST/NAME; unset it for SQLite")
    return url.set(drivername="postgresql+psycopg")


def create_engine(url: sa.URL) -> sa.Engine:
    # Statements carry secrets, which must stay out of logged errors.
    if url.get_backend_name() != "sqlite":
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, connect_args={"connect_timeout": 10})
    engine = sa.create_engine(
        url, hide_parameters=True, connect_args={"timeout": SQLITE_BUSY_SECONDS, "isolation_level": None}
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # A transaction that reads first and asks for the write lock later fails at once instead of waiting.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


class Database:
    def __init__(self, url: sa.URL) -> None:
        self.engine = create_engine(url)
        self.bell = Bell()
        self._writer = self.engine.execution_options(writes=True)

    def migrate(self) -> None:
        try:
            with self._writer.begin() as connection:
                if connection.dialect.name == "postgresql":  # replicas may start together
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
                upgrade(connection)
        except sa.exc.DBAPIError as error:
            raise OpgaugeError(f"cannot open the database {self.engine.url}: {error.orig}") from None

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
        for topic in session.info.get("topics", ()):
            self.bell.ring(topic)


def announce(session: Session, topic: str) -> None:
    """Rings the bell once the session has committed."""
    session.info.setdefault("topics", []).append(topic)


def upsert(session: Session, table: Any) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)
