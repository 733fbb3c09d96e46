"""The default branch's latest commits, and what each did."""

from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import CommitRow
from opgauge_service.store.views.findings import ListedFinding, of_commits

# `known` where the regression that it brought has been accepted or closed since.
Effect = Literal["regressed", "suspect", "fixed", "known", "same"]


class RecentCommit(NamedTuple):
    commit: CommitRow
    effect: Effect


def recent_commits(session: Session, project_id: int, limit: int) -> list[RecentCommit]:
    """Oldest first."""
    query = sa.select(CommitRow).where(CommitRow.project_id == project_id, CommitRow.position.is_not(None))
    commits = session.scalars(query.order_by(CommitRow.position.desc()).limit(limit)).all()
    found = [each for each in of_commits(session, project_id, {row.sha for row in commits}) if not each.pull_request]
    return [RecentCommit(commit, _effect_of(commit.sha, found)) for commit in reversed(commits)]


def _effect_of(sha: str, found: list[ListedFinding]) -> Effect:
    roles = {(finding.role_of(sha), finding.state) for finding in found}
    effects: dict[Effect, bool] = {
        "regressed": ("brought", "open") in roles,
        "suspect": ("suspect", "open") in roles,
        "fixed": ("fixed", "fixed") in roles,
        "known": any(role == "brought" for role, _ in roles),
        "same": True,
    }
    return next(effect for effect, applies in effects.items() if applies)


def newest_commits(session: Session, project_id: int, limit: int) -> list[CommitRow]:
    """Of any branch."""
    query = sa.select(CommitRow).filter_by(project_id=project_id)
    return list(session.scalars(query.order_by(CommitRow.committed_at.desc(), CommitRow.position.desc()).limit(limit)))
