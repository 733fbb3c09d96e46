"""The bodies of the HTTP API for deliveries, findings, history and a project's automation."""

from datetime import UTC, datetime
from itertools import takewhile
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints, computed_field

from opgauge.api.jobs import DEFAULT_BUILDS, Sha
from opgauge.api.protocol import Body, Line, Name, Reply, RunStatus
from opgauge.records import Check, Rank, Verdict

MAX_BACKFILL = 1000
MAX_IN_BULK = 1000

ForgeKind = Literal["github", "gitlab", "gitea", "generic"]
ChangeKind = Literal["push", "tag", "pull_request", "merge_queue"]
DeliveryOutcome = Literal["run", "duplicate", "awaiting_approval", "cancelled", "ignored", "rejected"]
ChangeStatus = Literal["waiting", "declined", "superseded", "queued", "running", "judged", "error", "cancelled"]
FindingState = Literal["open", "accepted", "fixed"]
Standing = Literal["open", "muted", "accepted", "fixed", "dropped", "ruled_out"]


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 9000:
        raise ValueError("give a year from 1970 to 9000")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Note = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$", max_length=2000)]
Address = Annotated[str, StringConstraints(pattern=r"^https?://[!-~]+$", max_length=1000)]
Id = Annotated[int, Field(ge=1, lt=2**31)]


class Schedule(Body):
    anchor: Line = Field(description="What the branch is compared with, such as the last release's tag.")
    branch: Line | None = Field(default=None, description="By default the repository's HEAD.")
    every_hours: float = Field(default=24, ge=0.01, le=24 * 366)


class Automation(Body):
    """What a project does by itself. A PATCH changes only the keys that it gives."""

    branches: list[Line] = Field(
        default=["*"], max_length=100, description="Patterns; `!` before one excludes, and the last match decides."
    )
    tags: list[Line] = Field(default=[], max_length=100)
    hardware: list[Name] = Field(default=[], max_length=20, description="Names or labels; by default any worker.")
    bisect: bool = True
    bisect_builds: int = Field(default=DEFAULT_BUILDS, ge=2, le=1000)
    notify_url: Address | None = Field(default=None, repr=False, description="Shown only as far as its host.")
    schedule: Schedule | None = None
    renames: dict[Line, Line] = Field(default={}, max_length=1000, description="An op's old name to its new one.")


class WebhookDelivery(Reply):
    id: int
    project: str
    forge: ForgeKind
    event: str
    delivery_id: str | None
    received_at: datetime
    outcome: DeliveryOutcome = Field(description="What was done when it arrived.")
    state: ChangeStatus | None = Field(default=None, description="How its commit stands now.")
    detail: str
    run: int | None
    approval: int | None = Field(description="The approval that it waits for, or that was declined.")
    status_posted: str | None = Field(description="The last commit status that the forge took.")
    answer_problem: str | None = Field(description="Why the forge lacks the latest status or comment.")


class Approval(Reply):
    """A pull request from a fork, at one commit."""

    id: int
    project: str
    pull_request: int
    head: str
    author: str
    title: str
    state: Literal["waiting", "approved", "declined", "superseded"]
    run: int | None
    created_at: datetime


class CommitFacts(Reply):
    sha: str
    subject: str
    author: str
    committed_at: datetime


class SearchStep(Reply):
    run: int
    base: str
    head: str
    status: RunStatus
    verdict: Verdict | None = Field(description="Of this finding's cases alone; `error` where they were not judged.")


class Repeat(Reply):
    """A later run of a finding's comparison."""

    run: int
    worker: str | None
    found: bool | None = Field(description="Null where it could not tell.")

    def __str__(self) -> str:
        outcome = {True: "found it again", False: "did not find it", None: "could not tell"}[self.found]
        return f"run {self.run}{f' on {self.worker}' if self.worker else ''} {outcome}"


