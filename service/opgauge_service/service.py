"""Brings the service's parts up in order, and down again."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from opgauge_service.findings.following import follow_runs
from opgauge_service.findings.notifications import notify_of_findings
from opgauge_service.scheduling.run_flows import running_flows
from opgauge_service.scheduling.schedules import keep_schedule
from opgauge_service.scheduling.sweeper import sweeping
from opgauge_service.scheduling.task_flows import Handler, running_tasks
from opgauge_service.settings import Settings
from opgauge_service.store.database import DATABASE_FILE, FLOWS_FILE, Database, database_url, holding_folder
from opgauge_service.store.listener import listening_to_replicas
from opgauge_service.store.models import TaskKind
from opgauge_service.webhooks.statuses import post_statuses

__all__ = ["Service", "open_service"]

_TASKS: dict[TaskKind, Handler] = {
    "follow": lambda database, project_id, _: follow_runs(database, project_id),
    "answer": post_statuses,
    "announce": notify_of_findings,
    "schedule": lambda database, project_id, _: keep_schedule(database, project_id),
}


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
        stack.enter_context(listening_to_replicas(database))
        flows_url = database_url(settings.database_url, file=data / FLOWS_FILE)
        with database.starting_alone():  # DBOS has tables of its own to make
            stack.enter_context(
                running_flows(database, url=flows_url.render_as_string(hide_password=False), replica=replica)
            )
        stack.enter_context(sweeping(database, settings, replica=replica))
        stack.enter_context(running_tasks(database, _TASKS))
        yield Service(database, replica, settings)


def _replica_name(file: Path) -> str:
    """Stays the same over restarts, so that DBOS gives a replica its own flows back."""
    if not (file.exists() and file.read_text().strip()):
        file.write_text(secrets.token_hex(4))
    return file.read_text().strip()
