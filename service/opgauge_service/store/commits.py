"""The commits that workers have told of, and their order on the default branch."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api.jobs import Artifacts, BranchLine, Commit
from opgauge.bisection.lines import Graph
from opgauge_service.store.database import upsert
from opgauge_service.store.models import ArtifactsRow, BranchRow, CommitRow, ReportRow, RunRow


class Branch:
    """Where commits lie on the default branch, as far as workers have told."""

    def __init__(self, session: Session, project_id: int) -> None:
        self._session, self._project_id = session, project_id
        row = session.get(BranchRow, project_id)
        self.line = BranchLine.model_validate(row.line) if row and row.line else None
        self._seen_at = row.seen_at if row else None
        self._newest = _positions(self.line) if self.line else {}

    def position(self, sha: str | None) -> int:
        """Along its first parents, from 1; 0 for a commit that is not known to be on them."""
        return self._newest.get(sha or "") or position(self._session, self._project_id, sha) or 0

    def lacks(self, sha: str | None) -> bool:
        """Whether a worker has seen the branch without it, as after a force push."""
        return self.line is not None and not self.position(sha)

    def tip_since(self, moment: datetime) -> str | None:
        """Its newest commit, if a worker has looked since then."""
        return self.line.newest[0] if self.line and self._seen_at and self._seen_at > moment else None

    def last_kept(self, sha: str) -> str | None:
        """The commit itself or its nearest first parent that is on the branch."""
        while not self.position(sha):
            if not ((commit := get(self._session, self._project_id, sha)) and commit.parents):
                return None
            sha = commit.parents[0]
        return sha


def store(session: Session, project_id: int, told: Artifacts, seen_at: datetime) -> None:
    """What a worker has told of commits and of the default branch, which it looked at no earlier than `seen_at`."""
    commits, line = [*told.commits, *filter(None, [told.base])], told.line
    session.execute(upsert(session, BranchRow).values(project_id=project_id).on_conflict_do_nothing())
    branch = session.get_one(BranchRow, project_id, with_for_update=True, populate_existing=True)
    placed = {commit.position: commit.sha for commit in commits if commit.position}
    if branch.seen_at is None or branch.seen_at <= seen_at:  # a long job may tell of a branch that has changed since
        if line and branch.line and line.root != branch.line["root"]:
            _unplace(session, project_id, first=1)
        if line or placed:
            branch.line, branch.seen_at = line.model_dump() if line else None, seen_at
        if told.tags is not None:
            branch.tags = told.tags
    if placed and branch.line is None:
        _unplace_rewritten(session, project_id, placed, told.base)
    insert = upsert(session, CommitRow)
    # A worker whose mirror is behind knows no position for a commit that has one by now.
    position = sa.func.coalesce(insert.excluded.position, CommitRow.position)
    imported = CommitRow.imported & insert.excluded.position.is_not(None) if line else CommitRow.imported
    facts = {name: insert.excluded[name] for name in Commit.model_fields}  # an import may have had only the SHA
    rows = {commit.sha: commit.model_dump() | {"project_id": project_id} for commit in commits}
    if rows:
        statement = insert.on_conflict_do_update(
            index_elements=["project_id", "sha"], set_=facts | {"position": position, "imported": imported}
        )
        session.connection().execute(statement, [rows[sha] for sha in sorted(rows)])
        merge_abbreviations(session, project_id, list(rows))
    if branch.line:
        _align(session, project_id, _positions(BranchLine.model_validate(branch.line)))


def merge_abbreviations(session: Session, project_id: int, shas: Sequence[str]) -> None:
    """Results that were imported under the start of one of these hashes become that commit's."""
    short = sa.select(CommitRow).where(CommitRow.project_id == project_id, sa.func.length(CommitRow.sha) < 40)
    for row in session.scalars(short).all():
        longer = [sha for sha in shas if sha != row.sha and sha.startswith(row.sha)]
        if len(longer) == 1:
            full = session.get_one(CommitRow, (project_id, longer[0]), populate_existing=True)
            if not (full.parents or full.author):  # no worker has told of it
                full.committed_at, full.imported, full.subject = row.committed_at, row.imported, row.subject
            full.claimed_position = full.claimed_position or row.claimed_position
            owner = {"project_id": project_id, "head_commit": row.sha}
            session.execute(sa.update(ReportRow).filter_by(**owner).values(head_commit=full.sha))
            session.execute(sa.update(RunRow).filter_by(**owner).values(head=full.sha, head_commit=full.sha))
            session.delete(row)
    session.flush()


