"""The commits that workers have told of, and their order on the default branch."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.jobs import Commit
from opgauge.bisection.lines import Graph
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ArtifactsRow, CommitRow, ReportRow, RunRow


def store(session: Session, project_id: int, commits: Sequence[Commit]) -> None:
    placed = {commit.position: commit.sha for commit in commits if commit.position}
    if placed:
        # A place that another commit held was rewritten by a force push, and so was all that came after it.
        later = (CommitRow.project_id == project_id, CommitRow.position >= min(placed))
        held = session.execute(sa.select(CommitRow.position, CommitRow.sha).where(*later))
        if rewritten := [position for position, sha in held if position and placed.get(position, sha) != sha]:
            session.execute(
                sa.update(CommitRow).where(*later, CommitRow.position >= min(rewritten)).values(position=None)
            )
    insert = upsert(session, CommitRow)
    # A worker whose mirror is behind knows no position for a commit that has one by now.
    position = sa.func.coalesce(insert.excluded.position, CommitRow.position)
    facts = {name: insert.excluded[name] for name in Commit.model_fields}  # an import may have had only the SHA
    rows = {commit.sha: commit.model_dump() | {"project_id": project_id} for commit in commits}
    if rows:
        statement = insert.on_conflict_do_update(
            index_elements=["project_id", "sha"], set_=facts | {"position": position}
        )
        session.connection().execute(statement, [rows[sha] for sha in sorted(rows)])


def get(session: Session, project_id: int, sha: str | None) -> CommitRow | None:
    return session.get(CommitRow, (project_id, sha)) if sha else None


def position(session: Session, project_id: int, sha: str | None) -> int | None:
    commit = get(session, project_id, sha)
    return commit.position if commit else None


def of_run(session: Session, run_id: int) -> list[str]:
    """What its head has and its base lacks, children first."""
    return session.scalar(sa.select(ArtifactsRow.commits).filter_by(run_id=run_id)) or []


def graph_of(session: Session, run: RunRow) -> Graph:
    shas = of_run(session, run.id)
    query = sa.select(CommitRow).where(CommitRow.project_id == run.project_id, CommitRow.sha.in_(shas))
    rows = {row.sha: row for row in session.scalars(query)}
    return Graph([Commit.model_validate(rows[sha], from_attributes=True) for sha in shas if sha in rows])


def line_between(session: Session, project_id: int, first: int, last: int) -> list[str]:
    query = sa.select(CommitRow.sha).where(CommitRow.project_id == project_id, CommitRow.position.between(first, last))
    return list(session.scalars(query.order_by(CommitRow.position)))


def newest_judged(session: Session, project_id: int, hardware_id: int | None = None) -> tuple[CommitRow, int] | None:
    """The default branch's latest commit that has a report, and that report's run."""
    run_id = (
        sa.select(sa.func.min(ReportRow.run_id))
        .where(ReportRow.head_commit == CommitRow.sha, ReportRow.verdict != "error", ReportRow.project_id == project_id)
        .where(sa.true() if hardware_id is None else ReportRow.hardware_id == hardware_id)
        .scalar_subquery()
    )
    placed = (CommitRow.project_id == project_id, CommitRow.position.is_not(None), run_id.is_not(None))
    row = session.execute(
        sa.select(CommitRow, run_id).where(*placed).order_by(CommitRow.position.desc()).limit(1)
    ).first()
    return (row[0], row[1]) if row else None
