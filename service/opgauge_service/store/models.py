"""The tables. A change here needs a migration in `opgauge_migrations`; a test holds the two equal."""

from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, relationship

from opgauge.api.findings import ChangeKind, DeliveryOutcome, FindingState, ForgeKind
from opgauge.api.protocol import JobState, RunStatus, Scope
from opgauge.records import Check, Rank, Verdict

MAX_ID = 2**31 - 1

OPEN_JOB_STATES: tuple[JobState, ...] = ("queued", "leased")

TaskKind = Literal["follow", "answer", "announce", "schedule"]
ChangeState = Literal["waiting", "approved", "declined", "superseded"]

Json = sa.JSON(none_as_null=True)


def now() -> datetime:
    return datetime.now(UTC)


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite would drop the zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    # SQLite can alter only constraints that have names.
    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: sa.Text, datetime: Moment, dict[str, Any]: Json, list[str]: Json}


class Numbered(Base):
    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


used_ids = sa.Table(
    "used_ids",
    Base.metadata,
    sa.Column("table_name", sa.Text, primary_key=True),
    sa.Column("highest", sa.Integer, nullable=False),  # when a project or an import was last removed
)


class _UnusedId(sa.ColumnElement[int]):
    """SQLite would hand out the ids of a removed project again, to which links, caches and flows still refer."""

    inherit_cache = False
    type = sa.Integer()

    def __init__(self, table: str) -> None:
        self.of = table


@compiles(_UnusedId)
def _from_sequence(element: _UnusedId, compiler: object, **options: object) -> str:
    return f"nextval('{element.of}_id_seq')"


@compiles(_UnusedId, "sqlite")
def _above_all_used(element: _UnusedId, compiler: object, **options: object) -> str:
    removed = f"SELECT highest FROM used_ids WHERE table_name = '{element.of}'"
    return f"1 + max(ifnull((SELECT max(id) FROM {element.of}), 0), ifnull(({removed}), 0))"


class NumberedOnce(Numbered):
    """Its id is known outside the database, so no other row ever gets it."""

    __abstract__ = True

    @declared_attr
    def id(cls) -> Mapped[int]:
        return mapped_column(primary_key=True, sort_order=-1, default=_UnusedId(cls.__tablename__), autoincrement=True)


class TokenRow(Numbered):
    __tablename__ = "tokens"

    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[Scope]] = mapped_column(Json)
    role: Mapped[str | None]  # set on the tokens that the service makes for itself; a role has one live token
    claims: Mapped[str | None]  # of an account: what its provider said at the last sign-in, in words
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class SessionRow(Base):
    """A browser's session or sign-in link. It stands for a token, and opens pages only."""

    __tablename__ = "passes"

    digest: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[str]
    token_id: Mapped[int] = mapped_column(sa.ForeignKey("tokens.id"))
    expires_at: Mapped[datetime]


class FormAnswerRow(Base):
    """What a dashboard's form was answered with, for when it is sent again."""

    __tablename__ = "form_answers"

    digest: Mapped[str] = mapped_column(primary_key=True)
    answer: Mapped[bytes | None]  # null while the form is being dealt with
    expires_at: Mapped[datetime]


class ReplicaRow(Base):
    __tablename__ = "replicas"

    name: Mapped[str] = mapped_column(primary_key=True)  # its DBOS executor id
    last_seen_at: Mapped[datetime]


