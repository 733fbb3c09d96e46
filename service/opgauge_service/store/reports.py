"""Reports, taken apart into a header, software, results and evidence, and put together again."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json
from sqlalchemy.orm import Session

from opgauge.api.protocol import OPEN_STATUSES
from opgauge.records import CaseResult, Evidence, Report, Revision
from opgauge_service.errors import Conflict, Invalid, NotFound
from opgauge_service.store import cases
from opgauge_service.store.database import insert_many, upsert
from opgauge_service.store.models import (
    DELIVERED_BY,
    RESULTS_WORKER,
    CaseRow,
    JobRow,
    ReportRow,
    RunRow,
    SoftwareRow,
    WorkerRow,
    evidence,
    results,
)
from opgauge_service.store.result_rows import FULL_ROW, PLAIN_ROW, from_row, to_rows
from opgauge_service.store.workers import answers_to, hardware_id


def store(
    session: Session,
    run_id: int,
    report: Report,
    details: Evidence,
    *,
    workers: Sequence[WorkerRow] = (),
    target: int = 0,
    measured_by: Mapping[str, int | None] | None = None,
) -> None:
    """`measured_by` gives the id of each case's worker, where the report was merged from shards."""
    case_ids = cases.ids_for(session, report.cases)
    shared, first = len(set(workers)) > 1, next(iter(workers), None)
    by_case = {case_ids[name]: each for name, each in (measured_by or {}).items() if name in case_ids}
    stored = ReportRow(
        run_id=run_id,
        target=target,
        project_id=session.get_one(RunRow, run_id).project_id,
        hardware_id=hardware_id(session, report.hardware) if report.hardware else first and first.hardware_id,
        worker=None if shared else first,
        method=report.method,
        verdict=report.verdict,
        base_commit=report.base and report.base.commit,
        head_commit=report.head and report.head.commit,
        base_software_id=_software_id(session, report.base),
        head_software_id=_software_id(session, report.head),
        summary={
            "subject": report.head and report.head.subject,
            "findings": [f"{finding.op} {finding.kind}" for finding in report.findings],
            "cases": len(report.cases),
            "case_set": hashlib.sha256(repr(sorted(case_ids.values())).encode()).hexdigest()[:16],
            "accuracy": Counter(case.accuracy.verdict for case in report.cases if case.accuracy),
            "latency": Counter(case.latency.verdict for case in report.cases if case.latency),
        },
        header=report.model_dump(mode="json", exclude={"cases": True, "base": {"software"}, "head": {"software"}}),
    )
    session.add(stored)
    session.flush()
    plain, full = to_rows(stored.id, list(case_ids.values()), report.cases)
    kept = [(stored.id, case_ids[name], _compressed(detail)) for name, detail in details.items() if name in case_ids]
    for table, columns, rows in (
        (results, PLAIN_ROW, plain),
        (results, FULL_ROW, full),
        (evidence, evidence.c.keys(), kept),
    ):
        rows.sort(key=itemgetter(1))  # in key order, which fills the index's pages
        if shared and table is results:
            columns, rows = (*columns, "worker_id"), [(*row, by_case[row[1]]) for row in rows]
        insert_many(session, table, columns, rows)


def of_run(session: Session, run_id: int) -> list[ReportRow]:
    return list(session.scalars(sa.select(ReportRow).filter_by(run_id=run_id).order_by(ReportRow.target)))


def choose(session: Session, run: RunRow, hardware: str | None) -> ReportRow:
    """The run's report from the hardware with that name, label or fingerprint."""
    if run.status in OPEN_STATUSES or run.status == "cancelled":
        raise Conflict(f"run {run.id} is {run.status}, so it has no report")
    matching = of_run(session, run.id)
    if hardware in run.hardware:
        return matching[run.hardware.index(hardware)]
    matching = [report for report in matching if not hardware or hardware in _names(session, report)]
    if not matching:
        raise NotFound(f"run {run.id} has no report from the hardware {hardware!r}")
    if len(matching) > 1:
        raise Invalid(
            f"run {run.id} has {len(matching)} reports; choose among {', '.join(run.hardware)} with ?hardware="
        )
    return matching[0]


def header(session: Session, report: ReportRow) -> Report:
    """The report with no cases."""
    fields = dict(report.header)
    for side, software_id in (("base", report.base_software_id), ("head", report.head_software_id)):
        if software_id is not None:
            fields[side] = fields[side] | {"software": session.get_one(SoftwareRow, software_id).versions}
    return Report.model_validate(fields)


def load(session: Session, report: ReportRow) -> Report:
    return header(session, report).model_copy(update={"cases": select_cases(session, report)})


def select_cases(session: Session, report: ReportRow, *where: Any) -> list[CaseResult]:
    """The report's cases that meet the conditions, in the order that the worker sent them."""
    query = sa.select(results, CaseRow.name, CaseRow.op, CaseRow.dtype).join(CaseRow)
    query = query.where(results.c.report_id == report.id, *where).order_by(results.c.position)
    return [from_row(row) for row in session.execute(query).mappings()]


def evidence_json(session: Session, report: ReportRow, case: str) -> bytes:
    query = sa.select(evidence.c.compressed).join(CaseRow).where(evidence.c.report_id == report.id)
    compressed = None if "\0" in case else session.scalar(query.where(CaseRow.name == case))
    if compressed is None:
        raise NotFound(f"run {report.run_id} kept no evidence for the case {case[:200]!r}")
    return zlib.decompress(compressed)


def workers_of(session: Session, report: ReportRow) -> list[WorkerRow]:
    if report.worker:
        return [report.worker]
    delivered = sa.select(JobRow.worker_id).where(DELIVERED_BY, ReportRow.id == report.id)
    return list(session.scalars(sa.select(WorkerRow).where(WorkerRow.id.in_(delivered)).order_by(WorkerRow.name)))


def worker_by_case(session: Session, report: ReportRow, *where: Any) -> dict[str, str]:
    """Names. A case is missing where no worker measured it, or an earlier release did not keep which."""
    query = sa.select(CaseRow.name, WorkerRow.name).select_from(results).join(CaseRow).join(ReportRow)
    query = query.join(WorkerRow, WorkerRow.id == RESULTS_WORKER).where(results.c.report_id == report.id, *where)
    return dict(session.execute(query).all())


def worker_of(session: Session, report: ReportRow, case: str) -> str | None:
    return worker_by_case(session, report, CaseRow.name == case).get(case)


def _names(session: Session, report: ReportRow) -> list[str]:
    names = [name for worker in workers_of(session, report) for name in answers_to(worker)]
    return [*names, report.hardware.fingerprint] if report.hardware else names


def _compressed(detail: dict[str, Any]) -> bytes:
    return zlib.compress(to_json(detail, inf_nan_mode="strings"))


def _software_id(session: Session, revision: Revision | None) -> int | None:
    if revision is None:
        return None
    digest = hashlib.sha256(json.dumps(revision.software, sort_keys=True).encode()).hexdigest()
    known = sa.select(SoftwareRow.id).filter_by(digest=digest)
    if found := session.scalar(known):
        return found
    session.execute(
        upsert(session, SoftwareRow).values(digest=digest, versions=revision.software).on_conflict_do_nothing()
    )
    return session.scalars(known).one()
