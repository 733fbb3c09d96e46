"""Connections and transactions. What differs between SQLite and PostgreSQL is here."""

import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock, Timeout
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from opgauge.errors import OpgaugeError
from opgauge_migrations import upgrade
from opgauge_service.store.wakeups import Wakeups

DATABASE_FILE, FLOWS_FILE = "opgauge.sqlite3", "flows.sqlite3"
CHANNEL = "opgauge"
SQLITE_BUSY_SECONDS = 60
OLDEST_SQLITE = (3, 35)  # the first with RETURNING, which DBOS needs too
MIGRATION_LOCK = int.from_bytes(b"opgauge")

DatabaseAway = sa.exc.OperationalError
PoolExhausted = sa.exc.TimeoutError
Unstorable = sa.exc.DataError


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
        options = {"connect_timeout": 10}
        return sa.create_engine(url, hide_parameters=True, pool_pre_ping=True, pool_size=10, connect_args=options)
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        raise OpgaugeError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the service needs {OLDEST_SQLITE[0]}."
            f"{OLDEST_SQLITE[1]} or later; use a Python that brings its own, as conda-forge's does, or set "
            "OPGAUGE_DATABASE_URL to a PostgreSQL database"
        )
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
        self.wakeups = Wakeups()
        self.is_shared = url.get_backend_name() != "sqlite"  # with other replicas, perhaps
        self.sender = secrets.token_hex(4)  # marks this process's wake-ups
        self._writer = self.engine.execution_options(writes=True)
        self._memory: dict[str, Any] = {}
        # SQLite's own wait for its one writer is a poll, which starves some and makes all slow.
        self._writers_turn = nullcontext() if self.is_shared else threading.RLock()

    def migrate(self, revision: str = "head") -> None:
        try:
            with self.starting_alone(), self._writer.begin() as connection:
                upgrade(connection, revision)
        except sa.exc.DBAPIError as error:
            raise OpgaugeError(f"cannot open the database {self.engine.url}: {error.orig}") from None

    @contextmanager
    def starting_alone(self) -> Iterator[None]:
        """Replicas may start together."""
        if not self.is_shared:
            yield
            return
        # Polled, outside any transaction: CREATE INDEX CONCURRENTLY would wait for a statement that waits for it.
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(MIGRATION_LOCK))):
                time.sleep(0.1)
            try:
                yield
            finally:
                connection.invalidate()  # which ends the lock, also where the server has restarted meanwhile

    def free_bytes(self) -> int | None:
        """On its disk; None where that is another machine's business."""
        return None if self.is_shared else shutil.disk_usage(Path(self.engine.url.database or "").parent).free

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine, info={"memory": self._memory}) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        session = Session(self._writer, expire_on_commit=False, info={"memory": self._memory})
        with self._writers_turn, session, session.begin():
            yield session
            topics = dict.fromkeys(session.info.get("topics", ()))
            for topic in topics if self.is_shared else ():
                session.execute(sa.select(sa.func.pg_notify(CHANNEL, f"{self.sender} {topic}")))
        for action in session.info.get("after_commit", ()):
            action()
        for topic in topics:
            self.wakeups.wake(topic)


def wake_on_commit(session: Session, topic: str) -> None:
    """Wakes those who wait for the topic, on every replica, once the session has committed."""
    session.info.setdefault("topics", []).append(topic)


def after_commit(session: Session, action: Callable[[], object]) -> None:
    session.info.setdefault("after_commit", []).append(action)


def forget_commit_actions(session: Session) -> None:
    """After going back to a savepoint, since what they were to act on is gone."""
    session.info.pop("after_commit", None)


def memory(session: Session) -> dict[str, Any]:
    """Where this process keeps what it has read of rows that never change."""
    remembered: dict[str, Any] = session.info["memory"]
    return remembered


def insert_many(session: Session, table: sa.Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """The driver's fastest way, which takes JSON as text."""
    if not rows:
        return
    connection = session.connection()
    quote = connection.dialect.identifier_preparer.quote
    into = f"{quote(table.name)} ({', '.join(map(quote, columns))})"
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO {into} VALUES ({', '.join('?' * len(columns))})", rows)
        return
    driver: Any = connection.connection.driver_connection
    errors = connection.dialect.loaded_dbapi.Error
    try:
        with driver.cursor().copy(f"COPY {into} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    except errors as error:
        raise sa.exc.DBAPIError.instance(f"COPY {table.name}", None, error, errors) from error


def upsert(session: Session, table: Any) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that offers `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if session.get_bind().dialect.name == "sqlite" else postgresql.insert(table)


@contextmanager
def holding_folder(data: Path) -> Iterator[None]:
    lock = FileLock(data / "lock", timeout=0)
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise OpgaugeError(f"another service is using {data}; give each its own --data") from None
    except OSError as error:
        raise OpgaugeError(f"cannot keep data in {data}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()
