"""Workers and the hardware that they run on."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge import protocol
from opgauge.records import Hardware
from opgauge_service.refusals import Invalid, NotFound
from opgauge_service.store.database import upsert
from opgauge_service.store.models import HardwareRow, WorkerRow

# An idle worker is heard once for each claim that it holds open.
OFFLINE_AFTER = timedelta(seconds=2 * protocol.MAX_WAIT_SECONDS + 10)


def register(session: Session, registration: protocol.Registration, *, now: datetime) -> WorkerRow:
    values = {
        "labels": sorted(set(registration.labels)),
        "hardware_id": hardware_id(session, registration.hardware),
        "last_seen_at": now,
    }
    insert = upsert(session, WorkerRow).values(name=registration.name, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
    return named(session, registration.name)


def hardware_id(session: Session, hardware: Hardware) -> int:
    if not (0 < len(hardware.fingerprint) <= 200 and hardware.fingerprint.isprintable()):
        raise Invalid("a hardware fingerprint is 1 to 200 printable characters")
    known = sa.select(HardwareRow.id).where(HardwareRow.fingerprint == hardware.fingerprint)
    values = {"fingerprint": hardware.fingerprint, "description": hardware.model_dump(mode="json")}
    session.execute(upsert(session, HardwareRow).values(values).on_conflict_do_nothing())
    return session.scalars(known).one()


def named(session: Session, name: str) -> WorkerRow:
    worker = session.scalar(sa.select(WorkerRow).where(WorkerRow.name == name)) if name.isprintable() else None
    if worker is None:
        raise NotFound(f"no worker named {name[:100]!r} is registered")
    return worker


def answers_to(worker: WorkerRow) -> list[str]:
    return [worker.name, *worker.labels]


def any_online(session: Session, hardware: str | None, *, now: datetime) -> bool:
    online = session.scalars(sa.select(WorkerRow).where(WorkerRow.last_seen_at > now - OFFLINE_AFTER))
    return any(hardware is None or hardware in answers_to(worker) for worker in online)


def describe(worker: WorkerRow, *, now: datetime) -> protocol.Worker:
    return protocol.Worker(
        name=worker.name,
        labels=worker.labels,
        online=worker.last_seen_at > now - OFFLINE_AFTER,
        last_seen_at=worker.last_seen_at,
        hardware=Hardware.model_validate(worker.hardware.description),
    )
