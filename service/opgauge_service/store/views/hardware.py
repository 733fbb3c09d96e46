"""What a machine is called, how steady a worker's timings were, and what it last ran with."""

import statistics
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import HardwareRow, ReportRow, SoftwareRow, WorkerRow, now, results

_REPORTS_READ = 10


class Noise(NamedTuple):
    """Over timed pairs in which no change was found. Differences are shares of the base's time."""

    cases: int
    typical: float
    largest: float
    unsure: int


class WorkerRecord(NamedTuple):
    noise: Noise | None
    last_run: int | None
    framework: str | None
    software: dict[str, str]


def name_of(hardware: HardwareRow) -> str:
    name: str = hardware.description.get("accelerator") or hardware.description["cpu"]
    return name


def all_workers(session: Session) -> list[WorkerRow]:
    """Those that are online first."""
    return list(session.scalars(sa.select(WorkerRow).order_by(WorkerRow.online_until <= now(), WorkerRow.name)))


def count_online(session: Session) -> int:
    online = WorkerRow.online_until > now(), WorkerRow.revoked_at.is_(None)
    return session.scalars(sa.select(sa.func.count(WorkerRow.id)).where(*online)).one()


def record_of(session: Session, worker: WorkerRow) -> WorkerRecord:
    own = sa.select(ReportRow).filter_by(worker_id=worker.id).where(ReportRow.verdict != "error")
    own = own.order_by(ReportRow.id.desc())
    last = session.scalar(own.limit(1))
    paired = [
        each.id for each in session.scalars(own.where(ReportRow.base_software_id.is_not(None)).limit(_REPORTS_READ))
    ]
    query = sa.select(results.c.latency_verdict, results.c.ratio).where(results.c.report_id.in_(paired))
    pairs = session.execute(query.where(results.c.latency_verdict.in_(("same", "unsure")))).all()
    differences = [abs(ratio - 1) for verdict, ratio in pairs if verdict == "same" and ratio]
    unsure = sum(verdict == "unsure" for verdict, _ in pairs)
    noise = Noise(len(differences), statistics.median(differences), max(differences), unsure) if differences else None
    if last is None:
        return WorkerRecord(noise, None, None, {})
    software = session.get_one(SoftwareRow, last.head_software_id).versions if last.head_software_id else {}
    return WorkerRecord(noise, last.run_id, last.header.get("framework"), software)
