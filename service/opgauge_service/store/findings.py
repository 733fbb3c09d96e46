"""Findings, as rows and as the API shows them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge.api.findings import FindingState
from opgauge.records import Check
from opgauge_service.errors import NotFound
from opgauge_service.store import bisections, commits, projects, tasks
from opgauge_service.store.models import ChangeRow, FindingRow, RunRow, now
from opgauge_service.store.paging import Window, by_id, page_of

# A push that was compared from further back may show the finding too.
_LATER_RUNS = 5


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


def shown_by(session: Session, run: RunRow) -> list[FindingRow]:
    """Those that the run opened, and those of the default branch that came in among its commits."""
    earlier = FindingRow.pull_request.is_(None) & FindingRow.bad.in_(commits.of_run(session, run.id))
    query = sa.select(FindingRow).filter_by(project_id=run.project_id)
    own = (FindingRow.run_id == run.id) | (earlier if run.purpose == "push" else sa.false())
    return list(session.scalars(query.where(own).order_by(FindingRow.id)))


def of_run(session: Session, run_id: int) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(run_id=run_id).order_by(FindingRow.id)))


def unfixed(session: Session, project_id: int) -> list[FindingRow]:
    """Those of the default branch."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, pull_request=None)
    return list(session.scalars(query.where(FindingRow.state.in_(("open", "accepted")))))


def of_project(
    session: Session, project_id: int, *, pull_request: int | None = None, **fields: object
) -> list[FindingRow]:
    """Those of its default branch, or of one pull request."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, pull_request=pull_request, **fields)
    return list(session.scalars(query.order_by(FindingRow.id)))


def still_open(session: Session, project_id: int) -> list[FindingRow]:
    """Also those of pull requests."""
    query = sa.select(FindingRow).filter_by(project_id=project_id, state="open")
    return list(session.scalars(query.order_by(FindingRow.id)))


def mutes_run_out(session: Session, project_id: int) -> list[FindingRow]:
    return [row for row in still_open(session, project_id) if row.muted_until and not is_muted(row)]


def with_ids(session: Session, project_id: int, ids: Sequence[int]) -> list[FindingRow]:
    return list(session.scalars(sa.select(FindingRow).filter_by(project_id=project_id).where(FindingRow.id.in_(ids))))


def is_muted(finding: FindingRow) -> bool:
    return finding.muted_until is not None and finding.muted_until > now()


def is_bisecting(finding: FindingRow) -> bool:
    return finding.bisection is not None and finding.bisection.ended_at is None


def close(session: Session, finding: FindingRow, fixed_by: str) -> None:
    finding.state, finding.fixed_by, finding.closed_at, finding.may_be_fixed = "fixed", fixed_by, now(), False
    changed(session, finding)


def changed(session: Session, finding: FindingRow) -> None:
    """The forge and the chat are to hear of it."""
    spanning = sa.select(RunRow.id).filter_by(project_id=finding.project_id, purpose="push", verdict="regressed")
    others = ChangeRow.run_id.in_(spanning.where(RunRow.id > finding.run_id).order_by(RunRow.id).limit(_LATER_RUNS))
    own = ChangeRow.run_id == finding.run_id
    tasks.request_statuses(session, finding.project_id, own if finding.pull_request else own | others)
    tasks.request(session, finding.project_id, "announce")


def describe(session: Session, finding: FindingRow) -> bodies.Finding:
    return bodies.Finding(**_fields(session, finding))


def detail(session: Session, finding: FindingRow) -> bodies.FindingDetail:
    steps = [
        run for run in bisections.steps(session, finding.bisection_id) if set(run.case_ids or ()) & set(finding.cases)
    ]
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
        "dropped": not finding.pull_request and commits.is_dropped(session, finding.project_id, finding.bad),
        "layers": finding.layers or [],
        "bisecting": is_bisecting(finding),
        "muted_until": finding.muted_until if is_muted(finding) else None,
    }
    return {name: getattr(finding, name) for name in bodies.Finding.model_fields if name not in derived} | derived