def _positions(line: BranchLine) -> dict[str, int]:
    return {sha: line.length - back for back, sha in enumerate(line.newest)}


def _unplace(session: Session, project_id: int, *, first: int) -> None:
    later = sa.update(CommitRow).where(CommitRow.project_id == project_id, CommitRow.position >= first)
    session.execute(later.values(position=None, imported=False))


def _unplace_rewritten(session: Session, project_id: int, placed: dict[int, str], base: Commit | None) -> None:
    """For workers that send no line: a force push shows in a place that another commit held, or in a lost base."""
    later = (CommitRow.project_id == project_id, CommitRow.position >= min(placed))
    held = session.execute(sa.select(CommitRow.position, CommitRow.sha).where(*later)).all()
    rewritten = [place for place, sha in held if place and placed.get(place, sha) != sha]
    if base and base.position is None and any(sha == base.sha for _, sha in held):
        rewritten.append(max(placed) + 1)
    if rewritten:
        _unplace(session, project_id, first=min(rewritten))


def _align(session: Session, project_id: int, positions: dict[str, int]) -> None:
    """Gives the branch's newest commits their places, and takes those of the commits that it has lost."""
    own = sa.select(CommitRow.sha, CommitRow.position).where(CommitRow.project_id == project_id)
    conditions = (CommitRow.position >= min(positions.values()), CommitRow.sha.in_(positions))
    for sha, held in session.execute(sa.union(*map(own.where, conditions))).all():
        if (place := positions.get(sha)) != held:
            moved = sa.update(CommitRow).filter_by(project_id=project_id, sha=sha)
            session.execute(moved.values(position=place, imported=CommitRow.imported if place else False))


def get(session: Session, project_id: int, sha: str | None) -> CommitRow | None:
    return session.get(CommitRow, (project_id, sha)) if sha else None


def position(session: Session, project_id: int, sha: str | None) -> int | None:
    commit = get(session, project_id, sha)
    return commit.position if commit else None


def tags_of(session: Session, project_id: int) -> dict[str, str]:
    """Their commits by their names, the newest first."""
    return session.scalar(sa.select(BranchRow.tags).filter_by(project_id=project_id)) or {}


def is_dropped(session: Session, project_id: int, sha: str) -> bool:
    """`Branch.lacks`, for a stored commit, without reading the whole line."""
    seen = sa.select(BranchRow.project_id).filter_by(project_id=project_id).where(BranchRow.line.is_not(None))
    return position(session, project_id, sha) is None and session.scalar(seen) is not None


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


def newest(session: Session, project_id: int) -> CommitRow | None:
    """The default branch's latest commit that a run has told of."""
    return session.scalar(_newest_first(project_id).limit(1))


def newest_judged(session: Session, project_id: int, hardware_id: int | None = None) -> CommitRow | None:
    """The default branch's latest commit that has a report."""
    judged = judging(project_id).where(ReportRow.head_commit == CommitRow.sha)
    judged = judged if hardware_id is None else judged.where(ReportRow.hardware_id == hardware_id)
    return session.scalar(_newest_first(project_id).where(judged.exists()).limit(1))


def judging(project_id: int) -> sa.Select[ReportRow]:
    """The reports that judge their head: no errors, and none that measured a few cases for a bisection."""
    query = sa.select(ReportRow).join(RunRow).where(ReportRow.project_id == project_id, ReportRow.verdict != "error")
    return query.where(
        RunRow.case_ids.is_(None), RunRow.verdict.is_not(None), RunRow.purpose != "import", ~RunRow.untrusted
    )


def reports_on(session: Session, project_id: int, sha: str, *, since: datetime | None) -> list[ReportRow]:
    """Those that judge it, oldest first."""
    query = judging(project_id).where(ReportRow.head_commit == sha, RunRow.created_at >= since if since else sa.true())
    return list(session.scalars(query.order_by(ReportRow.id)))


def _newest_first(project_id: int) -> sa.Select[CommitRow]:
    placed = sa.select(CommitRow).where(CommitRow.project_id == project_id, CommitRow.position.is_not(None))
    return placed.order_by(CommitRow.position.desc())
