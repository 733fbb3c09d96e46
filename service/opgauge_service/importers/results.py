"""What a result file holds, whichever tool wrote it."""

import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from opgauge.errors import OpgaugeError

MAX_BENCHMARKS = 100_000
UNKNOWN_MACHINE = "an unnamed machine"
_LONGEST_NAME = 600


class Foreign(BaseModel):
    """A part of another tool's file. Keys that are not needed are passed over."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


def _aware(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 9000:
        raise ValueError("a date lies between the years 1970 and 9000")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_aware)]


@dataclass
class ImportedResults:
    tool: str
    machine: str  # results of different machines are never one series
    cores: int | None
    commit: str | None = None
    date: datetime | None = None  # of the commit, or else of the measurement
    software: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # by benchmark, the median of one call
    skipped: dict[str, str] = field(default_factory=dict)  # by benchmark, why it has no time
    versions: dict[str, str] = field(default_factory=dict)  # by benchmark; times of two versions are not compared
    remarks: list[str] = field(default_factory=list)

    def add(self, name: str, seconds: float | None, *, unless: str | None = None, version: str | None = None) -> None:
        """`unless` is a reason to leave it out."""
        if not name.strip() or len(name) > _LONGEST_NAME or not name.isprintable():
            raise OpgaugeError(f"a benchmark's name is 1 to {_LONGEST_NAME} printable characters, not {name[:80]!r}")
        if name in self.seconds or name in self.skipped:
            raise OpgaugeError(f"the file holds the benchmark {name!r} twice")
        if len(self.seconds) + len(self.skipped) >= MAX_BENCHMARKS:
            raise OpgaugeError(f"a file may hold at most {MAX_BENCHMARKS:,} benchmarks")
        if unless or seconds is None or math.isnan(seconds):
            self.skipped[name] = unless or ("it failed" if seconds is None else "it was skipped")
        elif not 0 < seconds < math.inf:
            self.skipped[name] = f"its time is {seconds:g} s"
        else:
            self.seconds[name] = seconds
            if version:
                self.versions[name] = version


def family_of(name: str) -> str:
    """The benchmark without its file and its parameters."""
    return re.sub(r"(\[.*\]|\(.*\)|(/(\w+:)?[-\d.]+\w?|/\w+_time)+)$", "", name).rpartition(".py::")[2] or name
