"""Brings the service's parts up in order, and down again."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from opgauge.errors import OpgaugeError
from opgauge_service.flows import running_flows
from opgauge_service.settings import Settings
from opgauge_service.store.database import DATABASE_FILE, FLOWS_FILE, Database, database_url
from opgauge_service.store.relay import hearing_replicas
from opgauge_service.sweeper import sweeping
from opgauge_service.tracking.flows import tracking

__all__ = ["Service", "open_service"]


@dataclass(frozen=True)
class Service:
    database: Database
    replica: str
    settings: Settings

    @property
    def lease(self) -> timedelta:
        return self.settings.lease

    @property
    def public_url(self) -> str | None:
        """The address that people reach the service at, where it was given."""
        return self.settings.public_url and self.settings.public_url.rstrip("/")


@contextmanager
def open_service(data: Path, settings: Settings) -> Iterator[Service]:
    """A process can hold one at a time, since DBOS is global."""
    data = data.absolute()
    with ExitStack() as stack:
        stack.enter_context(holding_folder(data))
        replica = _replica_name(data / "replica")
        database = Database(database_url(settings.database_url, file=data / DATABASE_FILE))
        stack.callback(database.engine.dispose)
        database.migrate()
        stack.enter_context(hearing_replicas(database))
        flows_url = database_url(settings.database_url, file=data / FLOWS_FILE)
        with database.starting_alone():  # DBOS has tables of its own to make
            stack.enter_context(running_flows(database, url=flows_url, replica=replica))
        stack.enter_context(sweeping(database, settings, replica=replica))
        stack.enter_context(tracking(database))
        yield Service(database, replica, settings)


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


def _replica_name(file: Path) -> str:
    """Stays the same over restarts, so that DBOS gives a replica its own flows back."""
    if not (file.exists() and file.read_text().strip()):
        file.write_text(secrets.token_hex(4))
    return file.read_text().strip()
