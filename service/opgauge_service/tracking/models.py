"""The tables of deliveries, findings and history. A change here needs a migration."""

from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column, relationship

from opgauge.api.findings import ChangeKind, DeliveryOutcome, FindingState, ForgeKind
from opgauge.records import Check, Rank
from opgauge_service.store.models import Base, HardwareRow, Numbered, ProjectRow, RunRow, now

ChoreKind = Literal["follow", "answer", "announce", "schedule"]
ChangeState = Literal["waiting", "approved", "declined", "superseded"]


class AutomationRow(Base):
    __tablename__ = "automations"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    settings: Mapped[dict[str, Any]]
    service_url: Mapped[str | None]  # for links: the public one, or that by which it was last reached
    default_branch: Mapped[str | None]  # as the forge last named it
    scheduled_at: Mapped[datetime | None]


class ChoreRow(Base):
    """Work that a project has outstanding. Each kind is done by one flow at a time, over all replicas."""

    __tablename__ = "chores"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    kind: Mapped[ChoreKind] = mapped_column(sa.Text, primary_key=True)
    due_at: Mapped[datetime | None]
    held_until: Mapped[datetime | None]  # after a failure; new work does not shorten it
    flow: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]


class EndedRunRow(Numbered):
    """A run whose consequences have yet to be drawn."""

    __tablename__ = "ended_runs"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), index=True)


class CommitRow(Base):
    __tablename__ = "commits"
    __table_args__ = (sa.Index(None, "project_id", "position", "imported", "committed_at"),)

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    sha: Mapped[str] = mapped_column(primary_key=True)
    parents: Mapped[list[str]]
    subject: Mapped[str]
    author: Mapped[str]
    committed_at: Mapped[datetime]
    position: Mapped[int | None]  # along the default branch's first parents
    imported: Mapped[bool] = mapped_column(default=False)  # which puts it in the history even with no position
    claimed_position: Mapped[int | None]  # by an importer, whose checkout may be on any branch


class AnnexRow(Base):
    __tablename__ = "annexes"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), primary_key=True)
    commits: Mapped[list[str]]  # that the head has and the base lacks, children first
    reproducers: Mapped[dict[str, Any]]


class ChangeRow(Numbered):
    """A commit that a forge asked to have judged, and what the forge has been told of it."""

    __tablename__ = "changes"
    __table_args__ = (
        sa.UniqueConstraint("project_id", "key"),
        sa.Index(None, "project_id", "pull_request"),
        sa.Index(None, "project_id", "head"),
        sa.Index(None, "project_id", "unanswered"),
    )

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    key: Mapped[str]  # the same for a delivery that comes again
    kind: Mapped[ChangeKind] = mapped_column(sa.Text)
    head: Mapped[str]
    base: Mapped[str | None]
    branch: Mapped[str]
    default_branch: Mapped[str | None]
    pull_request: Mapped[int | None]
    fork: Mapped[bool]
    source_project: Mapped[int | None]
    source_branch: Mapped[str | None]
    author: Mapped[str]
    title: Mapped[str]
    updated_at: Mapped[datetime | None]
    merged_as: Mapped[str | None]
    state: Mapped[ChangeState] = mapped_column(sa.Text)
    run_id: Mapped[int | None] = mapped_column(sa.ForeignKey("runs.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    unanswered: Mapped[int] = mapped_column(default=0)  # a count, so that news during an answer is not lost
    status_posted: Mapped[str | None]
    refusals: Mapped[int] = mapped_column(default=0)
    retry_at: Mapped[datetime | None]
    problem: Mapped[str | None]

    project: Mapped[ProjectRow] = relationship()
    run: Mapped[RunRow | None] = relationship()


class DeliveryRow(Numbered):
    __tablename__ = "deliveries"
    __table_args__ = (sa.Index(None, "project_id", "id"),)

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    forge: Mapped[ForgeKind] = mapped_column(sa.Text)
    event: Mapped[str]
    delivery_id: Mapped[str | None]
    received_at: Mapped[datetime] = mapped_column(default=now)
    outcome: Mapped[DeliveryOutcome] = mapped_column(sa.Text)
    detail: Mapped[str]
    change_id: Mapped[int | None] = mapped_column(sa.ForeignKey("changes.id"))

    project: Mapped[ProjectRow] = relationship()
    change: Mapped[ChangeRow | None] = relationship()


class CommentRow(Base):
    __tablename__ = "comments"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)  # a pull request or a push
    path: Mapped[str]
    digest: Mapped[str]


class SearchRow(Numbered):
    """A bisection: for the culprits of a report's regressions, or for the fix of one finding."""

    __tablename__ = "searches"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    goal: Mapped[Literal["culprits", "fix"]] = mapped_column(sa.Text)
    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"))  # that set it off
    hardware_id: Mapped[int] = mapped_column(sa.ForeignKey("hardware.id"))
    start: Mapped[dict[str, Any]] = mapped_column(deferred=True)  # the regressions, or the finding and the line
    most_builds: Mapped[int]
    builds: Mapped[int] = mapped_column(default=2)
    ended_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship()
    run: Mapped[RunRow] = relationship()
    hardware: Mapped[HardwareRow] = relationship()


class SearchStepRow(Base):
    __tablename__ = "search_steps"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), primary_key=True)
    search_id: Mapped[int] = mapped_column(sa.ForeignKey("searches.id"), index=True)

    run: Mapped[RunRow] = relationship(lazy="joined", innerjoin=True)


class FindingRow(Numbered):
    __tablename__ = "findings"
    __table_args__ = (sa.Index(None, "project_id", "state"),)

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    hardware_id: Mapped[int] = mapped_column(sa.ForeignKey("hardware.id"))
    pull_request: Mapped[int | None]  # null on the default branch
    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), index=True)
    search_id: Mapped[int | None] = mapped_column(sa.ForeignKey("searches.id"))
    op: Mapped[str]
    kind: Mapped[Check] = mapped_column(sa.Text)
    rank: Mapped[Rank] = mapped_column(sa.Text)
    summary: Mapped[str]
    cases: Mapped[list[str]]
    size: Mapped[float] = mapped_column(sa.Double)  # the ratio of times or the error that an acceptance covers
    reproducer: Mapped[str | None]
    good: Mapped[str]
    bad: Mapped[str]
    suspects: Mapped[list[str]]
    culprit: Mapped[str | None]
    undecided: Mapped[str | None]
    state: Mapped[FindingState] = mapped_column(sa.Text)
    note: Mapped[str | None]
    muted_until: Mapped[datetime | None]
    fixed_by: Mapped[str | None]
    opened_at: Mapped[datetime] = mapped_column(default=now)
    closed_at: Mapped[datetime | None]
    announced_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship()
    hardware: Mapped[HardwareRow] = relationship()
    search: Mapped[SearchRow | None] = relationship()
