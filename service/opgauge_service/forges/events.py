"""What a delivery asks for, whichever forge sent it."""

from dataclasses import dataclass
from datetime import datetime

from opgauge.api.findings import ChangeKind

# The sources of those of GitLab's pipelines that test a commit. Statuses make others, and so do scanners and editors.
CI_SOURCES = (
    *("push", "web", "trigger", "schedule", "api", "pipeline", "chat"),
    *("merge_request_event", "external_pull_request_event"),
)


@dataclass(frozen=True)
class Change:
    """A commit to judge."""

    kind: ChangeKind
    head: str
    base: str | None  # the commit before a push, or the target of a pull request or queue
    branch: str  # that was pushed to or is to be merged into; for a tag, its name
    default_branch: str | None = None
    pull_request: int | None = None
    fork: bool = False
    source_project: int | None = None  # GitLab wants a fork's status there,
    source_branch: str | None = None  # and with this
    author: str = ""
    title: str = ""
    updated_at: datetime | None = None  # by the forge's clock, since deliveries can overtake each other


@dataclass(frozen=True)
class Withdrawal:
    """A pull request, branch or queue entry that needs no verdict any more."""

    why: str
    pull_request: int | None = None
    branch: str | None = None
    queued_head: str | None = None
    merged_as: str | None = None
    updated_at: datetime | None = None


@dataclass(frozen=True)
class Pipeline:
    """One of GitLab's. A status belongs to a pipeline, so a new one for the same code lacks it."""

    id: int
    head: str
    pull_request: int | None


@dataclass(frozen=True)
class Ignored:
    why: str


Event = Change | Withdrawal | Pipeline | Ignored