class TrackedFinding(Reply):
    """All that is known of a regression. With no `culprit`, it came in after `good` and no later than `bad`."""

    id: int
    project: str
    op: str
    kind: Check
    state: FindingState
    culprit: str | None
    culprit_commit: CommitFacts | None
    summary: str
    rank: Rank
    hardware: str = Field(description="A fingerprint.")
    pull_request: int | None
    run: int = Field(description="The run that showed it, whose figures `summary` gives.")
    worker: str | None = Field(default=None, description="The one that measured `case` in that run.")
    good: str
    bad: str
    bisecting: bool
    undecided: str | None = Field(description="Why no culprit could be named between `good` and `bad`.")
    note: str | None
    muted_until: datetime | None = Field(description="Null once it has passed.")
    fixed_by: str | None
    fixed_after: str | None = Field(
        default=None, description="Set where the fix is known only to lie after this commit, up to `fixed_by`."
    )
    repeats: list[Repeat] = []
    opened_at: datetime
    closed_at: datetime | None
    cases: list[str]
    layers: list[str] = Field(default=[], description="For a model, the modules at fault.")
    dropped: bool = Field(default=False, description="Its commit is no longer on the default branch.")
    triaged_by: str | None = Field(default=None, description="Who last accepted, muted or reopened it.")

    @computed_field(description="The one that `summary` tells of.")  # type: ignore[prop-decorator]
    @property
    def case(self) -> str:
        return self.cases[0]

    @computed_field(description="`state` in detail: the last three are all `fixed` there.")  # type: ignore[prop-decorator]
    @property
    def standing(self) -> Standing:
        if self.state == "fixed":
            return "dropped" if self.dropped else "fixed" if self.fixed_by else "ruled_out"
        return "muted" if self.state == "open" and self.muted_until else self.state

    @property
    def doubt(self) -> str:
        """In words, the repeats since the last that found it, if one of them did not."""
        since = list(takewhile(lambda each: not each.found, reversed(self.repeats)))[::-1]
        return "; ".join(map(str, since)) if any(each.found is False for each in since) else ""


class FindingDetail(TrackedFinding):
    suspects: list[str]
    reproducer: str | None
    builds: int
    steps: list[SearchStep]

    @property
    def stopped_step(self) -> SearchStep | None:
        """The one to retry, where that could still find the culprit."""
        stopped = [step for step in self.steps if step.status in ("cancelled", "failed")]
        return stopped[-1] if stopped and not (self.culprit or self.bisecting or self.state == "fixed") else None


class Acceptance(Body):
    note: Note


class Muting(Body):
    until: Moment | None = Field(description="A date or a time, in UTC unless it says otherwise; null unmutes.")


class BulkMuting(Muting):
    """All of the project's open findings that match."""

    project: Name
    ids: list[Id] | None = Field(default=None, max_length=MAX_IN_BULK)
    op: Line | None = Field(default=None, description="A name or a pattern.")
    kind: Check | None = None


class Point(Reply):
    commit: str
    position: int | None = Field(description="Along the default branch's first parents, from 1.")
    subject: str
    committed_at: datetime
    tags: list[str] = []
    run: int
    op: str = Field(default="", description="What the op was called in that run.")
    worker: str | None = None
    imported: bool
    paired: bool
    max_error: float | None = None
    rms_error: float | None = None
    within_tolerance: bool | None = None
    sqnr: float | None = Field(default=None, description="In decibels, for a lossy op, in place of `max_error`.")
    fault: str | None = Field(default=None, description="One that has no size, such as a NaN or a crash.")
    seconds: float | None = None
    first_call: float | None = Field(default=None, description="In seconds.")
    peak_memory: float | None = Field(default=None, description="In bytes.")
    compilations: float | None = Field(default=None, description="For three new sizes, where that regressed.")
    speedup: float | None = Field(default=None, description="The baseline's time over the kernel's.")
    intervals: dict[str, tuple[float, float]] = Field(default={}, description="Of those figures that have one.")
    ratio: float | None = Field(default=None, description="To the base of its run, where it was the head.")
    verdict: str | None = Field(default=None, description="Of the case in its run, where it was the head.")


class Mark(Reply):
    """What changed just before a commit, other than the code."""

    commit: str
    kind: Literal["software", "method", "rename"]
    text: str


class ChangePoint(Reply):
    commit: str = Field(description="The first at the new level.")
    since: str | None = Field(default=None, description="The last at the old level, unless that is its parent.")
    before: float
    after: float
    ratio: float


class CaseHistory(Reply):
    """One case on one kind of hardware, oldest first."""

    case: str
    fingerprint: str
    hardware: str
    points: list[Point]
    marks: list[Mark]
    change_points: list[ChangePoint]


class Health(Reply):
    """The state of a project's default branch."""

    project: str
    state: Literal["unknown", "healthy", "regressed", "error"]
    detail: str = Field(default="", description="Why the state is not `healthy`, where no open finding says so.")
    newest: str | None = Field(default=None, description="The newest commit that the service knows of.")
    commit: CommitFacts | None = Field(description="The newest that was judged.")
    run: int | None
    open: int
    muted: int
    accepted: int
    awaiting_approval: int
    problems: list[str] = Field(
        description="What holds up statuses, notifications or schedules, or casts doubt on a verdict."
    )


class Backfill(Body):
    commits: list[Sha] = Field(min_length=1, max_length=MAX_BACKFILL)
    hardware: list[Name] = Field(default=[], max_length=20)
