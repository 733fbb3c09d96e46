"""What the runner asks about PyTorch's op database."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgauge.calls.results import Failure, Tensor
from opgauge_runner.probe.messages import Request
from opgauge_runner.probe.wire import sendable


@sendable
class OpEntry(NamedTuple):
    name: str
    dtype: str
    mode: str
    skip: str | None
    allowed: tuple[float, float]  # the rtol and atol that PyTorch grants it


@sendable
@dataclass
class ListOpEntries(Request[list[OpEntry]]):
    dtypes: Sequence[str] | None
    modes: Sequence[str]


@sendable
class Sample(NamedTuple):
    index: int  # type: ignore[assignment]
    content: str  # a digest of its values, whose last bits depend on the kernels that drew them
    failure: Failure | None = None
    dtypes: Sequence[str] = ()  # that its outputs have in the entry's dtype
    outputs: Sequence[Tensor] = ()  # widened
    # Of a reference:
    movements: Sequence[Tensor] = ()  # of each output, when the inputs are jittered by one rounding
    summary: str = ""
    has_free_signs: bool = False


@sendable
class OpSamples(NamedTuple):
    by_key: Mapping[str, Sample]  # a key is of shapes and arguments, so that two releases can tell which they share
    failure: Failure | None = None  # of the whole entry


@sendable
@dataclass
class RunSamples(Request[OpSamples]):
    entry: OpEntry
    seed: int
    wide: bool  # for their references, in float64 on the CPU
