"""What the sections of a suite file share."""

import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from opgauge.cases.tolerances import PROFILE_NAMES, Allclose, Sqnr, Tolerance, Ulp
from opgauge.names import unknown_name
from opgauge.suite.fields import one_of


class Mistake(ValueError):
    """A mistake at `path`, below the section that found it."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    shorthand: ClassVar[str | None] = None  # the key that a bare text stands for

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Any) -> Any:
        if cls.shorthand and isinstance(given, str):
            return {cls.shorthand: given}
        if not isinstance(given, dict):
            raise ValueError(f"expected keys such as {next(iter(cls.model_fields))!r}, found {str(given)[:60]!r}")
        for key in given:
            if key not in cls.model_fields:
                raise Mistake(unknown_name("key", key, cls.model_fields), key)
        # A key whose entries are all commented out is as good as absent.
        return {key: value for key, value in given.items() if value is not None}


class ToleranceEntry(Section):
    shorthand = "profile"
    profile: Annotated[str, one_of("tolerance profile", lambda: PROFILE_NAMES)] | None = None
    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    ulp: float | None = Field(None, ge=0)
    sqnr: float | None = Field(None, gt=0, le=300)  # decibels at least
    relative_l2: float | None = Field(None, ge=1e-15, lt=1)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        # Harnesses disagree on what the missing half of rtol and atol would be.
        if self.model_fields_set not in ({"profile"}, {"ulp"}, {"rtol", "atol"}, {"sqnr"}, {"relative_l2"}):
            raise ValueError("give a profile's name, or ulp, or both rtol and atol, or sqnr, or relative_l2")
        return self

    @property
    def value(self) -> Tolerance:
        if self.rtol is not None and self.atol is not None:
            return Allclose(self.rtol, self.atol, rounds_reference=False)
        if self.sqnr or self.relative_l2:
            return Sqnr(self.sqnr or -20 * math.log10(self.relative_l2 or 1), as_ratio=not self.sqnr)
        return Ulp(self.ulp) if self.ulp is not None else str(self.profile)
