"""The bodies of the HTTP API."""

import re
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from opgauge.records import Check, Hardware, Verdict

API_PREFIX = "/api/v1"
# The longest that a request may be held open; below the idle time-outs of common proxies.
MAX_WAIT_SECONDS = 25
MAX_SHARDS = 64

Scope = Literal["read", "submit", "worker", "admin"]
RunStatus = Literal["queued", "running", "finished", "failed", "cancelled"]
OPEN_STATUSES: tuple[RunStatus, ...] = ("queued", "running")
Priority = Literal["pull_request", "push", "bisection", "schedule"]
PRIORITIES: tuple[Priority, ...] = ("pull_request", "push", "bisection", "schedule")  # the first goes first
# `released` was handed back by a worker that was asked to stop; `lost` went silent or broke its worker.
JobState = Literal["queued", "leased", "done", "split", "released", "lost", "cancelled"]
WorkerState = Literal["idle", "busy", "draining", "drained", "set_aside", "offline", "revoked"]

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:=@+-]*$", max_length=100)]
Line = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=1000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
SuiteText = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=1_000_000)]

Item = TypeVar("Item")

# Over HTTP a user's name may be a token. Elsewhere only a login with a password is secret, also where ssh quotes it.
_LOGIN = re.compile(
    r"(?i)(?:(?<=http://)|(?<=https://))[^/\s]+@"
    r"|(?<=://)[^/\s:]*:[^/\s]*@"
    r"|(?<!\S)[^/\s:]{1,200}:[^/\s]{1,1000}@(?=[^/\s@]+: Permission denied)"
)


def without_credentials(text: str) -> str:
    """A clone address may hold a password or a token, which only workers get to see."""
    return _LOGIN.sub("***@", text)


class Body(BaseModel):
    """What a client sends. A misspelt key is refused, or it would silently change what is measured."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Reply(BaseModel):
    """What the service sends. A client skips keys that a later release added."""

    model_config = ConfigDict(frozen=True, from_attributes=True)


class Page(Reply, Generic[Item]):
    items: list[Item]
    next: str | None


class Problem(Reply):
    """An error, as RFC 9457 lays it out."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


class NewToken(Body):
    name: Line
    scopes: list[Scope] = Field(min_length=1)


class Token(Reply):
    id: int
    name: str
    scopes: list[Scope]
    created_at: datetime
    revoked_at: datetime | None


class IssuedToken(Token):
    token: str = Field(description="Shown this once; the service keeps only its hash.")


class NewForge(Body):
    """Nothing is posted to a generic one, so it needs only its kind."""

    kind: Literal["github", "gitlab", "gitea", "generic"]
    api_url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s\x00/@]+(/[^\s\x00]*)?$", max_length=1000)] = ""
    repository: Line = ""
    token: Line = Field(default="", repr=False)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.kind != "generic" and (missing := [key for key, value in self if not value]):
            raise ValueError(f"give its {' and '.join(missing)}")
        return self


class Forge(Reply):
    kind: str
    api_url: str
    repository: str


class NewProject(Body):
    name: Name
    repository: Line = Field(description="A git URL, or a path that the workers can read.")
    suite: SuiteText | dict[str, Any] | None = Field(
        default=None, description="A path in the repository, a suite's YAML text, or a suite as an object."
    )
    packages: list[Name] = Field(default=[], max_length=100, description="What a `pip:` revision may name.")
    webhook_secret: Line | None = Field(default=None, repr=False)
    forge: NewForge | None = None
    public: bool = Field(default=False, description="Its runs can be read with no token.")


class ProjectChange(Body):
    """Keys that are left out stay as they are; null clears `suite`, `webhook_secret` or `forge`."""

    name: Name | None = None
    repository: Line | None = None
    suite: SuiteText | dict[str, Any] | None = None
    packages: list[Name] | None = Field(default=None, max_length=100)
    webhook_secret: Line | None = Field(default=None, repr=False)
    forge: NewForge | None = None
    public: bool | None = None


class Project(Reply):
    name: str
    repository: str
    suite: str | None
    packages: list[str]
    has_webhook_secret: bool
    forge: Forge | None
    public: bool
    created_at: datetime


class NewRun(Body):
    project: Name
    head: Line
    base: Line | None = None
    hardware: Name | Annotated[list[Name], Field(max_length=32)] | None = Field(
        default=None, description="A worker's name or label, or several to get a report from each."
    )
    checks: list[Check] | None = Field(default=None, min_length=1, max_length=2)
    priority: Priority = "push"
    shards: int | None = Field(
        default=None,
        ge=1,
        le=MAX_SHARDS,
        description="Default: by the suite's size and the like workers that are idle.",
    )


class JobProgress(Reply):
    stage: Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=200)]
    done: Count
    total: Count


class RunReport(Reply):
    """One of a run's reports, in brief."""

    hardware: str | None = Field(description="The name or label that was asked for.")
    fingerprint: str | None
    verdict: Verdict
    workers: list[str] = Field(default=[], description="Several, where it was split into shards.")


class Run(Reply):
    id: int
    url: str
    project: str
    base: str | None
    head: str
    hardware: list[str]
    checks: list[Check] | None
    purpose: str = Field(description="What started it: `api`, a forge's event, a bisection or a schedule.")
    priority: Priority
    retry_of: int | None
    status: RunStatus
    verdict: Verdict | None
    message: str | None = Field(description="Why nothing could be judged, where the status is `failed`.")
    waiting: str | None = Field(description="Why no worker has taken it, or a part of it, yet.")
    progress: JobProgress | None
    reports: list[RunReport]
    created_at: datetime
    finished_at: datetime | None


class Attempt(Reply):
    """One attempt at a run, or at one of its kinds of hardware or shards."""

    id: int
    run: int
    hardware: str | None
    shard: int
    shards: int
    attempt: int
    state: JobState
    worker: str | None
    note: str | None = Field(description="Why it was lost.")
    progress: JobProgress | None
    offered_at: datetime
    claimed_at: datetime | None
    ended_at: datetime | None


class LogPiece(Reply):
    job: int
    text: str


class Log(Reply):
    items: list[LogPiece]
    next: str | None = Field(description="The cursor for what follows; null once the run has ended and all is read.")


class Device(Reply):
    name: Name
    model: Line | None = None


class Trouble(Reply):
    """Why a worker is set aside."""

    device: Name | None = None  # null where it is the machine, as with a full disk
    reason: Line


class Worker(Reply):
    name: str
    labels: list[str]
    online: bool
    state: WorkerState
    drained: bool = Field(default=False, description="Also while it is offline or set aside.")
    trouble: Trouble | None
    runs: list[int] = Field(description="What it is measuring.")
    takes_forks: bool
    last_seen_at: datetime
    devices: list[Device]
    hardware: Hardware
