"""What the service, which never runs git, asks a worker to find out beside a report, and what it gets back."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints

DEFAULT_BUILDS = 30  # of one bisection
MAX_COMMITS = 5000
MAX_LINE = 1000
MAX_BASES = 100
MAX_TAGS = 200
MAX_REPRODUCERS = 5
MAX_REPRODUCER_LENGTH = 200_000

Sha = Annotated[str, StringConstraints(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
# `merge_base`: where the head left the run's base. `before_push`: the run's base, or else the first of `other_bases`
# that the repository has, else where the head left the default branch, else the head's parent.
BaseRule = Literal["given", "merge_base", "before_push"]
_Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=300)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class JobOptions(_Frozen):
    base: BaseRule = "given"
    other_bases: list[str] = []
    default_branch: str | None = None  # by default the repository's HEAD
    reproducers: bool = True
    checks_all: bool = False  # also the kernels that the commit cannot have touched
    first_cases: list[str] = []  # searched cases of the project's findings, which a search tries first


class Commit(_Frozen):
    sha: Sha
    parents: list[Sha] = Field(max_length=100)
    subject: _Text
    author: _Text
    committed_at: AwareDatetime
    position: int | None = Field(default=None, ge=1, lt=2**31)  # along the default branch's first parents, if on them


class BranchLine(_Frozen):
    """The default branch's first parents, by which the service learns what a force push has dropped."""

    root: Sha
    length: int = Field(ge=1, lt=2**31)
    newest: list[Sha] = Field(min_length=1, max_length=MAX_LINE)  # the tip first


class Artifacts(_Frozen):
    """Travels with a report."""

    base: Commit | None = None
    base_failed: bool = False  # the report is an error because the base could not be built
    line: BranchLine | None = None
    tags: dict[_Text, Sha] | None = Field(default=None, max_length=MAX_TAGS)  # the newest first
    commits: list[Commit] = Field(default=[], max_length=MAX_COMMITS)  # the head, and all else that the base lacks
    reproducers: dict[
        Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=2000)],
        Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=MAX_REPRODUCER_LENGTH)],
    ] = Field(default={}, max_length=MAX_REPRODUCERS)  # scripts by case id
