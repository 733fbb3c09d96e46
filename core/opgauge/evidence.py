"""The schema of a case's evidence: the runner writes these types, and the dashboard draws them.

An error of null is a wrong kind of value. A worker may be of another release, so a part that cannot be read is absent.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from opgauge.records import Record

Size = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
MagnitudeOf = Literal["input", "largest", "reference"]


class Element(Record):
    output: int = 0
    index: list[int]
    inputs: list[str] = []
    actual: str
    expected: str
    error: Size | None


class Histogram(Record):
    model_config = ConfigDict(populate_by_name=True)

    edges: list[Size] = Field(alias="from")
    counts: list[int]


class Bin(Record):
    model_config = ConfigDict(populate_by_name=True)

    low: Positive = Field(alias="from")
    high: Positive = Field(alias="to")
    outputs: int
    wrong_kind: int
    max: Size | None


class Magnitudes(Record):
    of: MagnitudeOf
    bins: list[Bin]
    wrong_kind_elsewhere: int = 0


class ErrorMap(Record):
    output: int = 0
    shape: list[int]
    rows: list[int] = Field(min_length=1)
    columns: list[int] = Field(min_length=1)
    errors: list[list[Size | None]]

    @model_validator(mode="after")
    def _is_a_grid(self) -> Self:
        if [len(row) for row in self.errors] != [len(self.columns)] * len(self.rows):
            raise ValueError("the errors do not fill the grid")
        return self


class Stack(Record):
    """The own seconds of the last frame, in one call of the kernel. Calls are absent where it was sampled."""

    frames: list[str] = Field(min_length=1)
    base: Size = 0
    head: Size = 0
    base_calls: Size | None = None
    head_calls: Size | None = None


class Profile(Record):
    kind: Literal["ops", "samples"]  # by the framework's profiler, or by py-spy
    stacks: list[Stack]
    samples: tuple[Positive, Positive] | None = None  # how many were taken of the base and of the head


class _Lenient(Record):
    @field_validator("*", mode="wrap")
    @classmethod
    def _absent_if_unreadable(cls, value: Any, read: ValidatorFunctionWrapHandler) -> Any:
        try:
            return read(value)
        except ValidationError:
            return None

    def stored(self) -> dict[str, Any]:
        """As plain JSON."""
        return self.model_dump(by_alias=True, exclude_unset=True)


class SideEvidence(_Lenient):
    worst: list[Element] | None = None
    histogram: Histogram | None = None
    magnitude: Magnitudes | None = None
    map: ErrorMap | None = None


class CaseEvidence(_Lenient):
    base: SideEvidence | None = None
    head: SideEvidence | None = None
    # By side, then by process.
    seconds: dict[Literal["base", "head"], list[Annotated[list[Size], Field(min_length=1)]]] | None = None
    profiles: list[Profile] | None = None  # of a slowdown

    @property
    def sides(self) -> dict[str, SideEvidence]:
        return {name: side for name, side in (("base", self.base), ("head", self.head)) if side}
