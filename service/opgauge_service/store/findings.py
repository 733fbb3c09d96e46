"""Findings, as rows and as the API shows them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.findings import FindingState
from opgauge.records import Check
from opgauge_service.errors import NotFound
from opgauge_service.store import commits, projects, tasks
from opgauge_service.store.models import BisectionStepRow, ChangeRow, FindingRow, now
from opgauge_service.store.paging import Window, by_id, page_of


def get(session: Session, finding_id: int) -> FindingRow:
    finding = by_id(session, FindingRow, finding_id)
    if finding is None:
        raise NotFound(f"there is no finding {finding_id}")
    return finding


def newest(
    session: Session,
    window: Window,
    *,
    project: str | None,
    state: FindingState | None = None,
    kind: Check | None = None,
    pull_request: int | None = None,
) -> tuple[list[bodies.Finding], str | None]:
    """Those of the default branch, or of one pull request."""
    where = [FindingRow.pull_request == pull_request]
    where += [FindingRow.project_id == projects.named(session, project).id] if project else []
    where += [FindingRow.state == state] if state else []
    where += [FindingRow.kind == kind] if kind else []
    rows, cursor = page_of(session, FindingRow, window, *where)
    return [describe(session, row) for row in rows], cursor


def of_run(session: Session, run_id: int) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(run_id=run_id).order_by(FindingRow.id)))


def of_project(
    session: Session, project_id: int, *, pull_request: int | None = None, **fields: object
) -> list[FindingRow]:
    """Those of its default branch, or of one pull request."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, pull_request=pull_request, **fields)
    return list(session.scalars(query.order_by(FindingRow.id)))


def with_ids(session: Session, project_id: int, ids: Sequence[int]) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(project_id=project_id).where(FindingRow.id.in_(ids))))


def is_muted(finding: FindingRow) -> bool:
    return finding.muted_until is not None and finding.muted_until > now()


def is_bisecting(finding: FindingRow) -> bool:
    return finding.bisection is not None and finding.bisection.ended_at is None


def changed(session: Session, finding: FindingRow) -> None:
    tasks.request_statuses(session, finding.project_id, ChangeRow.run_id == finding.run_id)
    tasks.request(session, finding.project_id, "announce")


def describe(session: Session, finding: FindingRow) -> bodies.Finding:
    return bodies.Finding(**_fields(session, finding))


def detail(session: Session, finding: FindingRow) -> bodies.FindingDetail:
    query = sa.select(BisectionStepRow).filter_by(bisection_id=finding.bisection_id).order_by(BisectionStepRow.run_id)
    steps = [step.run for step in session.scalars(query) if set(step.run.case_ids or ()) & set(finding.cases)]
    return bodies.FindingDetail(
        **_fields(session, finding),
        suspects=finding.suspects,
        reproducer=finding.reproducer,
        builds=finding.bisection.builds if finding.bisection else 2,
        steps=[
            bodies.SearchStep(run=run.id, base=run.base or "", head=run.head, status=run.status, verdict=run.verdict)
            for run in steps
        ],
    )


def _fields(session: Session, finding: FindingRow) -> dict[str, Any]:
    culprit = commits.get(session, finding.project_id, finding.culprit)
    derived = {
        "project": finding.project.name,
        "culprit_commit": culprit and bodies.CommitFacts.model_validate(culprit),
        "hardware": finding.hardware.fingerprint,
        "run": finding.run_id,
        "layers": finding.layers or [],
        "bisecting": is_bisecting(finding),
        "muted_until": finding.muted_until if is_muted(finding) else None,
    }
    return {name: getattr(finding, name) for name in bodies.Finding.model_fields if name not in derived} | derived
