"""Shards' reports wait here, and a cancelled run's stay, so that `results` only ever holds whole reports."""

import zlib
from itertools import groupby

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.worker_protocol import Delivery
from opgauge.records import Report
from opgauge_service.errors import Invalid
from opgauge_service.store import cases, reports
from opgauge_service.store.database import forget_commit_actions
from opgauge_service.store.models import JobRow, RunRow, ShardRow


def keep(session: Session, job: JobRow, delivery: Delivery) -> None:
    cases.check(delivery.report.cases)
    kept = Delivery(lease="spent", report=delivery.report, evidence=delivery.evidence)
    session.merge(ShardRow(job_id=job.id, compressed=zlib.compress(kept.model_dump_json().encode(), 1)))


def merge(session: Session, run_id: int) -> None:
    """Stores a report for each kind of hardware whose shards are all there."""
    for target, parts in _parts(session, run_id).items():
        if len(parts) == parts[0][0].shards:
            evidence = {case: detail for _, part in parts for case, detail in part.evidence.items()}
            report = _merged([part.report for _, part in parts])
            by_case = {case.id: job.worker_id for job, part in parts for case in part.report.cases}
            workers = [job.worker for job, _ in parts if job.worker]
            try:
                with session.begin_nested():
                    reports.store(
                        session, run_id, report, evidence, workers=workers, target=target, measured_by=by_case
                    )
            except (Invalid, sa.exc.DataError, OverflowError, UnicodeEncodeError) as error:
                # Its workers have gone, so nobody is left to refuse, and another try would fail alike.
                forget_commit_actions(session)
                refusal = Report(verdict="error", reason=f"the shards' report cannot be stored: {error!r:.300}")
                reports.store(session, run_id, refusal, {}, workers=workers, target=target)


def judged_so_far(session: Session, run_id: int) -> dict[int, Report]:
    """Of a cancelled run, by target. None of them is a pass, even where every job had ended."""
    found = {each.target: reports.load(session, each) for each in reports.of_run(session, run_id)}
    found |= {target: _merged([each.report for _, each in parts]) for target, parts in _parts(session, run_id).items()}
    stopped = {"verdict": "error", "reason": "the run was cancelled before it had judged everything"}
    return {
        target: report.model_copy(update=stopped) if report.verdict in ("passed", "error") else report
        for target, report in sorted(found.items())
    }


def discard(session: Session, *which_runs: sa.ColumnElement[bool]) -> None:
    of_runs = sa.select(JobRow.id).join(RunRow).where(*which_runs)
    session.execute(sa.delete(ShardRow).where(ShardRow.job_id.in_(of_runs)))


def _parts(session: Session, run_id: int) -> dict[int, list[tuple[JobRow, Delivery]]]:
    kept = sa.select(JobRow, ShardRow.compressed).join(ShardRow).where(JobRow.run_id == run_id)
    rows = session.execute(kept.order_by(JobRow.target, JobRow.shard)).all()
    return {
        target: [(job, Delivery.model_validate_json(zlib.decompress(compressed))) for job, compressed in group]
        for target, group in groupby(rows, key=lambda row: row[0].target)
    }


def _merged(parts: list[Report]) -> Report:
    from opgauge.verdicts.overall import merge_reports  # it brings NumPy and SciPy, which few services need

    try:
        cases.check([case for part in parts for case in part.cases])
        if len({part.hardware.fingerprint for part in parts if part.hardware}) > 1:
            raise Invalid("their workers have different accelerators; register those with --device")
    except Invalid as error:
        return Report(verdict="error", reason=f"the shards do not fit together: {error}")
    return merge_reports(parts)
