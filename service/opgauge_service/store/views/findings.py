"""Findings as a list shows them."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from opgauge.api import findings as bodies
from opgauge_service.store import commits, findings
from opgauge_service.store.models import FindingRow, now
from opgauge_service.store.paging import Window, page_of
from opgauge_service.store.views.hardware import machines_of

ShownState = Literal["open", "muted", "accepted", "fixed", "pull_requests"]
Role = Literal["brought", "suspect", "fixed"]


class ListedFinding(bodies.TrackedFinding):
    machine: str | None  # None where the project is measured on no other kind
    suspects: frozenset[str]
    positions: tuple[int | None, int | None]  # of `good` and `bad` on the default branch

    def role_of(self, sha: str) -> Role | None:
        """What is known of a commit's part in it. A merge brings what its branch's commits did."""
        if self.standing == "ruled_out":
            return None
        if self.culprit and sha in (self.culprit, self.bad):
            return "brought"
        if sha == self.fixed_by and not self.fixed_after:
            return "fixed"
        return "suspect" if not self.culprit and sha in self.suspects else None


def listed(session: Session, rows: Iterable[FindingRow]) -> list[ListedFinding]:
    machines = cache(partial(machines_of, session))
    return [
        ListedFinding(
            **dict(findings.describe(session, row)),
            machine=names[row.hardware] if len(names := machines(row.project_id)) > 1 else None,
            suspects=frozenset(row.suspects),
            positions=(
                commits.position(session, row.project_id, row.good),
                commits.position(session, row.project_id, row.bad),
            ),
        )
        for row in list(rows)
    ]


def page_in(
    session: Session, project_id: int, state: ShownState, window: Window
) -> tuple[list[ListedFinding], str | None]:
    """Each finding is in one state, and health counts the same ones."""
    on_branch, muted = FindingRow.pull_request.is_(None), sa.func.coalesce(FindingRow.muted_until > now(), sa.false())
    still_open = on_branch & (FindingRow.state == "open")
    special = {"pull_requests": ~on_branch, "open": still_open & ~muted, "muted": still_open & muted}
    chosen = special.get(state, on_branch & (FindingRow.state == state))
    rows, cursor = page_of(session, FindingRow, window, FindingRow.project_id == project_id, chosen)
    return listed(session, rows), cursor


def of_commits(session: Session, project_id: int, shas: Collection[str]) -> list[ListedFinding]:
    """Those in which one of the commits may have a role, oldest first."""
    named = (column.in_(shas) for column in (FindingRow.culprit, FindingRow.bad, FindingRow.fixed_by))
    query = sa.select(FindingRow).filter_by(project_id=project_id).order_by(FindingRow.id)
    rows = session.scalars(
        query.where(sa.or_(*named, FindingRow.culprit.is_(None) & FindingRow.pull_request.is_(None)))
    )
    return listed(session, (row for row in rows if not {row.bad, row.fixed_by, *row.suspects}.isdisjoint(shas)))
