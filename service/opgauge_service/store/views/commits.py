"""The default branch's latest commits, and what each did."""

from typing import Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge_service.store.models import CommitRow, FindingRow

Effect = Literal["regressed", "known", "fixed", "same"]


class RecentCommit(NamedTuple):
    commit: CommitRow
    effect: Effect  # `known` where the regression that it brought has been accepted or fixed since


def recent_commits(session: Session, project_id: int, limit: int) -> list[RecentCommit]:
    """Oldest first."""
    query = sa.select(CommitRow).where(CommitRow.project_id == project_id, CommitRow.position.is_not(None))
    commits = session.scalars(query.order_by(CommitRow.position.desc()).limit(limit)).all()
    shas, came_with = [commit.sha for commit in commits], sa.func.coalesce(FindingRow.culprit, FindingRow.bad)
    own = sa.select(came_with, FindingRow.fixed_by, FindingRow.state).where(
        FindingRow.project_id == project_id, FindingRow.pull_request.is_(None)
    )
    findings = session.execute(own.where(came_with.in_(shas) | FindingRow.fixed_by.in_(shas))).all()
    effects: dict[str | None, Effect] = {sha: "known" for sha, _, _ in findings}
    effects |= {fix: "fixed" for _, fix, _ in findings}
    effects |= {sha: "regressed" for sha, _, state in findings if state == "open"}
    return [RecentCommit(commit, effects.get(commit.sha, "same")) for commit in reversed(commits)]


def newest_commits(session: Session, project_id: int, limit: int) -> list[CommitRow]:
    """Of any branch."""
    query = sa.select(CommitRow).filter_by(project_id=project_id)
    return list(session.scalars(query.order_by(CommitRow.committed_at.desc(), CommitRow.position.desc()).limit(limit)))
