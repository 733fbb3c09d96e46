"""Workers, the hardware that they run on, and which jobs they can take."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import protocol
from opgauge.api.worker_protocol import Registration
from opgauge.records import Hardware
from opgauge_service.errors import Forbidden, Invalid, NotFound
from opgauge_service.store.database import upsert, wake_on_commit
from opgauge_service.store.models import HardwareRow, JobRow, RunRow, TokenRow, WorkerRow
from opgauge_service.store.wakeups import JOB_OFFERED

# With a short lease, an idle worker would otherwise blink offline between two claims.
LEAST_ONLINE = timedelta(seconds=5)
# With a replica's name after it, the role of its own worker's token. That worker can read the service's files.
OWN_WORKER = "worker of "


class Demand(NamedTuple):
    """What a job asks of a worker."""

    hardware: str | None
    machine_id: int | None
    untrusted: bool

    def suits(self, worker: WorkerRow) -> bool:
        return (
            (self.hardware is None or self.hardware in answers_to(worker))
            and self.machine_id in (None, worker.hardware_id)
            and (worker.takes_forks or not self.untrusted)
        )


def demand_of(job: JobRow) -> Demand:
    return Demand(job.hardware, job.machine_id, job.untrusted)


def register(
    session: Session, registration: Registration, token: TokenRow, *, term: timedelta, now: datetime
) -> WorkerRow:
    values = {
        "labels": sorted(set(registration.labels)),
        "hardware_id": hardware_id(session, registration.hardware),
        "devices": [device.model_dump() for device in registration.devices],
        "token_id": token.id,
        "takes_forks": registration.takes_forks and not (token.role or "").startswith(OWN_WORKER),
        "trouble": None,
        **seen(term=term, now=now),
    }
    insert = upsert(session, WorkerRow).values(name=registration.name, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
    return own(session, registration.name, token.id)


def seen(*, term: timedelta, now: datetime) -> dict[str, datetime]:
    return {"last_seen_at": now, "online_until": now + max(term, LEAST_ONLINE)}


def check_in(session: Session, name: str, token_id: int, *, term: timedelta, now: datetime) -> WorkerRow:
    worker = own(session, name, token_id)
    session.execute(sa.update(WorkerRow).filter_by(id=worker.id).values(seen(term=term, now=now)))
    return worker


def hardware_id(session: Session, hardware: Hardware) -> int:
    if not (0 < len(hardware.fingerprint) <= 200 and hardware.fingerprint.isprintable()):
        raise Invalid("a hardware fingerprint is 1 to 200 printable characters")
    known = sa.select(HardwareRow.id).where(HardwareRow.fingerprint == hardware.fingerprint)
    if found := session.scalar(known):
        return found
    values = {"fingerprint": hardware.fingerprint, "description": hardware.model_dump(mode="json")}
    session.execute(upsert(session, HardwareRow).values(values).on_conflict_do_nothing())
    return session.scalars(known).one()


def named(session: Session, name: str) -> WorkerRow:
    worker = session.scalar(sa.select(WorkerRow).where(WorkerRow.name == name)) if name.isprintable() else None
    if worker is None:
        raise NotFound(f"no worker named {name[:100]!r} is registered")
    return worker


def own(session: Session, name: str, token_id: int) -> WorkerRow:
    """The worker, for a request of its own."""
    worker = named(session, name)
    if worker.revoked_at:
        raise Forbidden(f"the worker {name!r} was revoked; an administrator can resume it")
    if worker.token_id != token_id:
        raise Forbidden(f"the name {name!r} has since been registered with another token")
    return worker


def drain(session: Session, name: str) -> WorkerRow:
    worker = named(session, name)
    worker.drained = True
    return worker


def resume(session: Session, name: str) -> WorkerRow:
    worker = named(session, name)
    worker.drained, worker.revoked_at = False, None
    wake_on_commit(session, JOB_OFFERED)
    return worker


def answers_to(worker: WorkerRow) -> list[str]:
    return _names(worker.name, worker.labels, worker.devices)


def _names(name: str, labels: list[str], devices: list[dict[str, Any]]) -> list[str]:
    return [name, *labels, *(device["name"].partition(":")[0] for device in devices)]


def takes_jobs(worker: WorkerRow) -> bool:
    return not (worker.drained or worker.trouble or worker.revoked_at)


def idle_like(session: Session, worker: WorkerRow, job: JobRow, *, now: datetime) -> int:
    """How many other workers could take a shard of the job right now."""
    busy = sa.select(JobRow.worker_id).where(JobRow.state == "leased")
    like = Demand(job.hardware, worker.hardware_id, job.untrusted)
    return _count_able(session, like, WorkerRow.id != worker.id, WorkerRow.id.not_in(busy), now=now)


def _count_able(session: Session, demand: Demand, *where: Any, now: datetime) -> int:
    """Each submission and each claim asks this, so it loads no worker's whole row."""
    able = sa.select(WorkerRow.id).where(WorkerRow.online_until > now, *where)
    able = able.where(~WorkerRow.drained, WorkerRow.trouble.is_(None), WorkerRow.revoked_at.is_(None))
    if demand.machine_id is not None:
        able = able.where(WorkerRow.hardware_id == demand.machine_id)
    if demand.untrusted:
        able = able.where(WorkerRow.takes_forks)
    if demand.hardware is None:
        return session.scalars(able.with_only_columns(sa.func.count())).one()
    named = session.execute(able.with_only_columns(WorkerRow.name, WorkerRow.labels, WorkerRow.devices))
    return sum(demand.hardware in _names(*row) for row in named)


