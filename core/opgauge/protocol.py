"""The bodies of the HTTP API, and the protocol between the service and its workers."""

import re
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from opgauge.records import Check, Evidence, Hardware, Report, Verdict

API_PREFIX = "/api/v1"
# Raised whenever a worker of the release before could no longer do a job right.
PROTOCOL_VERSION = 1
PROTOCOL_HEADER = "Opgauge-Protocol"
# The longest that a request may be held open; below the idle time-outs of common proxies.
MAX_WAIT_SECONDS = 25

Scope = Literal["read", "submit", "worker", "admin"]
RunStatus = Literal["queued", "running", "finished", "failed", "cancelled"]
OPEN_STATUSES: tuple[RunStatus, ...] = ("queued", "running")

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:=@+-]*$", max_length=100)]
Line = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]+$", max_length=1000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
SuiteText = Annotated[str, StringConstraints(pattern=r"^[^\x00]+$", max_length=1_000_000)]

Item = TypeVar("Item")


def without_credentials(text: str) -> str:
    """A clone address may hold a password or a token, which only workers get to see."""
    return re.sub(r"(?i)(https?://)[^/\s]+@", r"\1***@", text)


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
    kind: Literal["github", "gitlab", "gitea", "generic"]
    api_url: Annotated[str, StringConstraints(pattern=r"^https?://[^\s\x00/@]+(/[^\s\x00]*)?$", max_length=1000)]
    repository: Line
    token: Line = Field(repr=False)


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


class Project(Reply):
    name: str
    repository: str
    suite: str | None
    packages: list[str]
    has_webhook_secret: bool
    forge: Forge | None
    created_at: datetime


class NewRun(Body):
    project: Name
    head: Line
    base: Line | None = None
    hardware: Name | None = Field(default=None, description="A worker's name or label.")
    checks: list[Check] | None = Field(default=None, min_length=1, max_length=2)


class JobProgress(Reply):
    stage: Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=200)]
    done: Count
    total: Count


class Run(Reply):
    id: int
    url: str
    project: str
    base: str | None
    head: str
    hardware: str | None
    checks: list[Check] | None
    status: RunStatus
    verdict: Verdict | None
    message: str | None = Field(description="Why nothing could be judged, where the status is `failed`.")
    progress: JobProgress | None
    created_at: datetime
    finished_at: datetime | None


class Registration(Body):
    name: Name
    labels: list[Name] = Field(default=[], max_length=100)
    hardware: Hardware


class Worker(Reply):
    name: str
    labels: list[str]
    online: bool
    last_seen_at: datetime
    hardware: Hardware


class Assignment(Reply):
    """One attempt at a job, leased to one worker."""

    job: int
    lease: str = Field(repr=False, description="Proves that a later request comes from the holder.")
    heartbeat_seconds: float
    run: int
    attempt: int
    project: str
    repository: str
    head: str
    base: str | None
    suite_path: str | None
    suite_text: str | None
    checks: list[Check] | None


class Holding(Body):
    lease: Line


class Heartbeat(Holding):
    progress: JobProgress | None = None


class Delivery(Holding):
    # Evidence quotes the elements that went wrong, and those are often not finite.
    model_config = ConfigDict(ser_json_inf_nan="strings")

    report: Report
    evidence: Evidence = {}