class ProjectRow(NumberedOnce):
    __tablename__ = "projects"

    name: Mapped[str] = mapped_column(unique=True)
    repository: Mapped[str]
    suite_path: Mapped[str | None]
    suite_text: Mapped[str | None]
    packages: Mapped[list[str]]
    # Not hashed: signatures are checked with the one, and the forge is called with the other's token.
    webhook_secret: Mapped[str | None]
    forge: Mapped[dict[str, Any] | None]
    public: Mapped[bool] = mapped_column(default=False)
    former_names: Mapped[list[str] | None]  # under which its webhooks still arrive
    repository_changed_at: Mapped[datetime | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class HardwareRow(Numbered):
    """A kind of machine. Like workers share one."""

    __tablename__ = "hardware"

    fingerprint: Mapped[str] = mapped_column(unique=True)
    description: Mapped[dict[str, Any]]


class SoftwareRow(Numbered):
    """One set of driver, framework and package versions."""

    __tablename__ = "software"

    digest: Mapped[str] = mapped_column(unique=True)
    versions: Mapped[dict[str, Any]]


class WorkerRow(Numbered):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(unique=True)
    labels: Mapped[list[str]]
    hardware_id: Mapped[int] = mapped_column(sa.ForeignKey("hardware.id"))
    devices: Mapped[list[dict[str, Any]]] = mapped_column(Json)
    token_id: Mapped[int] = mapped_column(sa.ForeignKey("tokens.id"))  # the one that it registered with
    takes_forks: Mapped[bool]
    drained: Mapped[bool] = mapped_column(default=False)
    trouble: Mapped[dict[str, Any] | None]  # why it has set itself aside
    last_seen_at: Mapped[datetime]
    online_until: Mapped[datetime] = mapped_column(index=True)
    revoked_at: Mapped[datetime | None]

    hardware: Mapped[HardwareRow] = relationship(lazy="joined", innerjoin=True)


class RunRow(NumberedOnce):
    __tablename__ = "runs"
    __table_args__ = (
        sa.UniqueConstraint("project_id", "idempotency_key"),
        sa.Index(None, "project_id", "id"),
        sa.Index(None, "project_id", "purpose"),
    )

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    head: Mapped[str]
    base: Mapped[str | None]
    hardware: Mapped[list[str]]  # the names or labels asked for; empty for any worker
    checks: Mapped[list[Check] | None] = mapped_column(Json)
    purpose: Mapped[str]  # what started it
    priority: Mapped[int]  # its place in `protocol.PRIORITIES`
    shards: Mapped[int | None]  # null leaves it to the first worker
    untrusted: Mapped[bool]  # a fork's code
    fingerprint: Mapped[str | None]  # only machines that give reports with this one
    case_ids: Mapped[list[str] | None] = mapped_column(deferred=True)
    options: Mapped[dict[str, Any] | None] = mapped_column("errand")
    # What the first worker found the refs to be. Every job measures these, however the refs move.
    head_commit: Mapped[str | None]
    base_commit: Mapped[str | None]
    retry_of: Mapped[int | None] = mapped_column(sa.ForeignKey("runs.id"), index=True)
    idempotency_key: Mapped[str | None]
    flow: Mapped[str]  # its DBOS workflow id
    flow_began: Mapped[bool] = mapped_column(default=False)
    status: Mapped[RunStatus] = mapped_column(sa.Text, index=True)
    verdict: Mapped[Verdict | None] = mapped_column(sa.Text)
    message: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship(lazy="joined", innerjoin=True)


class JobRow(NumberedOnce):
    """One attempt at one part of a run: the gateway between its flow and a worker. A retry is a new row."""

    __tablename__ = "jobs"
    __table_args__ = (
        sa.UniqueConstraint("run_id", "target", "shards", "shard", "attempt"),
        sa.Index(None, "state", "priority", "run_id"),
    )

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"))
    target: Mapped[int]  # which of the run's `hardware`
    shards: Mapped[int]
    shard: Mapped[int]
    attempt: Mapped[int]
    priority: Mapped[int]
    hardware: Mapped[str | None]  # the name or label that a worker must have
    machine_id: Mapped[int | None] = mapped_column(sa.ForeignKey("hardware.id"))  # and the fingerprint
    untrusted: Mapped[bool]
    state: Mapped[JobState] = mapped_column(sa.Text)
    split_into: Mapped[int | None]
    note: Mapped[str | None]  # why it was lost
    worker_id: Mapped[int | None] = mapped_column(sa.ForeignKey("workers.id"))
    token_id: Mapped[int | None] = mapped_column(sa.ForeignKey("tokens.id"))
    lease_digest: Mapped[str | None] = mapped_column(unique=True)
    lease_expires_at: Mapped[datetime | None]
    progress: Mapped[dict[str, Any] | None]
    logged: Mapped[int] = mapped_column(default=0)  # characters
    offered_at: Mapped[datetime] = mapped_column(default=now)
    claimed_at: Mapped[datetime | None]
    ended_at: Mapped[datetime | None]

    worker: Mapped[WorkerRow | None] = relationship()


class LogRow(Numbered):
    __tablename__ = "logs"
    __table_args__ = (sa.Index(None, "run_id", "id"),)

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"))
    job_id: Mapped[int] = mapped_column(sa.ForeignKey("jobs.id"), index=True)
    text: Mapped[str]


class ShardRow(Base):
    """A shard's report and evidence, until its siblings are done. A cancelled job's stays."""

    __tablename__ = "shards"

    job_id: Mapped[int] = mapped_column(sa.ForeignKey("jobs.id"), primary_key=True)
    compressed: Mapped[bytes]


class BuildRow(Numbered):
    """What one worker built, for like ones to fetch. It is in the database so that every replica has it."""

    __tablename__ = "builds"
    __table_args__ = (sa.UniqueConstraint("project_id", "key"),)

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    key: Mapped[str | None]  # null until all its pieces are there
    size: Mapped[int] = mapped_column(sa.BigInteger)
    used_at: Mapped[datetime]


build_pieces = sa.Table(
    "build_pieces",
    Base.metadata,
    sa.Column("build_id", sa.ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("content", sa.LargeBinary, nullable=False),
)


class ReportRow(NumberedOnce):
    """A run on one kind of hardware."""

    __tablename__ = "reports"
    __table_args__ = (
        sa.UniqueConstraint("run_id", "target"),
        sa.Index(None, "project_id", "hardware_id", "id"),
        sa.Index(None, "thinned", "id"),
    )

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"))
    target: Mapped[int]  # which of the run's `hardware`
    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    thinned: Mapped[bool] = mapped_column(default=False)
    hardware_id: Mapped[int | None] = mapped_column(sa.ForeignKey("hardware.id"))  # null where no worker answered
    worker_id: Mapped[int | None] = mapped_column(sa.ForeignKey("workers.id"))  # null where several shared the work
    method: Mapped[int]
    verdict: Mapped[Verdict] = mapped_column(sa.Text)
    base_commit: Mapped[str | None]
    head_commit: Mapped[str | None] = mapped_column(index=True)
    base_software_id: Mapped[int | None] = mapped_column(sa.ForeignKey("software.id"))
    head_software_id: Mapped[int | None] = mapped_column(sa.ForeignKey("software.id"))
    summary: Mapped[dict[str, Any]]  # what a list of runs shows: the subject, the findings, counts by verdict
    header: Mapped[dict[str, Any]] = mapped_column(deferred=True)  # the report less its cases and software

    hardware: Mapped[HardwareRow | None] = relationship()
    worker: Mapped[WorkerRow | None] = relationship()


class CaseRow(Numbered):
    __tablename__ = "cases"
    __table_args__ = (sa.UniqueConstraint("name", "op", "dtype"),)

    name: Mapped[str]  # the case id of reports
    op: Mapped[str]
    dtype: Mapped[str]


# By far the largest table. It has no index by case, to which each report would add a row on every page; a history
# picks its reports first and finds the case in each by the key. Wide columns come first, since PostgreSQL pads.
results = sa.Table(
    "results",
    Base.metadata,
    sa.Column("report_id", sa.ForeignKey("reports.id"), primary_key=True),
    sa.Column("case_id", sa.ForeignKey("cases.id"), primary_key=True),
    sa.Column("base_max_error", sa.Double),
    sa.Column("base_rms_error", sa.Double),
    sa.Column("base_max_absolute_error", sa.Double),
    sa.Column("base_tolerance_share", sa.Double),
    sa.Column("base_outputs", sa.BigInteger),
    sa.Column("head_max_error", sa.Double),
    sa.Column("head_rms_error", sa.Double),
    sa.Column("head_max_absolute_error", sa.Double),
    sa.Column("head_tolerance_share", sa.Double),
    sa.Column("head_outputs", sa.BigInteger),
    sa.Column("base_seconds", sa.Double),
    sa.Column("head_seconds", sa.Double),
    sa.Column("ratio", sa.Double),
    sa.Column("ratio_low", sa.Double),
    sa.Column("ratio_high", sa.Double),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("base_within_tolerance", sa.Boolean),
    sa.Column("head_within_tolerance", sa.Boolean),
    sa.Column("accuracy_verdict", sa.Text),
    sa.Column("latency_verdict", sa.Text),
    sa.Column("rest", Json),  # every other field that is not at its default; null for most accuracy results
    sa.Column("worker_id", sa.ForeignKey("workers.id")),  # null where it is the report's
    sqlite_with_rowid=False,
)

RESULTS_WORKER = sa.func.coalesce(results.c.worker_id, ReportRow.worker_id)
# Joins a report to the jobs that it came from.
DELIVERED_BY = (JobRow.run_id == ReportRow.run_id) & (JobRow.target == ReportRow.target) & (JobRow.state == "done")

evidence = sa.Table(
    "evidence",
    Base.metadata,
    sa.Column("report_id", sa.ForeignKey("reports.id"), primary_key=True),
    sa.Column("case_id", sa.ForeignKey("cases.id"), primary_key=True),
    sa.Column("compressed", sa.LargeBinary, nullable=False),  # JSON, through zlib
)


class AutomationRow(Base):
    __tablename__ = "automations"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    settings: Mapped[dict[str, Any]]
    service_url: Mapped[str | None]  # for links: the public one, or that by which it was last reached
    default_branch: Mapped[str | None]  # as the forge last named it
    scheduled_at: Mapped[datetime | None]


class TaskRow(Base):
    """Work that a project has outstanding. Each kind is done by one flow at a time, over all replicas."""

    __tablename__ = "chores"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    kind: Mapped[TaskKind] = mapped_column(sa.Text, primary_key=True)
    due_at: Mapped[datetime | None]
    held_until: Mapped[datetime | None]  # after a failure; new work does not shorten it
    flow: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0)
    problem: Mapped[str | None]


class EndedRunRow(Numbered):
    """A run whose consequences have yet to be drawn."""

    __tablename__ = "ended_runs"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), index=True)
    failed: Mapped[bool] = mapped_column(default=False)  # drawing them raised an error


