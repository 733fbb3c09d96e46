"""Results as one flat table, a report at a time, in CSV or Parquet."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from opgauge_service.store.database import Database
from opgauge_service.store.models import RESULTS_WORKER, CaseRow, HardwareRow, ReportRow, RunRow, WorkerRow, results

Rows = list[tuple[Any, ...]]

_OF_REPORT: list[sa.ColumnElement[Any]] = [
    RunRow.id.label("run"),
    RunRow.finished_at.label("finished_at"),
    RunRow.purpose.label("purpose"),
    ReportRow.base_commit.label("base_commit"),
    ReportRow.head_commit.label("head_commit"),
    HardwareRow.fingerprint.label("fingerprint"),
    ReportRow.method.label("method"),
]
_OF_CASE: list[sa.ColumnElement[Any]] = [
    CaseRow.name.label("case"),
    CaseRow.op.label("op"),
    CaseRow.dtype.label("dtype"),
    results.c.accuracy_verdict,
    results.c.latency_verdict,
    *(column for column in results.c if isinstance(column.type, sa.Double | sa.BigInteger | sa.Boolean)),
    results.c.rest[("latency", "speedup", "ratio")].as_float().label("speedup"),
    WorkerRow.name.label("worker"),
]
COLUMNS: list[Any] = [*_OF_REPORT, *_OF_CASE]
_ROWS_PER_GROUP = 50_000


def batches(
    database: Database, project_id: int, *, run: int | None, op: str | None, case: str | None
) -> Iterator[Rows]:
    chosen = sa.select(ReportRow.id, *_OF_REPORT).select_from(ReportRow).join(RunRow).outerjoin(HardwareRow)
    chosen = chosen.where(ReportRow.project_id == project_id, RunRow.verdict.is_not(None))
    query = sa.select(*_OF_CASE).join_from(results, CaseRow).join(ReportRow)
    query = query.outerjoin(WorkerRow, WorkerRow.id == RESULTS_WORKER).order_by(results.c.position)
    if narrowed := {key: value for key, value in (("op", op), ("name", case)) if value}:
        query = query.where(results.c.case_id.in_(sa.select(CaseRow.id).filter_by(**narrowed).correlate(None)))
    with database.reading() as session:
        reports = session.execute(chosen.where(*([RunRow.id == run] if run else [])).order_by(ReportRow.id)).all()
    batch: Rows = []
    for report in reports:
        with database.reading() as session:  # a slow reader must hold no connection
            batch += [(*report[1:], *row) for row in session.execute(query.where(results.c.report_id == report.id))]
        if len(batch) >= _ROWS_PER_GROUP:
            yield batch
            batch = []
    yield batch


def as_csv(rows: Iterable[Rows]) -> Iterator[bytes]:
    yield _csv_lines([tuple(column.name for column in COLUMNS)])
    yield from map(_csv_lines, rows)


def _csv_lines(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    # A spreadsheet would run such a text as a formula.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value.isoformat() if isinstance(value, datetime) else value


class _Outbox(io.RawIOBase):
    """Lets what a writer has written so far be sent."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken, self.pieces = self.pieces, []
        return b"".join(taken)


def as_parquet(rows: Iterable[Rows]) -> Iterator[bytes]:
    import pyarrow.parquet as pq

    from opgauge_service.store.arrow import arrow_schema, arrow_table

    outbox, schema = _Outbox(), arrow_schema(COLUMNS)
    with pq.ParquetWriter(outbox, schema, compression="zstd") as writer:
        for batch in rows:
            writer.write_table(arrow_table(batch, schema))
            yield outbox.take()
    yield outbox.take()
