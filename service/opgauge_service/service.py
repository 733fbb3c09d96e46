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
from opgauge_service.store import jobs
from opgauge_service.store.database import Database, database_url
from opgauge_service.store.models import now
from opgauge_service.sweeper import sweeping

__all__ = ["Service", "open_service"]


@dataclass(frozen=True)
class Service:
    database: Database
    replica: str
    lease: timedelta


@contextmanager
def open_service(data: Path, settings: Settings) -> Iterator[Service]:
    """A process can hold one at a time, since DBOS is global."""
    data = data.absolute()
    lease = timedelta(seconds=settings.lease_seconds)
    with ExitStack() as stack:
        try:
            data.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(data / "lock", timeout=0))
            replica = _replica_name(data / "replica")
        except Timeout:
            raise OpgaugeError(f"another service is using {data}; give each its own --data") from None
        except OSError as error:
            raise OpgaugeError(f"cannot keep data in {data}: {error.strerror}") from None

        database = Database(database_url(settings.database_url, file=data / "opgauge.sqlite3"))
        stack.callback(database.engine.dispose)
        database.migrate()
        with database.writing() as session:
            # No heartbeat could arrive while the service was down. Twice the term, since it is not up yet.
            jobs.extend_leases(session, until=now() + 2 * lease)

        flows_url = database_url(settings.database_url, file=data / "flows.sqlite3")
        stack.enter_context(running_flows(database, url=flows_url, replica=replica, lease=lease))
        stack.enter_context(sweeping(database, replica=replica, lease=lease))
        yield Service(database, replica, lease)


def _replica_name(file: Path) -> str:
    """Stays the same over restarts, so that DBOS gives a replica its own flows back."""
    if not (file.exists() and file.read_text().strip()):
        file.write_text(secrets.token_hex(4))
    return file.read_text().strip()