class BranchRow(Base):
    """The default branch as a worker last saw it."""

    __tablename__ = "branches"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    line: Mapped[dict[str, Any] | None]  # a `BranchLine`; null where that worker could not tell
    seen_at: Mapped[datetime | None]
    tags: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)  # the newest ones' commits, by name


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
    claimed_position: Mapped[int | None]  # by an importer


class ArtifactsRow(Base):
    __tablename__ = "annexes"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), primary_key=True)
    commits: Mapped[list[str]]  # that the head has and the base lacks, children first
    reproducers: Mapped[dict[str, Any]]
    base_failed: Mapped[bool] = mapped_column(default=False)


class ChangeRow(NumberedOnce):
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
    compared_with: Mapped[str | None]  # for a push, the first choice of base when its run began
    merged_as: Mapped[str | None]
    state: Mapped[ChangeState] = mapped_column(sa.Text)
    run_id: Mapped[int | None] = mapped_column(sa.ForeignKey("runs.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    unanswered: Mapped[int] = mapped_column(default=0)  # a count, so that news during an answer is not lost
    status_posted: Mapped[str | None]
    contexts: Mapped[list[str] | None]  # the names that its status has had, which follow the project's
    pipeline: Mapped[int | None] = mapped_column(sa.BigInteger)  # the newest that GitLab has told of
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
    change_id: Mapped[int | None] = mapped_column(sa.ForeignKey("changes.id"), index=True)

    project: Mapped[ProjectRow] = relationship()
    change: Mapped[ChangeRow | None] = relationship()


class CommentRow(Base):
    __tablename__ = "comments"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"), primary_key=True)
    subject: Mapped[str] = mapped_column(primary_key=True)  # a pull request or a push
    path: Mapped[str]
    digest: Mapped[str]


class BisectionRow(Numbered):
    """A bisection: for the culprits of a report's regressions, or for the fix of one finding."""

    __tablename__ = "searches"

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    goal: Mapped[Literal["culprits", "fix"]] = mapped_column(sa.Text)
    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), index=True)  # that set it off
    hardware_id: Mapped[int] = mapped_column(sa.ForeignKey("hardware.id"))
    start: Mapped[dict[str, Any]] = mapped_column(deferred=True)  # the regressions, or the finding and the line
    most_builds: Mapped[int]
    builds: Mapped[int] = mapped_column(default=2)
    ended_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship()
    run: Mapped[RunRow] = relationship()
    hardware: Mapped[HardwareRow] = relationship()


