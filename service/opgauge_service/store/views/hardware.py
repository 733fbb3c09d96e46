"""What a machine is called, how steady a worker's timings were, and what it last ran with."""

import statistics
from collections import Counter
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.units import counted
from opgauge_service.store import reports
from opgauge_service.store.models import (
    DELIVERED_BY,
    RESULTS_WORKER,
    HardwareRow,
    JobRow,
    ReportRow,
    SoftwareRow,
    WorkerRow,
    now,
    results,
)

_REPORTS_READ = 10


class HardwareNoise(NamedTuple):
    """Over timed pairs in which no change was found. Differences are shares of the base's time."""

    cases: int
    typical: float
    largest: float
    unsure: int


class WorkerRecord(NamedTuple):
    noise: HardwareNoise | None
    last_run: int | None
    framework: str | None
    software: dict[str, str]


def machines_of(session: Session, project_id: int) -> dict[HardwareRow, str]:
    """The kinds of hardware that it was measured on, oldest first. Two of one name are told apart by what differs."""
    used = sa.exists().where(ReportRow.project_id == project_id, ReportRow.hardware_id == HardwareRow.id)
    machines = session.scalars(sa.select(HardwareRow).where(used).order_by(HardwareRow.id)).all()
    names = {each: each.description.get("accelerator") or each.description["cpu"] for each in machines}
    for name, count in Counter(names.values()).items():
        if count > 1:
            alike = {each: _traits(session, project_id, each) for each in machines if names[each] == name}
            telling = next(traits for traits in zip(*alike.values(), strict=True) if len(set(traits)) == count)
            names |= {each: f"{name} ({trait})" for each, trait in zip(alike, telling, strict=True)}
    return names


def _traits(session: Session, project_id: int, hardware: HardwareRow) -> tuple[str, ...]:
    """The most telling first."""
    first = sa.select(ReportRow).filter_by(project_id=project_id, hardware_id=hardware.id).order_by(ReportRow.id)
    workers = reports.workers_of(session, session.scalars(first.limit(1)).one())
    machine = hardware.description
    like = f"like {workers[0].name}" if workers else "imported"
    return machine["cpu"], counted(machine["cores"], "core"), like, hardware.fingerprint


def all_workers(session: Session) -> list[WorkerRow]:
    """Those that are online first."""
    return list(session.scalars(sa.select(WorkerRow).order_by(WorkerRow.online_until <= now(), WorkerRow.name)))


def count_online(session: Session) -> int:
    online = WorkerRow.online_until > now(), WorkerRow.revoked_at.is_(None)
    return session.scalars(sa.select(sa.func.count(WorkerRow.id)).where(*online)).one()


def record_of(session: Session, worker: WorkerRow) -> WorkerRecord:
    took_part = sa.exists().where(DELIVERED_BY, JobRow.worker_id == worker.id)
    own = sa.select(ReportRow).where(took_part, ReportRow.verdict != "error").order_by(ReportRow.id.desc())
    last = session.scalar(own.limit(1))
    paired = [
        each.id for each in session.scalars(own.where(ReportRow.base_software_id.is_not(None)).limit(_REPORTS_READ))
    ]
    query = sa.select(results.c.latency_verdict, results.c.ratio).join(ReportRow)
    query = query.where(results.c.report_id.in_(paired), RESULTS_WORKER.in_([worker.id]))
    pairs = session.execute(query.where(results.c.latency_verdict.in_(("same", "unsure")))).all()
    differences = [abs(ratio - 1) for verdict, ratio in pairs if verdict == "same" and ratio]
    unsure = sum(verdict == "unsure" for verdict, _ in pairs)
    noise = (
        HardwareNoise(len(differences), statistics.median(differences), max(differences), unsure)
        if differences
        else None
    )
    if last is None:
        return WorkerRecord(noise, None, None, {})
    software = session.get_one(SoftwareRow, last.head_software_id).versions if last.head_software_id else {}
    return WorkerRecord(noise, last.run_id, last.header.get("framework"), software)