def why_waiting(session: Session, run: RunRow, demand: Demand, *, now: datetime) -> str:
    """Narrows the workers down, and names the first condition that none meets."""
    asked = f" named or labelled {demand.hardware!r}" if demand.hardware else ""
    if _count_able(session, demand, now=now):
        before = sa.tuple_(JobRow.priority, JobRow.run_id) < (run.priority, run.id)
        ahead = session.scalars(sa.select(sa.func.count()).where(JobRow.state == "queued", before)).one()
        return f"waiting for a worker{asked} to be free" + (f", with {ahead} ahead in the queue" if ahead else "")
    left = list(session.scalars(sa.select(WorkerRow).where(WorkerRow.revoked_at.is_(None)).order_by(WorkerRow.name)))
    if not (left := [worker for worker in left if Demand(demand.hardware, None, False).suits(worker)]):
        return f"no worker{asked} is registered"
    if not (left := [worker for worker in left if demand.machine_id in (None, worker.hardware_id)]):
        machine = session.get_one(HardwareRow, demand.machine_id)
        return f"no worker{asked} has the fingerprint {machine.fingerprint}"
    if not (left := [worker for worker in left if demand.suits(worker)]):
        return f"no worker{asked} takes a fork's job; the service's own never does"
    if not (online := [worker for worker in left if worker.online_until > now]):
        return f"no worker{asked} is online; last seen: {max(left, key=lambda worker: worker.last_seen_at).name}"
    first = online[0]
    if takes_jobs(first):  # since a moment ago
        return f"waiting for a worker{asked} to be free"
    cause = f"set aside, since {first.trouble['reason']}" if first.trouble else "drained"
    return f"no worker{asked} takes jobs; {first.name} is {cause}"


def describe_all(session: Session, rows: Sequence[WorkerRow], *, now: datetime) -> list[protocol.Worker]:
    held = session.execute(sa.select(JobRow.worker_id, JobRow.run_id).where(JobRow.state == "leased")).all()
    return [_describe(row, [run for holder, run in held if holder == row.id], now) for row in rows]


def _describe(worker: WorkerRow, runs: list[int], now: datetime) -> protocol.Worker:
    online = worker.online_until > now and not worker.revoked_at
    states: dict[protocol.WorkerState, object] = {
        "revoked": worker.revoked_at,
        "offline": not online,
        "set_aside": worker.trouble,
        "draining": worker.drained and runs,
        "drained": worker.drained,
        "busy": runs,
        "idle": True,
    }
    return protocol.Worker(
        name=worker.name,
        labels=worker.labels,
        online=online,
        state=next(state for state, applies in states.items() if applies),
        trouble=protocol.Trouble.model_validate(worker.trouble) if worker.trouble else None,
        drained=worker.drained,
        runs=runs,
        takes_forks=worker.takes_forks,
        last_seen_at=worker.last_seen_at,
        devices=[protocol.Device.model_validate(device) for device in worker.devices],
        hardware=Hardware.model_validate(worker.hardware.description),
    )
