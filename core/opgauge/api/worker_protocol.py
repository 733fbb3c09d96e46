"""What the service and its workers say to each other."""

from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints

from opgauge.api.jobs import Artifacts, JobOptions, Sha
from opgauge.api.protocol import MAX_SHARDS, Body, Count, Device, JobProgress, Line, Name, Reply, Trouble
from opgauge.records import Check, Evidence, Hardware, Report

# Raised whenever a worker of the release before could no longer do a job right.
PROTOCOL_VERSION = 1
PROTOCOL_HEADER = "Opgauge-Protocol"
LEASE_HEADER = "Opgauge-Lease"  # where the body is a file
MAX_LOG_PIECE = 100_000  # characters
MAX_LOG = 2_000_000  # characters of one job
MAX_BUILD_BYTES = 4 << 30


class Registration(Body):
    name: Name
    labels: list[Name] = Field(default=[], max_length=100)
    hardware: Hardware
    devices: list[Device] = Field(default=[], max_length=100)
    takes_forks: bool = True


class Holding(Body):
    lease: Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=200)] = Field(repr=False)


class Claim(Holding):
    """The worker makes up the lease's secret, so that a claim whose reply was lost can be repeated."""


class Condition(Body):
    trouble: Trouble | None


class Assignment(Reply):
    """One attempt at a job, leased to one worker."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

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
    case_ids: list[str] | None
    options: JobOptions = Field(alias="errand")
    untrusted: bool
    shard: int
    shards: int
    least_shards: int = Field(description="The worker splits the job into at least this many, if it has the ops,")
    most_shards: int = Field(description="and at most this many.")


class Heartbeat(Holding):
    progress: JobProgress | None = None
    log: Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=MAX_LOG_PIECE)] = ""
    log_start: Count = Field(default=0, description="How many characters of the job's log come before `log`.")


class Commits(Reply):
    """What a run's refs stood for when its first job began. Null for what is no commit."""

    head: Sha | None
    base: Sha | None


class Resolution(Holding):
    commits: Commits


class Split(Holding):
    shards: int = Field(ge=2, le=MAX_SHARDS)


class Release(Holding):
    failure: Line | None = Field(default=None, description="Set where the job may be to blame; it then counts as lost.")


class Delivery(Holding):
    # Evidence quotes the elements that went wrong, and those are often not finite.
    model_config = ConfigDict(ser_json_inf_nan="strings", validate_by_name=True, serialize_by_alias=True)

    report: Report
    evidence: Evidence = {}
    artifacts: Artifacts | None = Field(default=None, alias="annex")