class BisectionStepRow(Base):
    __tablename__ = "search_steps"

    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), primary_key=True)
    bisection_id: Mapped[int] = mapped_column("search_id", sa.ForeignKey("searches.id"), index=True)

    run: Mapped[RunRow] = relationship(lazy="joined", innerjoin=True)


class FindingRow(NumberedOnce):
    __tablename__ = "findings"
    __table_args__ = (sa.Index(None, "project_id", "state"),)

    project_id: Mapped[int] = mapped_column(sa.ForeignKey("projects.id"))
    hardware_id: Mapped[int] = mapped_column(sa.ForeignKey("hardware.id"))
    pull_request: Mapped[int | None]  # null on the default branch
    run_id: Mapped[int] = mapped_column(sa.ForeignKey("runs.id"), index=True)  # whose status it decides
    # Where its summary and the figures of its first case come from.
    report_id: Mapped[int] = mapped_column(sa.ForeignKey("reports.id"), index=True)
    bisection_id: Mapped[int | None] = mapped_column("search_id", sa.ForeignKey("searches.id"), index=True)
    op: Mapped[str]
    kind: Mapped[Check] = mapped_column(sa.Text)
    rank: Mapped[Rank] = mapped_column(sa.Text)
    summary: Mapped[str]
    cases: Mapped[list[str]]
    layers: Mapped[list[str] | None]
    sizes: Mapped[dict[str, Any] | None]  # by metric, what an acceptance covers
    size: Mapped[float] = mapped_column(sa.Double)  # that of the leading metric, which is all that older rows have
    reproducer: Mapped[str | None]
    good: Mapped[str]
    bad: Mapped[str]
    suspects: Mapped[list[str]]
    culprit: Mapped[str | None]
    undecided: Mapped[str | None]
    state: Mapped[FindingState] = mapped_column(sa.Text)
    note: Mapped[str | None]
    muted_until: Mapped[datetime | None]
    triaged_by: Mapped[str | None]
    may_be_fixed: Mapped[bool] = mapped_column(default=False)  # its cases got better, and no search has said how much
    fixed_by: Mapped[str | None]  # the first commit seen without it; null in state `fixed` if it was ruled out
    fixed_after: Mapped[str | None]  # the last seen with it
    repeats: Mapped[list[dict[str, Any]] | None] = mapped_column(Json)  # a `Repeat` for each, oldest first
    opened_at: Mapped[datetime] = mapped_column(default=now)
    closed_at: Mapped[datetime | None]
    announced_at: Mapped[datetime | None]

    project: Mapped[ProjectRow] = relationship()
    hardware: Mapped[HardwareRow] = relationship()
    report: Mapped[ReportRow] = relationship()
    bisection: Mapped[BisectionRow | None] = relationship()
